"""Kernels as people know them: by the start of their digest, their ops and their source nodes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from ngbuild.errors import PipelineError, suggestion
from ngbuild.ir import Graph, Node
from ngbuild.ir.serial import digest
from ngbuild.tasks.actions.descriptions import revive
from ngbuild.verification.passes import origins_of

if TYPE_CHECKING:
    from ngbuild.inspection.snapshot import Snapshot

_UNREMARKABLE = ("constant", "broadcast", "reshape")


def kernel_name(fusion: Node) -> str:
    """As in the names of its tasks."""
    return digest(fusion["body"])[:12]


def kernel_ops(fusion: Node) -> list[str]:
    ops = [node.op.name for node in fusion["body"].nodes]
    return [op for op in ops if op not in _UNREMARKABLE] or ops


def fusions(graph: Graph) -> list[Node]:
    return [node for node in graph.walk() if node.op.name == "fusion"]


def listed(items: Iterable[str], most: int, separator: str = ", ") -> str:
    first = list(items)
    return separator.join(first[:most]) + (f" and {len(first) - most} more" if first[most:] else "")


def find_kernel(graph: Graph, wanted: str, nodes: Sequence[str]) -> Node:
    """By the name of a source node that it computes, or by its digest, or the start of that."""
    candidates = fusions(graph)
    found = [x for x in candidates if wanted in (nodes[origin] for origin in origins_of([x]))]
    found = found or [x for x in candidates if digest(x["body"]).startswith(wanted.lower())]
    if len(names := dict.fromkeys(map(kernel_name, found))) > 1:
        raise PipelineError(f"{wanted!r} could be any of the kernels {listed(names, 12)}")
    if found:
        return found[0]
    if wanted in nodes:
        raise PipelineError(f"the node {wanted!r} is in no kernel: a pass merged or removed it")
    hint = suggestion(wanted, [*nodes, *map(kernel_name, candidates)]) or ": --fusions lists them"
    raise PipelineError(f"no kernel or node is named {wanted!r}{hint}")


def assembly(snapshot: Snapshot, kernel: str) -> str:
    if ptx := snapshot.kernel_outputs(kernel).get("ptx"):
        return ptx.read_text().rstrip("\0")
    from ngbuild.emit.cpu import llvm  # slow to import

    return llvm.assembly(
        snapshot.kernel_source(kernel), revive(snapshot.target.backend.description)
    )
