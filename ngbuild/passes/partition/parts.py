"""Make a module of each part, and list the calls that each variant comes to."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from ngbuild.ir import Graph
from ngbuild.ir.model import renumbered
from ngbuild.passes.partition import Partition


@dataclass
class Part:
    """Its slots and origins are its own, so a change to another part leaves it as it was."""

    backend: str
    graphs: list[Graph] = field(default_factory=list)
    slots: dict[int, int] = field(default_factory=dict)  # from the whole model's
    origins: dict[int, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Route:
    """Values are numbered as they come to be: the inputs, then the results of each call."""

    calls: list[tuple[int, int, list[int]]]  # a part, its variant, and the values that it takes
    outputs: list[int]


def take_apart(variants: Sequence[Partition]) -> tuple[list[Part], list[Route]]:
    """Variants share a part, and so its weights, wherever their calls correspond."""
    parts: list[Part] = []
    numbers: dict[tuple[object, ...], int] = {}
    routes = []
    for variant in variants:
        calls, number = [], variant.graph.numbering.__getitem__
        for position, call in enumerate(variant.graph.nodes):
            backend = variant.groups[call].backend
            likeness = (position, backend, len(call.operands), len(call.results))
            if (index := numbers.setdefault(likeness, len(parts))) == len(parts):
                parts.append(Part(backend))
            part = parts[index]
            calls.append((index, len(part.graphs), list(map(number, call.operands))))
            part.graphs.append(renumbered(call["body"], part.slots, part.origins))
        routes.append(Route(calls, list(map(number, variant.graph.outputs))))
    return parts, routes
