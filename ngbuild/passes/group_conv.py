"""Merge convolutions of adjacent channel slices into one with groups.

Formats without groups spell them so. This looks for channels-last tensors: run it after layout.
"""

from dataclasses import dataclass

from ngbuild.ir import Module, Value, build
from ngbuild.ir.pattern import Match, Rules, either, named, op
from ngbuild.ir.rewrite import Replacement, rewrite

_RULES = Rules()

_SLICE = named("slice", op("slice", "x"))
_PART = op("conv", named("data", either(_SLICE, op("transpose", _SLICE))), "filters")


def _source(data: Value) -> tuple[object, int]:
    """What a convolution's data is cut from, and its first channel there."""
    perm = data.node["perm"] if data.op == "transpose" else range(data.rank)
    cut = data.node.operands[0].node if data.op == "transpose" else data.node
    starts = list(cut["starts"])
    channel = starts.pop(perm[-1])
    return (cut.operands, tuple(perm), starts, cut["strides"], data.shape), channel


@_RULES.on(op("concat"))
def _merge(match: Match) -> Replacement:
    parts = match.node.operands
    found = [bindings for part in parts if (bindings := next(_PART.match(part, {}), None))]
    if len(found) < max(len(parts), 2) or match.node["axis"] != parts[0].rank - 1:
        return None
    first, data, cut = parts[0].node, found[0]["data"], found[0]["slice"].node
    origin, channel = _source(data)
    axis, depth = data.node["perm"][-1] if data.op == "transpose" else data.rank - 1, data.shape[-1]
    if not match.used_once(*parts) or cut["strides"][axis] != 1:
        return None
    for position, (part, bindings) in enumerate(zip(parts, found, strict=True)):
        alike = (
            part.node.attrs == first.attrs and bindings["filters"].type == first.operands[1].type
        )
        if not alike or _source(bindings["data"]) != (origin, channel + position * depth):
            return None
    shape = list(cut["shape"])
    shape[axis] *= len(parts)
    whole = build.box(found[0]["x"], cut["starts"], shape, cut["strides"])
    whole = build.transpose(whole, data.node["perm"]) if data.op == "transpose" else whole
    filters = build.concat([bindings["filters"] for bindings in found], -1)
    return first.with_operands([whole, filters], groups=first["groups"] * len(parts)).result


@dataclass(frozen=True)
class GroupConv:
    def __call__(self, module: Module) -> Module:
        return module.map(lambda graph: rewrite(graph, _RULES))
