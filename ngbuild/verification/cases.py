"""Inputs to verify with: the user's, or generated ones that the model accepts."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from ngbuild.errors import DivisionByZeroError, IndexOutOfRangeError, InputError
from ngbuild.ir import Array, Graph, Kind, Value
from ngbuild.ir.interpreter import Interpreter
from ngbuild.runtime.arrays import as_array, conform
from ngbuild.runtime.feeds import random_inputs, read_inputs
from ngbuild.verification.subject import Case, Subject

FAULTS = (DivisionByZeroError, IndexOutOfRangeError)


def cases(subject: Subject, file: Path | None, seed: int) -> list[Case]:
    """One for the variant that fits the .npz `file`, or else one for every variant."""
    if file:
        return [_given(subject, read_inputs(file))]
    return [_generated(subject, variant, seed) for variant in range(len(subject.module.graphs))]


def _case(subject: Subject, variant: int, inputs: list[Array]) -> Case:
    graph = subject.module.graphs[variant]
    return Case(variant, inputs, Interpreter(subject.weights).run(graph, *inputs))


def _given(subject: Subject, arrays: Mapping[str, Array]) -> Case:
    signatures = [signature.inputs for signature in subject.artifact.variants]
    shapes = {name: array.shape for name, array in arrays.items()}
    for variant, specs in enumerate(signatures):
        if shapes == {x.name: x.shape for x in specs}:
            return _case(
                subject,
                variant,
                [conform(x.name, as_array(x.name, arrays[x.name]), x.dtype) for x in specs],
            )
    found = ", ".join(f"{name!r}: {x.dtype}{list(x.shape)}" for name, x in arrays.items())
    wanted = " or ".join(
        "{" + ", ".join(f"{x.name!r}: {x.dtype}{list(x.shape)}" for x in specs) + "}"
        for specs in signatures
    )
    raise InputError(f"the .npz file holds {{{found}}}, but the model takes {wanted}")


def _generated(subject: Subject, variant: int, seed: int) -> Case:
    """Prefer inputs that give finite outputs, as NaN agrees with NaN and so proves little."""
    usable, fault = None, None
    for inputs in _attempts(subject, variant, seed):
        try:
            case = _case(subject, variant, inputs)
        except FAULTS as error:
            fault = error
            continue
        if all(np.isfinite(y).all() for y in case.expected):
            return case
        usable = usable or case
    if usable is None:
        raise InputError(f"the model refuses generated inputs ({fault}): give it an .npz file")
    return usable


def _attempts(subject: Subject, variant: int, seed: int) -> Iterator[list[Array]]:
    """Varied inputs, then ever tamer ones."""
    graph, generator = subject.module.graphs[variant], np.random.default_rng(abs(seed))
    plain = list(random_inputs(subject.artifact.variants[variant].inputs, seed).values())
    varied = list(plain)
    for position, x in enumerate(graph.parameters):
        if x.dtype.is_integer and (bound := min(_table_sizes(x, graph), default=0)):
            limit = min(bound, int(x.dtype.highest))
            varied[position] = np.asarray(generator.integers(0, limit, x.shape), x.dtype.numpy)
    yield varied
    for integers in (varied, list(map(np.ones_like, plain)), list(map(np.zeros_like, plain))):
        yield [
            np.asarray(generator.uniform(0.1, 0.9, x.shape), x.dtype) if x.dtype.kind == "f" else x
            for x in integers
        ]


def _table_sizes(indices: Value, graph: Graph) -> Iterator[int]:
    """The length of each axis that a value indexes, as token ids index an embedding."""
    for user in filter(None, graph.users[indices]):
        if user.op.name in ("gather", "scatter") and user.operands[1] is indices:
            yield user.operands[0].shape[user["axis"]]
        elif user.op.name == "check_index":
            yield user["size"]
        elif user.op.kind is Kind.VIEW or user.op.name == "convert":
            yield from _table_sizes(user.result, graph)
