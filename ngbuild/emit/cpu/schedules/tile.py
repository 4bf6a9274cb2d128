"""The register tile at the heart of every product: a few rows times one panel of columns."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

from ngbuild.dims import Length, ceil_div, highest, is_open, lowest, maximum
from ngbuild.emit import maths
from ngbuild.emit.cpu.target import CpuTarget
from ngbuild.emit.loop import Builder, Index, IndexLike, Pointer, Register
from ngbuild.ir import DType

_UNROLL = 4
_MANY_SUMS = 14  # two steps of so many hide the loop, and more would only take longer to compile
_CHAINS = 8  # two FMA pipes, each four cycles deep, need this many independent sums
TALLEST = 8  # more rows would run out of registers for their addresses
_LINE = 64
CHEAP_EPILOGUE = 32  # statements; a longer one is written once, in a loop, and not per register

MultiplyAdd = Callable[[Register, Register, Register], Register]


def multiply_add(a: Register, b: Register, total: Register) -> Register:
    b = maths.elementwise("convert", b, dtype=total.dtype)  # weights may be stored as float16
    return a.fma(b, total) if a.dtype.is_float else a * b + total


@dataclass(frozen=True)
class RowTiles:
    """Rows cut into tiles of two neighbouring heights, so that none is left short and slow."""

    rows: int
    count: int

    @property
    def height(self) -> int:
        return ceil_div(self.rows, self.count)

    @property
    def tall(self) -> int:
        """How many of the first tiles have the full height."""
        return self.rows - self.count * (self.height - 1)

    def start(self, builder: Builder, tile: IndexLike) -> Index:
        return builder.minimum(tile, self.tall) + tile * (self.height - 1)

    def each(
        self, builder: Builder, first: IndexLike = 0, last: IndexLike | None = None
    ) -> Iterator[tuple[Index, Index, int]]:
        """Loop over a run of tiles, giving each one's number, first row and height."""
        last = self.count if last is None else last
        for tile in builder.loop(first, builder.minimum(last, self.tall)):
            yield tile, tile * self.height, self.height
        if self.tall < self.count:
            for tile in builder.loop(builder.maximum(first, self.tall), last):
                yield tile, tile * (self.height - 1) + self.tall, self.height - 1


@dataclass(frozen=True)
class OpenRowTiles:
    """The same cut, made at run time. There is code for each height that it may need."""

    rows: Index
    height: int  # the most

    @property
    def count(self) -> Length:
        return ceil_div(self.rows.high, self.height)

    def start(self, builder: Builder, tile: IndexLike) -> Index:
        short, tall = self._cut(builder)
        number = builder.value(tile)
        return Index.variable(
            number * short + (number < tall).select(number, tall), 0, self.rows.high
        )

    def each(
        self, builder: Builder, first: IndexLike = 0, last: IndexLike | None = None
    ) -> Iterator[tuple[Index, Index, int]]:
        """As `RowTiles.each`."""
        short, tall = self._cut(builder)
        for tile in builder.loop(first, self._needed() if last is None else last):
            row = self.start(builder, tile)
            own = (builder.value(tile) < tall).select(short + 1, short)
            for height in self._heights():
                with builder.when(own.eq(height)):
                    yield tile, builder.within(row, 0, self.rows.high - height), height

    def _needed(self) -> Index:
        return (self.rows + self.height - 1) // self.height

    def _cut(self, builder: Builder) -> tuple[Register, Register]:
        """The lower of the two heights, and how many of the first tiles have a row more."""
        rows, count = builder.value(self.rows), builder.value(builder.maximum(self._needed(), 1))
        short = (rows.bitcast(DType.U64) / count.bitcast(DType.U64)).bitcast(DType.I64)
        return short, rows - short * count

    def _heights(self) -> list[int]:
        """Past a square of the height, all numbers of rows take the two greatest."""
        fewest = max(1, lowest(self.rows.low))
        cases = range(fewest, min(fewest + self.height**2, highest(self.rows.high)) + 1)
        cuts = [RowTiles(rows, ceil_div(rows, self.height)) for rows in cases]
        return sorted({h for x in cuts for h in (x.height, x.rows // x.count)}, reverse=True)


def row_tiles(rows: IndexLike, vectors: int, target: CpuTarget) -> RowTiles | OpenRowTiles:
    """Registers hold the sums, one row of the panel, and the rows' factors."""
    factors = 1 if target.triple.startswith("x86") else 6  # LLVM loads them ahead on Arm
    tallest = min(TALLEST, (target.registers - vectors - factors) // vectors)
    rows = Index.of(rows)
    if rows.is_number:
        return RowTiles(rows.constant, ceil_div(rows.constant, tallest))
    return OpenRowTiles(rows, tallest)


@dataclass(frozen=True)
class Lookahead:
    """Weights that are needed next. `readers` tiles in turn each fetch their share of them."""

    start: Pointer
    reader: Index
    readers: Length
    only_if: Register | None = None


def prefetch_epilogue(builder: Builder, finish: Callable[[], object], elements: range) -> None:
    """Fetch what lies a range of elements past each vector that `finish` would load or store.

    A tile's rows are far apart, which the hardware's own prefetchers cannot follow.
    """
    for pointer, offset in dict.fromkeys(builder.accesses(finish)):
        if offset.lanes > 1 and offset.is_contiguous:
            for distance in elements[:: _LINE // pointer.dtype.itemsize]:
                builder.prefetch(pointer, offset + distance)


def columns_of(width: int, lanes: int) -> list[Index]:
    """The vectors that make up a row of a panel."""
    return [Index.lane(min(lanes, width - start)) + start for start in range(0, width, lanes)]


class Tile:
    def __init__(
        self,
        builder: Builder,
        dtype: DType,
        height: int,
        width: int,
        lanes: int,
        step: MultiplyAdd = multiply_add,
    ) -> None:
        self._multiply_add = step
        self.builder, self.width, self.columns = builder, width, columns_of(width, lanes)
        # A low tile keeps several sets of sums, and the steps of the product take turns on them.
        sums = height * len(self.columns)
        sets = min(_UNROLL, max(1, _CHAINS // sums))
        # LLVM would reassociate an integer sum's steps, until they no longer fit the registers.
        # The lowest tiles only stream their weights, which longer turns do faster.
        steps = 2 if sums >= _MANY_SUMS else max(_UNROLL, 2 * sets)
        self._unroll = steps if dtype.is_float else sets
        zeros = [builder.constant(0, dtype, column.lanes) for column in self.columns]
        self._sets = [
            [[builder.accumulator(zero) for zero in zeros] for _ in range(height)]
            for _ in range(sets)
        ]

    def multiply(
        self,
        rows: Sequence[Pointer],
        panel: Pointer,
        depth: IndexLike,
        *,
        stride: int = 1,
        ahead: Lookahead | None = None,
    ) -> None:
        """Add rows, whose elements lie `stride` apart, times a [depth, width] panel."""
        builder, depth = self.builder, Index.of(depth)
        is_short = depth.is_number and depth.constant < 2 * self._unroll
        turns = Index() if is_short else depth // self._unroll
        for turn in builder.loop(0, turns):
            if ahead:
                self._prefetch(ahead, turn, turns.high, self._unroll)
            for step in range(self._unroll):
                self._step(rows, panel, turn * self._unroll + step, stride, step)
        if depth.is_number:
            for k in range(turns.constant * self._unroll, depth.constant):
                self._step(rows, panel, Index(k), stride, k)
        else:
            for last in builder.loop(turns * self._unroll, depth):
                self._step(rows, panel, last, stride, 0)

    def _prefetch(self, ahead: Lookahead, turn: Index, turns: Length, steps: int) -> None:
        line, all_of_it = _LINE // ahead.start.dtype.itemsize, steps * self.width
        per_turn = ceil_div(all_of_it, maximum(1, ahead.readers))
        first, lines = (ahead.reader * turns + turn) * per_turn, ceil_div(per_turn, line)
        with self.builder.when(ahead.only_if) if ahead.only_if else nullcontext():
            self.builder.prefetch(ahead.start, first)  # many readers need no more, and no loop
            for i in self.builder.loop(1, lines) if is_open(lines) else range(1, lines):
                self.builder.prefetch(ahead.start, first + i * line)

    def _step(
        self, rows: Sequence[Pointer], panel: Pointer, k: Index, stride: int, turn: int
    ) -> None:
        load = self.builder.load
        factors = [load(panel, k * self.width + column) for column in self.columns]
        for row, sums in zip(rows, self._sets[turn % len(self._sets)], strict=True):
            element = self._element(row, k * stride)
            for factor, total in zip(factors, sums, strict=True):
                total.set(self._multiply_add(element(), factor, total.get()))

    def _element(self, row: Pointer, offset: Index) -> Callable[[], Register]:
        """Gives an element of a row, for each vector of the panel in turn."""
        loaded = self.builder.load(row, offset)
        return lambda: loaded

    def results(self) -> list[list[Register]]:
        """The sums, by row and then by vector."""
        return [
            [
                sum((total.get() for total in rest), first.get())
                for first, *rest in zip(*row, strict=True)
            ]
            for row in zip(*self._sets, strict=True)
        ]

    def add(self, buffer: Pointer) -> None:
        """Add sums that were stored with no gap between rows."""
        for row, sums in enumerate(self._sets[0]):
            for column, total in zip(self.columns, sums, strict=True):
                total.set(total.get() + self.builder.load(buffer, column + row * self.width))

    def store(self, buffer: Pointer, stride: int, start: IndexLike = 0) -> None:
        """Write the sums to memory, with `stride` elements from each row to the next."""
        for row, sums in enumerate(self.results()):
            for column, total in zip(self.columns, sums, strict=True):
                self.builder.store(buffer, column + row * stride + start, total)
