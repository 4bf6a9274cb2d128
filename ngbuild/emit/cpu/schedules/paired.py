"""A float32 product by pairs. A first phase scales each row to the size of the weights.

The scale is a power of two, which costs no digit. A tile goes the plain way if its panel or any of
its rows has NaN for a correction, and so infinities, NaN, zeros and one-hot rows do what they
always do.
"""

from __future__ import annotations

import math

from ngbuild.emit.body import Body
from ngbuild.emit.cpu.schedules.loops import in_parallel, vectors
from ngbuild.emit.cpu.schedules.pairs import LOWEST, PairedTile, row_correction
from ngbuild.emit.cpu.schedules.product import Problem, Product, Spot, Stage, Turn
from ngbuild.emit.cpu.schedules.reduction import reduce_row
from ngbuild.emit.cpu.schedules.tile import Tile, multiply_add
from ngbuild.emit.cpu.target import CpuTarget
from ngbuild.emit.loop import Index, Pointer, Register
from ngbuild.emit.loop.index import unflatten
from ngbuild.emit.maths.floats import FRACTION_BITS, bits_of, from_exponent
from ngbuild.ir import DType, Node
from ngbuild.ir.ops.paired import SIZES, turn_of

_SKEW = 16  # elements between rows, so that they fall in different cache sets


def matmul(body: Body, node: Node, target: CpuTarget) -> None:
    _Paired(body, node, target).write()


class _Paired(Product):
    def __init__(self, body: Body, node: Node, target: CpuTarget) -> None:
        self.body, (self.a, _, *corrections) = body, node.operands
        self.method, self.grain = node["method"], turn_of(node["method"])
        self.by_column, self.usual = (body.inputs[x] for x in corrections)
        rows, depth = math.prod(self.a.shape[:-1]), self.a.shape[-1]
        super().__init__(body, node, target, Problem(rows, depth, self._scaled_row, self._deliver))
        self.scaled, self.by_row, self.factors = (
            self.builder.scratch(DType.F32, rows * n, shared=True) for n in (depth + _SKEW, 1, 1)
        )

    def write(self) -> None:
        for row in in_parallel(self.builder, self.problem.rows, 50 + 8 * self.depth // self.lanes):
            self._scale(row)
        super().write()

    def _scaled_row(self, _matrix: Index, row: Index, _tap: Index) -> Pointer:
        return self.builder.advance(self.scaled, row * (self.depth + _SKEW))

    def _deliver(self, _matrix: Index, row: Index, column: Index, sums: Register) -> None:
        factor = self.builder.load(self.factors, row)
        self.body.finish((*unflatten(row, self.a.shape[:-1]), column), sums * factor)

    def _scale(self, row: Index) -> None:
        builder, depth, copy = self.builder, self.depth, self._scaled_row(Index(), row, Index())

        def square(i: Index) -> Register:
            x = self.body.read(self.a, (*unflatten(row, self.a.shape[:-1]), i))
            builder.store(copy, i, x)
            return builder.spread(x * x, i.lanes)

        def square_bits(i: Index) -> Register:
            x = builder.load(copy, i)
            return (x * x).bitcast(DType.I32)

        squares = reduce_row(builder, "add", DType.F32, depth, self.lanes, square)
        largest = reduce_row(builder, "max", DType.I32, depth, self.lanes, square_bits)
        size = builder.op("sqrt", squares * (1 / depth))
        ratio = builder.load(self.usual) * 2 / size  # twice, as it is then rounded down
        suits = (size > SIZES[0]) & (size < SIZES[1]) & ratio.eq(ratio)
        scale = suits.select(from_exponent(bits_of(ratio) >> FRACTION_BITS[DType.F32]), 1)
        for i in vectors(builder, depth, self.lanes):
            builder.store(copy, i, builder.load(copy, i) * scale)
        correction = row_correction(builder, self.method, copy, depth, self.lanes, multiply_add)
        is_one_hot = largest.bitcast(DType.F32).eq(squares)
        builder.store(self.by_row, row, (suits & ~is_one_hot).select(correction, math.nan))
        builder.store(self.factors, row, 1 / scale)

    def _multiply(self, spot: Spot, stage: Stage, turn: Turn | None = None) -> Tile:
        if spot.height < LOWEST:
            return super()._multiply(spot, stage, turn)
        builder, load, start = self.builder, self.builder.load, spot.panel * self.width
        tile = PairedTile(self.method, builder, self.dtype, spot.height, self.width, self.lanes)
        rows = [spot.row + i for i in range(spot.height)]
        total = sum((load(self.by_row, row) for row in rows), load(self.by_column, start))
        with builder.when(total.eq(total)):
            if stage.is_first:
                by_column = [load(self.by_column, start + column) for column in tile.columns]
                tile.correct([load(self.by_row, row) for row in rows], by_column)
            self._run_down(tile.multiply_by_pairs, spot, stage, turn)
        with builder.when(total.ne(total)):
            self._run_down(tile.multiply, spot, stage, turn)
        return tile
