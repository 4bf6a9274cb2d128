"""Keep images channels-last from one convolution to the next.

Convolution is channels-last in the IR, so a channels-first model arrives with a transpose on
each side of every one. This pass moves transposes towards the outputs until they meet and cancel.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ngbuild.ir import Graph, Kind, Module, Node, Shape, Value, build
from ngbuild.ir.rewrite import Replacement, map_bodies, transform
from ngbuild.passes.analysis import inverse, long_axes, reshape_groups
from ngbuild.passes.simplify import simplify

# The ops whose meaning survives a transpose if these attributes, which have an entry per axis,
# are permuted along with it.
_PER_AXIS = {
    "concat": (),
    "gelu": (),
    "pad": ("padding", "interior"),
    "reduce_window": ("window", "strides", "padding", "dilations"),
    "reverse": (),
    "slice": ("starts", "strides", "shape"),
    "softmax": (),
}


class _Sinker:
    def __init__(self) -> None:
        # Values that are laid out as a convolution wants them, and should stay so.
        self.preferred: set[Value] = set()

    def __call__(self, node: Node) -> Replacement:
        node = map_bodies(node, sink_transposes)
        if node.op.name == "conv":
            self.preferred.add(node.result)
        moved = self._past(node)
        if moved is None:
            if node.op.kind is Kind.ELEMENTWISE and not self.preferred.isdisjoint(node.operands):
                self.preferred.add(node.result)
            return node.results
        return moved

    def _past(self, node: Node) -> Value | None:
        """The node's result, computed before the transpose of an operand and not after it."""
        transposed = [x for x in node.operands if x.op == "transpose"]
        anchored = [x for x in transposed if x.node.operands[0] in self.preferred]
        name, is_elementwise = node.op.name, node.op.kind is Kind.ELEMENTWISE
        if name == "transpose":
            return _transposed(node.operands[0], node["perm"])
        if anchored:
            perm = anchored[0].node["perm"]
        elif name == "reduce_window" and _pools_channels_first(node):
            perm = (0, node.result.rank - 1, *range(1, node.result.rank - 1))
        elif is_elementwise and transposed and _all_agree(node.operands, transposed[0]):
            return _transposed(*_permuted(node, transposed[0].node["perm"]))
        else:
            return None

        if is_elementwise or name in _PER_AXIS:
            inner, order = _permuted(node, perm)
        elif name in _RESHAPING and anchored[0] is node.operands[0]:
            found = _RESHAPING[name](node, anchored[0].node.operands[0], perm)
            if found is None:
                return None
            inner, order = found
        else:
            return None
        self.preferred.add(inner)
        return _transposed(inner, order)


def _transposed(x: Value, perm: Sequence[int]) -> Value:
    if x.op == "transpose":
        x, perm = x.node.operands[0], [x.node["perm"][axis] for axis in perm]
    return build.transpose(x, perm)


def _all_agree(operands: Sequence[Value], model: Value) -> bool:
    return all(
        x.op == "broadcast" or (x.op == "transpose" and x.node["perm"] == model.node["perm"])
        for x in operands
    )


def _pools_channels_first(node: Node) -> bool:
    window, shape = node["window"], node.result.shape
    return len(shape) >= 3 and window[1] == 1 and window[-1] > 1 and shape[1] >= 4


Sunk = tuple[Value, Sequence[int]]  # a value, and the transpose that it still needs


def _permuted(node: Node, perm: Shape) -> Sunk:
    back = inverse(perm)
    changed: dict[str, Any] = {
        key: tuple(node[key][axis] for axis in back) for key in _PER_AXIS.get(node.op.name, ())
    }
    if "axis" in node.attrs:
        changed["axis"] = perm[node["axis"]]
    if "axes" in node.attrs:
        changed["axes"] = tuple(sorted(perm[axis] for axis in node["axes"]))
    operands = [_transposed(x, back) if x.rank else x for x in node.operands]
    return node.with_operands(operands, **changed).result, perm


def _reduce(node: Node, x: Value, perm: Shape) -> Sunk:
    kept = [source for axis, source in enumerate(perm) if axis not in node["axes"]]
    reduced = build.reduce(x, node["combine"], [perm[axis] for axis in node["axes"]])
    return reduced, [sorted(kept).index(source) for source in kept]


def _gather(node: Node, x: Value, perm: Shape) -> Sunk | None:
    indices = node.operands[1]
    return (build.gather(x, indices, perm[node["axis"]]), perm) if indices.rank == 1 else None


def _reshape(node: Node, x: Value, perm: Shape) -> Sunk | None:
    """Possible when the axes that are merged also lie next to each other before the transpose."""
    shape, stored = node["shape"], long_axes(x.shape)
    runs = []
    for sources, targets in reshape_groups(node.operands[0].shape, shape):
        places = [stored.index(perm[axis]) for axis in sources]
        if places != list(range(places[0], places[0] + len(places))):
            return None
        runs.append((places[0], targets))
    order = [axis for axis, length in enumerate(shape) if length == 1]
    order += [axis for _, targets in sorted(runs) for axis in targets]
    return build.reshape(x, [shape[axis] for axis in order]), inverse(order)


def _broadcast(node: Node, x: Value, perm: Shape) -> Sunk:
    """Each new axis stays behind the axis that it follows, so an upsampling can merge them."""
    shape, axes = node["shape"], node["axes"]
    order = [axes[axis] for axis in inverse(perm)]
    for axis in range(len(shape)):
        if axis not in axes:
            order.insert(order.index(axis - 1) + 1 if axis else 0, axis)
    kept = sorted(order.index(axis) for axis in axes)
    return build.broadcast(x, [shape[axis] for axis in order], kept), inverse(order)


_RESHAPING = {"reduce": _reduce, "gather": _gather, "reshape": _reshape, "broadcast": _broadcast}


def sink_transposes(graph: Graph) -> Graph:
    return transform(graph, _Sinker())


@dataclass(frozen=True)
class Layout:
    def __call__(self, module: Module) -> Module:
        return module.map(lambda graph: simplify(sink_transposes(simplify(graph))))
