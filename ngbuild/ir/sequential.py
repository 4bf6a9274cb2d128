"""Window ops spelt with gathers and scans.

These forms are slow, but take any function on scalars, and can be differentiated.
"""

import math
from collections.abc import Callable

from ngbuild.ir import build
from ngbuild.ir.graph import Graph, Value
from ngbuild.ir.ops.windows import window_counts
from ngbuild.ir.types import DType, Shape


def window_places(shape: Shape, window: Shape, strides: Shape, dilations: Shape) -> Value:
    """The flat position of each element of each window, as [taps, windows along each axis...]."""
    rank = len(shape)
    counts = window_counts(shape, window, strides, ((0, 0),) * rank, dilations)
    places = build.full(window + counts, 0, DType.I64)
    for axis in range(rank):
        tap, position = build.iota(places.shape, axis), build.iota(places.shape, rank + axis)
        pitch = math.prod(shape[axis + 1 :])
        places += tap * (dilations[axis] * pitch) + position * (strides[axis] * pitch)
    return build.reshape(places, (math.prod(window), *counts))


def flat(x: Value) -> Value:
    return build.reshape(x, [x.type.size])


def _mapped(function: Graph) -> Callable[[Value, Value], Value]:
    def on_tensors(a: Value, b: Value) -> Value:
        if function.is_scalar_function:
            return build.map_scalar(function, a, b)
        (results,) = build.scan(function.inline, [], [flat(a), flat(b)])
        return build.reshape(results, a.shape)

    return on_tensors


def fold_window(x: Value, initial: Value, *, window: Shape, strides: Shape, fold: Graph) -> Value:
    """What the op of this name computes."""
    elements = build.gather(flat(x), window_places(x.shape, window, strides, (1,) * x.rank))
    start = build.broadcast(initial, elements.shape[1:], ())
    return build.scan(lambda total, row: [_mapped(fold)(total, row)], [start], [elements])[0]


def select_and_scatter(
    x: Value,
    source: Value,
    initial: Value,
    *,
    window: Shape,
    strides: Shape,
    select: Graph,
    scatter: Graph,
) -> Value:
    """What the op of this name computes."""
    elements = flat(x)

    def choose(chosen: Value, later: Value) -> list[Value]:
        takes_over = _mapped(select)(build.gather(elements, later), build.gather(elements, chosen))
        return [build.select(takes_over, later, chosen)]

    def deposit(result: Value, place: Value, amount: Value) -> list[Value]:
        (combined,) = scatter.inline(build.gather(result, place), amount)
        return [build.scatter(result, place, combined)]

    places = window_places(x.shape, window, strides, (1,) * x.rank)
    first = build.reshape(build.slice_axis(places, 0, 0, 1), places.shape[1:])
    (chosen,) = build.scan(choose, [first], [build.slice_axis(places, 0, 1, None)])
    start = build.broadcast(initial, elements.shape, ())
    return build.reshape(build.scan(deposit, [start], [flat(chosen), flat(source)])[0], x.shape)
