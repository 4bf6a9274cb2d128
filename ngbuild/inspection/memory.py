"""Read the life of each buffer in the arena back from a plan."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ngbuild.inspection.kernels import kernel_label, kernel_name
from ngbuild.ir import Graph, Node, Value
from ngbuild.ir.plan import ARENA, Address, Copy, Launch, Loop, Routine


@dataclass
class Buffer:
    offset: int
    size: int
    first: int  # the step that writes it. A scan is one step, and copies are not counted.
    last: int  # the last step that reads it
    type: str
    maker: str
    kernel: str


def buffers(graph: Graph, routine: Routine) -> list[Buffer]:
    """What the body of a scan needs for itself is in the arena too, but is not listed."""
    steps = [step for step in routine.steps if not isinstance(step, Copy)]
    held: dict[Value, Buffer | None] = {}
    found: list[Buffer] = []
    number = 0
    for node in graph.nodes:
        if node.op.name != "fusion" and not node.attrs.get("length"):  # an alias, or a weight
            held.update(zip(node.results, map(held.get, node.operands), strict=False))
            continue
        for buffer in filter(None, map(held.get, node.operands)):
            buffer.last = number
        for result, (offset, size) in _placed(node, steps[number]).items():
            is_scan = node.op.name == "scan"
            maker = "scan" if is_scan else kernel_label(node)
            kernel = "" if is_scan else kernel_name(node)
            found.append(Buffer(offset, size, number, number, str(result.type), maker, kernel))
            held[result] = found[-1]
        number += 1
    for buffer in filter(None, map(held.get, graph.outputs)):  # these are copied out at the end
        buffer.last = len(steps) - 1
    return found


def _placed(node: Node, step: Launch | Loop) -> dict[Value, tuple[int, int]]:
    """The offset and size of each result that is in the arena."""
    addresses: Sequence[Address] = step.arguments[len(node.operands) :]
    turns = step.count if isinstance(step, Loop) else 1
    return {
        y: (at.offset + min(0, at.swing, at.stride * (turns - 1)), y.type.nbytes + abs(at.swing))
        for y, at in zip(node.results, addresses, strict=True)
        if at.base == ARENA and y.type.nbytes
    }
