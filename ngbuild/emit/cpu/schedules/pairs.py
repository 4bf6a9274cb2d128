"""The register tile for products by pairs, which `ir.ops.paired` explains.

Its elements are floats, or words of two 16-bit integers, whose sums must fit 16 bits too.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from ngbuild.emit import maths
from ngbuild.emit.cpu.schedules.loops import vectors
from ngbuild.emit.cpu.schedules.tile import Lookahead, MultiplyAdd, Tile, multiply_add
from ngbuild.emit.loop import Builder, Index, Pointer, Register
from ngbuild.ir import DType
from ngbuild.ir.ops.paired import THIRDS_FLOAT32, period_of, turn_of

LOWEST = 6  # rows; a lower tile mostly waits for its weights, and is not worth the code


class PairedTile(Tile):
    def __init__(
        self,
        method: str,
        builder: Builder,
        dtype: DType,
        height: int,
        width: int,
        lanes: int,
        step: MultiplyAdd = multiply_add,
    ) -> None:
        super().__init__(builder, dtype, height, width, lanes, step)
        self._method = method

    def correct(self, by_row: Sequence[Register], by_column: Sequence[Register]) -> None:
        """Let the sums start from the corrections."""
        for x, sums in zip(by_row, self._sets[0], strict=True):
            for y, total in zip(by_column, sums, strict=True):
                total.set(x + y)

    def multiply_by_pairs(
        self, rows: Sequence[Pointer], panel: Pointer, depth: int, *, ahead: Lookahead | None = None
    ) -> None:
        period, length = period_of(self._method), turn_of(self._method)
        turns = depth // length
        for turn in self.builder.loop(0, turns):
            if ahead:
                self._prefetch(ahead, turn, turns, length)
            for first in (0, period):
                self._pair(rows, panel, turn * length + first, is_second=first != 0)
                for k in range(first + 2, first + period):
                    self._step(rows, panel, turn * length + k, 1, 0)
        for rest in self.builder.loop(turns * length, depth):
            self._step(rows, panel, rest, 1, 0)

    def _element(self, row: Pointer, offset: Index) -> Callable[[], Register]:
        """At half width, a broadcast takes a unit's turn, unless it is an instruction's operand.

        A tile that goes the plain way is as fast with either.
        """
        if self._method == THIRDS_FLOAT32:
            return partial(self.builder.load_apart, row, offset)
        return super()._element(row, offset)

    def _pair(self, rows: Sequence[Pointer], panel: Pointer, k: Index, is_second: bool) -> None:
        load = self.builder.load
        factors = [[load(panel, (k + i) * self.width + x) for i in (0, 1)] for x in self.columns]
        for row, sums in zip(rows, self._sets[0], strict=True):
            first, second = self._element(row, k), self._element(row, k + 1)
            for (w0, w1), total in zip(factors, sums, strict=True):
                x0, x1 = first(), second()
                if x0.dtype.is_float:
                    total.set(_add_float_pair((x0, x1), (w0, w1), total.get(), is_second))
                else:
                    a, b = _add_halves(x0, w1), _add_halves(x1, w0)
                    total.set(self._multiply_add(a, b, total.get()))


def _add_float_pair(
    elements: Sequence[Register], weights: Sequence[Register], total: Register, is_second: bool
) -> Register:
    """Elements stand on the right, as only that operand of a subtraction can come from memory."""
    x0, x1 = elements
    w0, w1 = (maths.elementwise("convert", w, dtype=total.dtype) for w in weights)
    a, b = (w1 - x0, w0 - x1) if is_second else (w1 + x0, w0 + x1)
    total = a.fma(-b if is_second else b, total)
    # LLVM would leave the sum in a factor's register, and then spill to put it back.
    total.builder.hold(total, a, b)
    return total


def _add_halves(word: Register, words: Register) -> Register:
    spread = word.builder.spread(word, words.lanes)
    return (spread.regroup(DType.I16) + words.regroup(DType.I16)).regroup(DType.I32)


def row_correction(
    builder: Builder, method: str, row: Pointer, depth: int, lanes: int, step: MultiplyAdd
) -> Register:
    period, turn = period_of(method), turn_of(method)
    total = builder.accumulator(builder.constant(0, row.dtype, lanes))
    for i in vectors(builder, depth // turn * turn, period * lanes):
        sources = builder.load(row, i), builder.constant(0, row.dtype, i.lanes)
        first, second = (
            builder.shuffle([min(period * lane + side, i.lanes) for lane in range(lanes)], *sources)
            for side in (0, 1)
        )
        total.set(step(first, second, total.get()))
    even, odd = (builder.shuffle(range(first, lanes, 2), total.get()) for first in (0, 1))
    return maths.across_lanes("add", odd - even if row.dtype.is_float else -(odd + even))
