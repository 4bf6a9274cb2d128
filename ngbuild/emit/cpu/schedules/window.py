"""Depthwise convolution and pooling: windows that slide over each channel on its own.

Vectors run along the channels. A strip of neighbouring outputs is kept in registers, so that the
inputs which their windows share are loaded once.
"""

from __future__ import annotations

import contextlib
import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress, groupby

from ngbuild.emit import maths
from ngbuild.emit.body import Body
from ngbuild.emit.cpu.schedules.loops import in_parallel, lanes_of, pieces, vectors
from ngbuild.emit.cpu.schedules.tile import multiply_add
from ngbuild.emit.cpu.target import CpuTarget
from ngbuild.emit.loop import Builder, Index, Register
from ngbuild.emit.loop.index import Place, flatten, unflatten
from ngbuild.emit.schedules.loops import ceil_div, nest
from ngbuild.ir import DType, Node
from ngbuild.ir.ops.reductions import identity

_MOST_UNROLLED_TAPS = 11
_CHANNELS_PER_UNIT = 256  # a few rows of this many stay in L1 from one strip to the next


@dataclass(frozen=True)
class _Axis:
    length: int = 1
    outputs: int = 1
    taps: int = 1
    stride: int = 1
    padding: tuple[int, int] = (0, 0)
    dilation: int = 1

    def seen(self, output: Index, tap: Index | int) -> Index:
        return output * self.stride + tap * self.dilation - self.padding[0]

    def holds(self, output: int, tap: int) -> bool:
        return 0 <= output * self.stride + tap * self.dilation - self.padding[0] < self.length


def inside(
    builder: Builder, place: Sequence[Index], shape: Sequence[int], padded: Sequence[bool]
) -> Register | None:
    """Whether a place is in the tensor and not in its padding. None if it always is."""
    tests = [
        builder.value(index).bitcast(DType.U64) < length  # a negative index becomes huge
        for index, length, has_padding in zip(place, shape, padded, strict=True)
        if has_padding
    ]
    return functools.reduce(operator.and_, tests) if tests else None


def _axes(node: Node, first: int, window: Sequence[int]) -> list[_Axis]:
    shapes = node.operands[0].shape[first:], node.result.shape[first:]
    return list(map(_Axis, *shapes, window, node["strides"], node["padding"], node["dilations"]))


def depthwise_conv(body: Body, node: Node, target: CpuTarget) -> None:
    x, filters = node.operands
    window, channels = filters.shape[:-2], x.shape[-1]

    def step(total: Register, element: Register, tap: Index, channel: Index) -> Register:
        weight = body.read(filters, (*unflatten(tap, window), 0, channel))
        return multiply_add(element, weight, total)

    axes = [_Axis(x.shape[0], x.shape[0]), *_axes(node, 1, window)]
    _slide(body, node, target, axes, channels, 0, step)


def pool(body: Body, node: Node, target: CpuTarget) -> None:
    def step(total: Register, element: Register, tap: Index, channel: Index) -> Register:
        return maths.elementwise(node["combine"], total, element)

    axes, channels = [_Axis(), *_axes(node, 0, node["window"])], 1
    if axes[-1] == _Axis(axes[-1].length, axes[-1].length) and len(axes) > 1:
        channels = axes.pop().length
    _slide(body, node, target, axes, channels, identity(node["combine"], node.result.dtype), step)


def _slide(
    body: Body,
    node: Node,
    target: CpuTarget,
    axes: list[_Axis],
    channels: int,
    neutral: float,
    step: Callable[[Register, Register, Index, Index], Register],
) -> None:
    builder, x, result = body.builder, body.pointers(node)[0], node.result
    *outer, across = axes if axes[-1].taps <= _MOST_UNROLLED_TAPS else [*axes, _Axis()]
    lengths, rows, taps = (
        [getattr(a, key) for a in outer] for key in ("length", "outputs", "taps")
    )
    lanes, groups = lanes_of(result.dtype, target), ceil_div(channels, _CHANNELS_PER_UNIT)
    widest = max(4, min(8, target.registers - across.taps - 2))

    def write_strip(row: Place, start: Index, real: _Pattern, channel: Index) -> None:
        first = builder.constant(neutral, result.dtype, channel.lanes)
        totals = [builder.accumulator(first) for _ in real]
        for tap in nest(builder, taps):
            seen = [axis.seen(i, t) for axis, i, t in zip(outer, row, tap, strict=True)]
            is_real = inside(builder, seen, lengths, [any(axis.padding) for axis in outer])
            with builder.when(is_real) if is_real else contextlib.nullcontext():
                line = builder.advance(x, flatten(seen, lengths) * across.length * channels)
                weight = flatten(tap, taps) * across.taps
                for offset, users in _by_column(across, real):
                    column = across.seen(start, 0) + offset
                    element = builder.load(line, column * channels + channel)
                    for i, t in users:
                        totals[i].set(step(totals[i].get(), element, weight + t, channel))
        for i, total in enumerate(totals):
            pixel = flatten([*row, start + i], [*rows, across.outputs])
            body.finish(unflatten(pixel * channels + channel, result.shape), total.get())

    work = across.outputs * (across.taps * math.prod(taps) + 4) * ceil_div(channels, lanes)
    for unit in in_parallel(builder, math.prod(rows) * groups, work // groups):
        row = unflatten(unit // groups, rows)
        for first, count in pieces(builder, unit % groups, _CHANNELS_PER_UNIT, channels):
            for start, real in _strips(builder, across, widest):
                for channel in vectors(builder, count, lanes, first):
                    write_strip(row, start, real, channel)


_Pattern = tuple[tuple[bool, ...], ...]  # for each output of a strip, which taps miss the padding


def _strips(builder: Builder, axis: _Axis, widest: int) -> Iterator[tuple[Index, _Pattern]]:
    """Loop over the strips of a row. Those that meet the padding in the same way share code."""
    width = ceil_div(axis.outputs, ceil_div(axis.outputs, widest))

    def pattern(start: int) -> _Pattern:
        outputs = range(start, min(start + width, axis.outputs))
        return tuple(tuple(axis.holds(i, tap) for tap in range(axis.taps)) for i in outputs)

    for real, alike in groupby(range(0, axis.outputs, width), pattern):
        starts = list(alike)
        for strip in builder.loop(0, len(starts)):
            yield strip * width + starts[0], real


def _by_column(axis: _Axis, real: _Pattern) -> list[tuple[int, list[tuple[int, int]]]]:
    """Group (output, tap) pairs by the input that they read, counted from the strip's first."""
    columns: dict[int, list[tuple[int, int]]] = {}
    for output, holds in enumerate(real):
        for tap in compress(range(axis.taps), holds):
            columns.setdefault(output * axis.stride + tap * axis.dilation, []).append((output, tap))
    return sorted(columns.items())
