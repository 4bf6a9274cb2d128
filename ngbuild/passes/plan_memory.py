"""Turn fused graphs into a plan: give every tensor a place, and reuse places once they are dead."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from ngbuild.errors import GraphError
from ngbuild.ir.graph import Graph, Module, Node, Value
from ngbuild.ir.plan import (
    ARENA,
    FIRST_ARGUMENT,
    WEIGHTS,
    Address,
    Copy,
    Extent,
    Launch,
    Loop,
    Plan,
    Routine,
    Step,
    aligned,
    weight_offsets,
)
from ngbuild.ir.serial import digest
from ngbuild.passes.arena import Arena
from ngbuild.passes.work import work


def plan_memory(module: Module) -> tuple[Plan, dict[str, Graph]]:
    """Return the plan of a fused module, and the body of each distinct kernel by its digest."""
    program = module.weights_program
    offsets = weight_offsets(program.output_types if program else ())
    kernels: dict[str, Graph] = {}
    variants = tuple(_Planner(graph, offsets, kernels).routine() for graph in module.graphs)
    works = {name: work(body) for name, body in kernels.items()}
    return Plan(variants, works, offsets[-1]), kernels


@dataclass(eq=False)
class _Buffer:
    """Memory that lives as long as any value in it. The arena places those without an address."""

    size: int
    address: Address | None = None


class _Planner:
    """Plans one graph, as a routine whose arguments are its parameters and then its outputs."""

    def __init__(self, graph: Graph, weights: Sequence[int], kernels: dict[str, Graph]) -> None:
        self._graph, self._weights, self._kernels = graph, weights, kernels
        self._places: dict[Value, tuple[_Buffer, int]] = {}  # and the offset within it
        self._arena = Arena()
        self._steps: list[Step] = []

    def routine(self) -> Routine:
        graph = self._graph
        for base, parameter in enumerate(graph.parameters, FIRST_ARGUMENT):
            self._places[parameter] = _Buffer(parameter.type.nbytes, Address(base)), 0
        computing = [node for node in graph.nodes if self._place_results(node)]
        copied = self._place_outputs()

        uses = Counter(self._buffers(x for node in computing for x in node.operands))
        uses.update(self._buffers(graph.outputs))
        for node in computing:
            for buffer in self._buffers(node.results):
                buffer.address = buffer.address or Address(ARENA, self._arena.allocate(buffer.size))
            self._steps.append(self._loop(node) if node.op.name == "scan" else self._launch(node))
            uses.subtract(self._buffers(node.operands))
            for buffer in dict.fromkeys(self._buffers([*node.results, *node.operands])):
                if not uses[buffer] and buffer.address and buffer.address.base == ARENA:
                    self._arena.free(buffer.address.offset, buffer.size)
        for output, target in copied:
            self._copy(output, target)
        extents = _extents(graph.parameters), _extents(graph.outputs)
        return Routine(tuple(self._steps), self._arena.size, *extents)

    def _place_results(self, node: Node) -> bool:
        """Say which buffer holds each result, and return whether the node has work to do."""
        places = self._places
        match node.op.name:
            case "weight":
                address = Address(WEIGHTS, self._weights[node["slot"]])
                places[node.result] = _Buffer(node.result.type.nbytes, address), 0
            case "reshape":
                places[node.result] = places[node.operands[0]]
            case "slice":
                buffer, offset = places[node.operands[0]]
                places[node.result] = buffer, offset + _slice_offset(node)
            case "scan" if node["length"] == 0:
                for position, result in enumerate(node.results):
                    carried = position < node["carries"]
                    places[result] = places[node.operands[position]] if carried else (_Buffer(0), 0)
            case "scan" | "fusion":
                for position, result in enumerate(node.results):
                    size = result.type.nbytes
                    if position < node.attrs.get("carries", 0):
                        # Turns read one half and write the other, and the last writes the first.
                        size += aligned(size)
                    places[result] = _Buffer(size), 0
                return True
            case other:
                raise GraphError(f"a {other} node is in no kernel, so memory cannot be planned")
        return False

    def _place_outputs(self) -> list[tuple[Value, Address]]:
        """Have outputs computed in the caller's memory, and return those that need a copy."""
        copied = []
        first = FIRST_ARGUMENT + len(self._graph.parameters)
        for base, output in enumerate(self._graph.outputs, first):
            buffer, _ = self._places[output]
            if buffer.address is None and buffer.size == output.type.nbytes:
                buffer.address = Address(base)
            else:
                copied.append((output, Address(base)))
        return copied

    def _launch(self, node: Node) -> Launch:
        body: Graph = node["body"]
        self._kernels.setdefault(name := digest(body), body)
        origins = {inner.origin for inner in (node, *body.walk()) if inner.operands}
        arguments = tuple(map(self._address, (*node.operands, *node.results)))
        return Launch(name, arguments, tuple(sorted(x for x in origins if x is not None)))

    def _loop(self, node: Node) -> Loop:
        """States alternate between two places, so no turn overwrites what it has yet to read."""
        length, carries, sequences = node["length"], node["carries"], node["sequences"]
        states, successors = [], []
        for initial, final in zip(node.operands[:carries], node.results[:carries], strict=True):
            half = aligned(final.type.nbytes)
            low = replace(self._address(final), swing=half)
            high = replace(low, offset=low.offset + half, swing=-half)
            state, successor = (high, low) if length % 2 else (low, high)
            self._copy(initial, replace(state, swing=0))
            states.append(state)
            successors.append(successor)

        def stepping(sequence: Value) -> Address:
            first, stride = self._address(sequence), sequence.type.nbytes // length
            if node["reverse"]:
                return Address(first.base, first.offset + (length - 1) * stride, -stride)
            return Address(first.base, first.offset, stride)

        arguments = (
            *states,
            *map(stepping, node.operands[carries : carries + sequences]),
            *map(self._address, node.operands[carries + sequences :]),
            *successors,
            *map(stepping, node.results[carries:]),
        )
        body = _Planner(node["body"], self._weights, self._kernels).routine()
        arena = 0
        if body.arena_size:
            arena = self._arena.allocate(body.arena_size)
            self._arena.free(arena, body.arena_size)
        return Loop(length, Address(ARENA, arena), arguments, body.steps)

    def _copy(self, value: Value, target: Address) -> None:
        if value.type.nbytes:
            self._steps.append(Copy(self._address(value), target, value.type.nbytes))

    def _buffers(self, values: Iterable[Value]) -> list[_Buffer]:
        return [self._places[value][0] for value in values if value.type.nbytes]

    def _address(self, value: Value) -> Address:
        if not value.type.nbytes:
            return Address(ARENA)  # never read or written
        buffer, offset = self._places[value]
        assert buffer.address is not None
        return Address(buffer.address.base, buffer.address.offset + offset)


def _slice_offset(node: Node) -> int:
    """Where a slice starts in its operand, in bytes. It must be one run of elements."""
    (whole,), part = node.operands, node.result
    first = last = 0
    axes = zip(whole.shape, node["starts"], node["strides"], part.shape, strict=True)
    for length, start, stride, count in axes:
        first = first * length + start
        last = last * length + start + (count - 1) * stride
    if part.type.size and last - first + 1 != part.type.size:
        raise GraphError(f"a slice of {whole.type} that is not contiguous is in no kernel")
    return first * part.dtype.itemsize


def _extents(values: Iterable[Value]) -> tuple[Extent, ...]:
    return tuple(Extent(value.type.nbytes, value.dtype.itemsize) for value in values)
