"""Loop patterns that the schedules share.

The generators are for use in `for` statements. They write the statement's body once for each
case that needs its own code, such as the full vectors of an axis and then its tail.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from ngbuild.emit.body import Body
from ngbuild.emit.cpu.schedules.transpose import Visit, columns, stepped, visit_square
from ngbuild.emit.cpu.target import CpuTarget
from ngbuild.emit.loop import Builder, Index, IndexLike
from ngbuild.emit.loop.index import Place, unflatten
from ngbuild.emit.schedules.loops import ceil_div
from ngbuild.ir import DType, Shape, TensorType

# In instructions. A task must outweigh the cost of handing it out, and a phase that of a barrier.
_SMALLEST_TASK = 4_000
_SMALLEST_PARALLEL_PHASE = 16_000
_MOST_TASKS = 512  # enough to balance 64 cores
_CHEAP = 8  # statements per element; in a longer loop, gathering its operands hardly shows
_LONGEST_RUN = 4096  # elements of one row in one unit of work


def lanes_of(dtype: DType, target: CpuTarget) -> int:
    """Narrow types get no more lanes than float32, to which they are often converted."""
    return target.vector_bytes // max(4, dtype.itemsize)


def in_parallel(builder: Builder, units: int, cost: int) -> Iterator[Index]:
    """A phase over independent units of work, each of about `cost` instructions."""
    total = units * cost
    tasks = min(units, total // _SMALLEST_TASK, _MOST_TASKS)
    tasks = tasks if total >= _SMALLEST_PARALLEL_PHASE else 1
    with builder.phase(tasks) as task:
        yield from builder.loop(task * units // tasks, (task + 1) * units // tasks)


def vectors(builder: Builder, length: int, lanes: int, start: IndexLike = 0) -> Iterator[Index]:
    """Loop over an axis by vectors. The last may have fewer lanes, so nothing needs a mask."""
    whole, rest = divmod(length, lanes)
    for vector in builder.loop(0, whole):
        yield vector * lanes + Index.lane(lanes) + start
    if rest:
        yield Index.lane(rest) + whole * lanes + start


def pieces(builder: Builder, piece: Index, size: int, length: int) -> Iterator[tuple[Index, int]]:
    """The start and length of one piece of an axis that is cut every `size` elements."""
    whole, rest = divmod(length, size)
    if not (whole and rest):
        yield piece * size, rest or size
        return
    is_whole = builder.value(piece) < whole
    with builder.when(is_whole):
        yield piece * size, size
    with builder.when(~is_whole):
        yield Index(whole * size), rest


def sweep(
    body: Body,
    type: TensorType,
    target: CpuTarget,
    visit: Visit,
    *,
    repeats: int = 1,
    unroll: int = 1,
) -> None:
    """A phase that visits each place of a tensor once, by vectors.

    `repeats` is how often the loops inside `visit` turn. `unroll` widens the vectors.
    """
    builder, shape, lanes = body.builder, type.shape, lanes_of(type.dtype, target) * unroll
    if type.size == 0:
        return

    def place(axes: range, row: Index, position: Index) -> Place:
        outer = unflatten(row, shape[: axes.start] + shape[axes.stop :])
        inner = unflatten(position, shape[axes.start : axes.stop])
        return (*outer[: axes.start], *inner, *outer[axes.start :])

    def cost_per_element(axes: range) -> float:
        length = math.prod(shape[axes.start : axes.stop])
        width = min(lanes, length)
        position = builder.anywhere(length // width) * width + Index.lane(width)
        row = builder.anywhere(type.size // length)
        statements = builder.cost(lambda: visit(place(axes, row, position)))
        return statements * ceil_div(length, width) / length

    # Vectors run along the last axis, unless it is so short that they do better along it and the
    # axes before it together, or along one of those.
    choices = [range(max(0, type.rank - 1), type.rank)]
    if shape and shape[-1] % lanes and shape[-1] < 4 * lanes:
        choices += [range(axis, type.rank) for axis in reversed(range(type.rank - 1))]
        choices += [range(axis, axis + 1) for axis in range(type.rank - 1) if shape[axis] >= lanes]
    costs = {axes: cost_per_element(axes) for axes in choices}
    axes = min(costs, key=costs.__getitem__)

    length = math.prod(shape[axes.start : axes.stop])
    if repeats == unroll == 1 and axes == choices[0] and length >= lanes and costs[axes] < _CHEAP:
        corner = (*map(builder.anywhere, shape[:-1]), Index.lane(lanes))
        for axis in reversed(range(type.rank - 1)):
            if shape[axis] >= lanes and columns(body, visit, corner, axis):
                _sweep_squares(body, shape, axis, lanes, visit)
                return
    run = min(length, max(lanes, _LONGEST_RUN // repeats // lanes * lanes))
    runs = ceil_div(length, run)
    cost = math.ceil(run * costs[axes] * repeats * unroll)
    for unit in in_parallel(builder, type.size // length * runs, cost):
        for start, count in pieces(builder, unit % runs, run, length):
            for position in vectors(builder, count, lanes, start):
                visit(place(axes, unit // runs, position))


def _sweep_squares(body: Body, shape: Shape, axis: int, side: int, visit: Visit) -> None:
    builder, height = body.builder, 2 * side  # two squares use all of each cache line they load
    bands = (*shape[:axis], ceil_div(shape[axis], height), *shape[axis + 1 : -1])
    for unit in in_parallel(builder, math.prod(bands), height * shape[-1]):
        band = unflatten(unit, bands)
        for first, count in pieces(builder, band[axis], height, shape[axis]):
            for position in vectors(builder, shape[-1], side):
                corner = (*band[:axis], first, *band[axis + 1 :], position)
                squares = count // side if position.lanes == side else 0
                for square in builder.loop(0, squares):
                    visit_square(body, visit, stepped(corner, axis, square * side), axis, side)
                for row in builder.loop(squares * side, count):
                    visit(stepped(corner, axis, row))
