"""Find what a target's pins refer to in one model."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from ngbuild.errors import PipelineError, suggestion
from ngbuild.ir import Module
from ngbuild.ir.op import OPS
from ngbuild.passes.analysis import Statics
from ngbuild.passes.partition.policy import with_body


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
    statics = Statics()
    outer = (x for graph in module.graphs for x in graph.nodes if x.results[0] not in statics)
    nodes = [node for x in outer for node in with_body(x)]
    alive, used = {node.origin for node in nodes}, {node.op.name for node in nodes}
    pins = Pins()

    def pin_origins(key: str, origins: Sequence[int], backend: str) -> None:
        pins.origins.update(dict.fromkeys(origins, backend))
        if lost := len(set(origins) - alive):
            pins.idle.append(
                f"the pin on {key} has no effect on {lost} of its {len(origins)} nodes, which "
                "were merged into others or are computed at build time"
            )

    for name, backend in written.get("ops", ()):
        origins = [origin for origin, kind in enumerate(operators) if _plain(kind) == _plain(name)]
        op = next((op for op in OPS if _plain(op) == _plain(name)), None)
        if op and name not in operators:  # ONNX's Add is not the add of a convolution's bias
            pins.ops[op] = backend
        if origins and not (op and name == op):
            pin_origins(name, origins, backend)
        elif op not in used:
            hint = "" if op else suggestion(name, [*OPS, *operators])
            # Source formats capitalise their operators, and the target's other models may have it.
            if not (op or name[0].isupper()):
                raise PipelineError(f"unknown op {name!r}{hint}: this model has {_some(used)}")
            pins.idle.append(f"the pin on {name} has no effect: the optimised model has none{hint}")
    for pattern, backend in written.get("nodes", ()):
        wildcard = re.sub(r"[\[?]", r"[\g<0>]", pattern)  # names hold these, so only * is special
        origins = [origin for origin, name in enumerate(names) if fnmatchcase(name, wildcard)]
        if not origins:
            raise PipelineError(
                f"no node that runs is named {pattern!r}{suggestion(pattern, names)}"
            )
        pin_origins(repr(pattern), origins, backend)
    return pins


def _plain(name: str) -> str:
    return re.sub("[-_]", "", name).lower()


def _some(ops: set[str]) -> str:
    return ", ".join(sorted(ops)) or "none"
