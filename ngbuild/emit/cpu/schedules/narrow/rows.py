"""How each method narrows a row of its first operand, and reads its sums."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from ngbuild.dims import Length, ceil_div
from ngbuild.emit import maths
from ngbuild.emit.cpu import dots
from ngbuild.emit.cpu.methods import BLOCK, chunks_of, element_of
from ngbuild.emit.cpu.schedules.loops import pieces, vectors
from ngbuild.emit.cpu.schedules.pairs import row_correction
from ngbuild.emit.cpu.schedules.reduction import reduce_row
from ngbuild.emit.cpu.schedules.tile import columns_of
from ngbuild.emit.cpu.target import CpuTarget
from ngbuild.emit.loop import Accumulator, Builder, Index, IndexLike, Pointer, Register
from ngbuild.ir import DType
from ngbuild.ir.ops.narrow import (
    LARGEST_SPLIT,
    RUNS,
    SMALLEST_SCALE,
    STORAGE,
    is_scaled,
    largest_in_run,
)
from ngbuild.ir.ops.paired import is_paired
from ngbuild.ir.ops.quantised import norm_limit

_ROUNDER = 1.5 * 2**23  # adding it leaves a small number, rounded, in the low bits of the float
_SAMPLES = 64  # about how many elements of a row show the size of most
_SIFTINGS, _SIFTED_RANGE = 6, 8  # each takes the numbers within that factor of the largest

Read = Callable[[Index], Register]
Sums = Callable[[int, int], Register]  # by term, and by part of a split method's sums


class Row(NamedTuple):
    number: Index
    read: Read
    channels: Callable[[], Iterator[tuple[Index, Index]]]  # each with its offset for `put`
    put: Callable[[int, Index, Register], None]  # into a plane


def bfloat16_planes(target: CpuTarget, x: Register, count: int) -> list[Register]:
    high = dots.to_bfloat16(target, x)
    return [high] if count == 1 else [high, dots.to_bfloat16(target, x - dots.from_bfloat16(high))]


class Narrower:
    """The methods that take each element on its own."""

    terms = 1  # the most into which a row is cut; each has as many planes as the panels
    parts = 1  # of the sums, which differ in their unit

    def __init__(self, builder: Builder, target: CpuTarget, method: str) -> None:
        self.builder, self.target, self.method = builder, target, method
        self.dtype, planes = element_of(target, method), STORAGE[method][1]
        self.sums = DType.F32 if "bfloat16" in method else DType.I32  # as instructions keep them
        self.is_split, self.planes = planes == 2, planes * self.terms

    def write(self, row: Row) -> None:
        for channel, offset in row.channels():
            x = row.read(channel)
            if self.method == "int8":
                row.put(0, offset, x.convert(self.dtype))
                continue
            for plane, bits in enumerate(bfloat16_planes(self.target, x, self.planes)):
                row.put(plane, offset, bits)

    def conclude(self, row: Index, words: Pointer, pitch: Length) -> None:
        """Called with a row's words, once they are whole. Its chunks lie `pitch` apart."""

    def terms_of(self, first: Index, count: Index) -> Index:
        """The most that any of a block's rows has."""
        return Index(1)

    def result(self, row: Index, sums: Sums) -> Register:
        return sums(0, 0)


class Scaler(Narrower):
    """Scales a row to whole numbers. Outliers may leave the rest too few digits."""

    enough: int  # for the size of most numbers

    def __init__(self, builder: Builder, target: CpuTarget, method: str, depth: int) -> None:
        super().__init__(builder, target, method)
        self.depth = depth
        self.copy = builder.scratch(DType.F32, depth)

    def _largest(self, length: int, read: Read) -> Register:
        def magnitude(i: Index) -> Register:
            return read(i).bitcast(DType.I32) & 0x7FFFFFFF  # among integers, NaN ranks highest

        bits = reduce_row(self.builder, "max", DType.I32, length, self.target.lanes, magnitude)
        least = self.builder.constant(SMALLEST_SCALE, DType.F32)
        return maths.elementwise("max", bits.bitcast(DType.F32), least)

    def _copy(self, row: Row, i: Index) -> Register:
        self.builder.store(self.copy, i, x := self.builder.spread(row.read(i), i.lanes))
        return x

    def _is_coarse(self, factor: Register) -> Register:
        """Zeros are exact, and so have no say. A few large numbers cannot outvote the rest."""
        builder, lanes = self.builder, self.target.lanes
        votes = builder.accumulator(builder.constant(0, DType.F32, lanes))
        apart = max(1, self.depth // _SAMPLES) * lanes
        for sample in builder.loop(0, self.depth // apart):
            size = abs(builder.load(self.copy, sample * apart + Index.lane(lanes))) * factor
            vote = (size < 4 * self.enough).select(size, 4 * self.enough) - self.enough
            votes.set((size > 0).select(votes.get() + vote, votes.get()))
        return maths.across_lanes("add", votes.get()) < 0


class Splitter(Scaler):
    """To two bytes. A coarse row gets a second term, which holds what the first misses, at the
    cost of a second product for its block of rows."""

    terms = parts = 2
    enough = 2048  # below that, the missing product of low bytes costs more than TF32's rounding
    # The first term is then the high byte alone, so no product of low bytes goes missing.
    step = 256
    magnification = 2 * LARGEST_SPLIT / step  # of the second term

    def __init__(
        self, builder: Builder, target: CpuTarget, method: str, depth: int, rows: Length
    ) -> None:
        super().__init__(builder, target, method, depth)
        self.factors = builder.scratch(DType.F32, rows, shared=True)
        self.has_second = builder.scratch(DType.BOOL, rows + BLOCK, shared=True)

    def write(self, row: Row) -> None:
        builder, largest = self.builder, self._largest(self.depth, partial(self._copy, row))
        factor = LARGEST_SPLIT / largest
        builder.store(self.factors, row.number, largest.fma(0, 1 / factor))  # NaN unless finite
        builder.store(self.has_second, row.number, is_coarse := self._is_coarse(factor))
        with builder.when(~is_coarse):
            for channel, offset in row.channels():
                self._put(row, 0, offset, builder.load(self.copy, channel), factor)
        with builder.when(is_coarse):
            for channel, offset in row.channels():
                steps = builder.load(self.copy, channel) * (factor / self.step)
                first = builder.op("round", steps)
                self._put(row, 0, offset, first, self.step)
                self._put(row, 1, offset, steps - first, self.step * self.magnification)

    def _put(self, row: Row, term: int, at: Index, x: Register, factor: Register | float) -> None:
        raised = x.fma(factor, _ROUNDER + 128).bitcast(DType.I32)  # as the low byte is signed
        row.put(2 * term, at, (raised >> 8).convert(DType.I8))
        row.put(2 * term + 1, at, raised.convert(DType.I8) ^ -128)

    def terms_of(self, first: Index, count: Index) -> Index:
        builder, rows = self.builder, Index.lane(BLOCK)
        is_here = builder.value(rows).convert(DType.I8) < builder.value(count).convert(DType.I8)
        found = maths.across_lanes("max", builder.load(self.has_second, first + rows) & is_here)
        return Index.variable(found.convert(DType.I64), 0, 1) + 1

    def result(self, row: Index, sums: Sums) -> Register:
        builder = self.builder

        def term(number: int) -> Register:
            high, mixed = (sums(number, part).convert(DType.F32) for part in range(self.parts))
            return high.fma(256, mixed)

        total = builder.accumulator(term(0))
        with builder.when(builder.load(self.has_second, row)):
            total.set(term(1).fma(1 / self.magnification, total.get()))
        return total.get() * (builder.load(self.factors, row) * self.step)


class Sifter(Scaler):
    """To 16 bits, run by run. While a row is coarse, its largest numbers move to a list."""

    enough = 96

    def __init__(
        self, builder: Builder, target: CpuTarget, method: str, depth: int, rows: Length
    ) -> None:
        super().__init__(builder, target, method, depth)
        self.runs, words = chunks_of(target, method, depth)
        self.run = 2 * words
        self.room = depth // 4  # with more of them, they are the row and not its outliers
        self.factors = builder.scratch(DType.F32, self.runs)
        self.steps = builder.scratch(DType.F32, rows * self.runs, shared=True)
        self.counts = builder.scratch(DType.I64, rows, shared=True)
        self.places, self.outliers = (
            builder.scratch(dtype, rows * self.room, shared=True)
            for dtype in (DType.I32, DType.F32)
        )

    def write(self, row: Row) -> None:
        builder = self.builder
        for i in vectors(builder, self.depth, self.target.lanes):
            self._copy(row, i)
        count = builder.accumulator(builder.value(0))
        is_due = builder.accumulator(builder.constant(1, DType.BOOL))
        for turn in builder.loop(0, _SIFTINGS + 1):
            with builder.when(is_due.get()):
                largest, factor = self._measure(row.number)
                may_sift = (largest < math.inf) & (builder.value(turn) < _SIFTINGS)
                is_due.set(self._is_coarse(factor) & may_sift)
                with builder.when(is_due.get()):
                    self._sift(row.number, largest / _SIFTED_RANGE, count)
        builder.store(self.counts, row.number, count.get())
        for channel, offset in row.channels():
            factor = builder.load(self.factors, channel // self.run)
            whole = builder.load(self.copy, channel).fma(factor, _ROUNDER)
            row.put(0, offset, whole.bitcast(DType.I32).convert(DType.I16))

    def _measure(self, row: Index) -> tuple[Register, Register]:
        """Choose each run's factor. Return the largest magnitude, and the smallest factor."""
        builder = self.builder
        most, least = (builder.accumulator(builder.constant(x, DType.F32)) for x in (0, math.inf))
        for run in builder.loop(0, ceil_div(self.depth, self.run)):
            for start, count in pieces(builder, run, self.run, self.depth):
                largest, factor = self._scale(builder.advance(self.copy, start), count)
                builder.store(self.factors, run, factor)
                step = largest.fma(0, 1 / factor)  # NaN unless finite
                builder.store(self.steps, row * self.runs + run, step)
                most.set((largest > most.get()).select(largest, most.get()))
                least.set((factor < least.get()).select(factor, least.get()))
        return most.get(), least.get()

    def _scale(self, run: Pointer, count: int) -> tuple[Register, Register]:
        builder, largest = self.builder, self._largest(count, partial(self.builder.load, run))
        factor = largest_in_run(self.method) / largest

        def square(i: Index) -> Register:
            scaled = builder.load(run, i) * factor
            return scaled * scaled

        squares = reduce_row(builder, "add", DType.F32, count, self.target.lanes, square)
        excess = builder.op("sqrt", squares) * (1 / norm_limit(self.run))
        return largest, factor / (excess > 1).select(excess, 1)

    def _sift(self, row: Index, limit: Register, count: Accumulator) -> None:
        builder = self.builder
        for vector in vectors(builder, self.depth, self.target.lanes):
            is_large = abs(builder.load(self.copy, vector)) > limit
            with builder.when(maths.across_lanes("max", is_large)):
                for i in builder.loop(0, vector.lanes):
                    x = builder.load(self.copy, place := vector.split_lane()[0] + i)
                    with builder.when((abs(x) > limit) & (count.get() < self.room)):
                        entry = row * self.room + Index.variable(count.get(), 0, self.room)
                        builder.store(self.places, entry, builder.value(place).convert(DType.I32))
                        builder.store(self.outliers, entry, x)
                        builder.store(self.copy, place, builder.constant(0, DType.F32))
                        count.set(count.get() + 1)

    def step(self, row: Index, run: Index) -> Register:
        """What a 1 stands for."""
        return self.builder.load(self.steps, row * self.runs + run)

    def complete(self, row: Index, sums: Pointer, panel: Pointer, width: int) -> None:
        """Add the outliers to a row's sums."""
        builder, columns = self.builder, columns_of(width, self.target.lanes)
        totals = [builder.accumulator(builder.load(sums, i)) for i in columns]
        for entry in builder.loop(0, Index.variable(builder.load(self.counts, row), 0, self.room)):
            place, x = (
                builder.load(y, row * self.room + entry) for y in (self.places, self.outliers)
            )
            word = Index.variable(place.convert(DType.I64) >> 1, 0, self.depth // 2)
            for column, total in zip(columns, totals, strict=True):
                upper = builder.load(panel, word * width + column) << (~place & 1) * 16
                total.set((upper >> 16).convert(DType.F32).fma(x, total.get()))
        for column, total in zip(columns, totals, strict=True):
            builder.store(sums, column, total.get())


class PairSifter(Sifter):
    """Also finds the correction of each run."""

    def __init__(
        self, builder: Builder, target: CpuTarget, method: str, depth: int, rows: Length
    ) -> None:
        super().__init__(builder, target, method, depth, rows)
        self.method = method
        self.corrections = builder.scratch(DType.I32, rows * self.runs, shared=True)

    def conclude(self, row: Index, words: Pointer, pitch: Length) -> None:
        builder, step = self.builder, partial(dots.dot2, self.target)
        for run in builder.loop(0, self.runs):
            own = builder.advance(words, run * pitch)
            correction = row_correction(
                builder, self.method, own, self.run // 2, self.target.lanes, step
            )
            builder.store(self.corrections, row * self.runs + run, correction)

    def correction(self, row: Index, run: IndexLike) -> Register:
        return self.builder.load(self.corrections, row * self.runs + run)


def narrower(
    builder: Builder, target: CpuTarget, method: str, depth: int, rows: Length
) -> Narrower:
    if not is_scaled(method):
        return Narrower(builder, target, method)
    kind = PairSifter if is_paired(method) else Sifter if method in RUNS else Splitter
    return kind(builder, target, method, depth, rows)
