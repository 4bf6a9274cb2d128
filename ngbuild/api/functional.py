"""Gradients, and ops that take a Python function. It is called once, on stand-in tensors."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import overload

from ngbuild import ir
from ngbuild.api.graph import Graph
from ngbuild.api.movement import axes_of, per_axis
from ngbuild.api.tensor import Ints, Operand, Tensor, as_value, graph_of, lifted
from ngbuild.frontends import arrays
from ngbuild.ir import Value, build
from ngbuild.ir.graph import apply
from ngbuild.ir.op import require
from ngbuild.passes.autodiff.reverse import gradients

Binary = Callable[[Tensor, Tensor], Operand]


@overload
def grad(of: Tensor, wrt: Tensor, *, delta: Operand = 1) -> Tensor: ...
@overload
def grad(of: Tensor, wrt: Sequence[Tensor], *, delta: Operand = 1) -> list[Tensor]: ...
def grad(
    of: Tensor, wrt: Tensor | Sequence[Tensor], *, delta: Operand = 1
) -> Tensor | list[Tensor]:
    """The gradient of `sum(of * delta)` for a tensor, or for each of several."""
    if isinstance(wrt, Tensor):
        return grad(of, [wrt], delta=delta)[0]
    wrt = list(wrt)
    require(all(isinstance(x, Tensor) for x in (of, *wrt)), "grad takes tensors, not arrays")
    graph = graph_of(of, *wrt)
    names = {x._value: repr(name) for name, x in (*graph.inputs.items(), *graph.weights.items())}
    seed = build.broadcast_to(as_value(graph, delta, of._value.dtype), of.shape)
    labels = [names.get(x._value, repr(x)) for x in wrt]
    values = gradients(of._value, [x._value for x in wrt], labels, seed)
    return [Tensor(graph, value) for value in values]


def stop_gradient(x: Tensor, /) -> Tensor:
    """x, which `grad` will treat as a constant."""
    return lifted(partial(apply, "stop_gradient"), x)


def _on_scalars(graph: Graph, function: Binary, like: Value) -> ir.Graph:
    def on_values(a: Value, b: Value) -> Value:
        result = function(Tensor(graph, a), Tensor(graph, b))
        return as_value(graph, result, None if isinstance(result, Tensor) else like.dtype)

    return ir.Graph.trace(on_values, [like.type.with_shape(())] * 2)


def reduce(function: Binary, x: Tensor, axis: Ints | None = None, *, initial: Operand) -> Tensor:
    """Fold axes into `initial` with `function(accumulated, element)`, in row-major order."""
    graph = graph_of(x, initial)
    value = as_value(graph, x)
    start, fold = as_value(graph, initial, value.dtype), _on_scalars(graph, function, value)
    return Tensor(graph, arrays.fold(value, start, fold, axes_of(value, axis)))


def reduce_window(
    function: Binary, x: Tensor, window: Ints, *, stride: Ints = 1, initial: Operand
) -> Tensor:
    """Fold each window as `reduce` does. Windows span all axes, and there is no padding."""
    graph = graph_of(x, initial)
    value = as_value(graph, x)
    start, fold = as_value(graph, initial, value.dtype), _on_scalars(graph, function, value)
    geometry = per_axis(window, value.rank, "window"), per_axis(stride, value.rank, "stride")
    return Tensor(graph, arrays.fold_window(value, start, fold, *geometry))


def select_and_scatter(
    select: Binary,
    scatter: Binary,
    x: Tensor,
    source: Operand,
    window: Ints,
    *,
    stride: Ints = 1,
    initial: Operand = 0,
) -> Tensor:
    """Choose one place in each window of x, and combine that window's source element into it.

    A later element takes over where `select(later, choice)` holds. The result starts as
    `initial`, and a chosen place becomes `scatter(what it holds, source element)`.
    """
    graph = graph_of(x, source, initial)
    value = as_value(graph, x)
    result = arrays.select_and_scatter(
        value,
        as_value(graph, source, value.dtype),
        as_value(graph, initial, value.dtype),
        _on_scalars(graph, select, value),
        _on_scalars(graph, scatter, value),
        per_axis(window, value.rank, "window"),
        per_axis(stride, value.rank, "stride"),
    )
    return Tensor(graph, result)


def scan(
    step: Callable[..., Operand | Sequence[Tensor]],
    states: Sequence[Operand],
    sequences: Sequence[Operand],
    *,
    reverse: bool = False,
) -> list[Tensor]:
    """Loop along the first axis of `sequences`, without unrolling.

    `step(*states, *slices)` returns the next states, then any outputs. The results are the
    last states, then each output stacked over the steps.
    """
    listed = isinstance(states, Sequence) and isinstance(sequences, Sequence)
    require(listed, "scan takes a list of states and a list of sequences")
    graph = graph_of(*states, *sequences)

    def body(*values: Value) -> list[Value]:
        results = step(*(Tensor(graph, value) for value in values))
        many = isinstance(results, list | tuple)
        return [as_value(graph, x) for x in (results if many else [results])]  # type: ignore

    first, stepped = ([as_value(graph, x) for x in group] for group in (states, sequences))
    require(stepped and stepped[0].rank, "scan needs a sequence, with an axis to loop along")
    return [Tensor(graph, x) for x in build.scan(body, first, stepped, reverse=bool(reverse))]
