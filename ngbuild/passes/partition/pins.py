"""Find what a target's pins refer to in one model."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from ngbuild.errors import PipelineError, suggestion
from ngbuild.ir import Module
from ngbuild.ir.op import OPS


@dataclass(frozen=True)
class Pins:
    ops: dict[str, str] = field(default_factory=dict)
    origins: dict[int, str] = field(default_factory=dict)
    idle: list[str] = field(default_factory=list)  # a warning for each that has no effect


def resolve_pins(
    module: Module,
    written: Mapping[str, Sequence[Sequence[str]]],
    names: Sequence[str],
    operators: Sequence[str],
) -> Pins:
    """`written` has the `ops` and `nodes`, each with its backend. Later ones override earlier.

    `names` and `operators` are those of the source's nodes, by origin.
    """
    nodes = [node for graph in module.graphs for node in graph.walk()]
    alive, used = {node.origin for node in nodes}, {node.op.name for node in nodes}
    pins = Pins()

    def pin_origins(origins: Sequence[int], backend: str) -> bool:
        pins.origins.update(dict.fromkeys(origins, backend))
        return not alive.isdisjoint(origins)

    for name, backend in written.get("ops", ()):
        op = next((op for op in OPS if op.replace("_", "") == _plain(name)), None)
        origins = [origin for origin, kind in enumerate(operators) if _plain(kind) == _plain(name)]
        hint = "" if op or origins else suggestion(name, [*OPS, *operators])
        # Source formats capitalise their operators, and another model of the target may have it.
        if not (op or origins or name[0].isupper()):
            raise PipelineError(f"unknown op {name!r}{hint}: this model has {_some(used)}")
        if op:
            pins.ops[op] = backend
        if not pin_origins(origins, backend) and op not in used:
            pins.idle.append(f"the pin on {name} has no effect{_why(origins)}{hint}")
    for pattern, backend in written.get("nodes", ()):
        wildcard = re.sub(r"[\[?]", r"[\g<0>]", pattern)  # names hold these, so only * is special
        origins = [origin for origin, name in enumerate(names) if fnmatchcase(name, wildcard)]
        if not origins:
            raise PipelineError(
                f"no node that runs is named {pattern!r}{suggestion(pattern, names)}"
            )
        if not pin_origins(origins, backend):
            pins.idle.append(f"the pin on {pattern!r} has no effect{_why(origins)}")
    return pins


def _plain(name: str) -> str:
    return re.sub("[-_]", "", name).lower()


def _some(ops: set[str]) -> str:
    return ", ".join(sorted(ops - {"constant", "weight"})) or "none"


def _why(origins: Sequence[int]) -> str:
    return ": it was merged into other nodes" if origins else ": the optimised model has none"
