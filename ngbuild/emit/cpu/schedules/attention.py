"""Attention, for one panel of queries at a time: the score matrix is never written whole.

Everything is computed transposed, with the queries along the lanes. Keys and values are then
only ever broadcast, so they need no packing, and the softmax needs no sums across lanes.
"""

from __future__ import annotations

import math

from ngbuild.emit import maths
from ngbuild.emit.body import Body, call_scalar
from ngbuild.emit.cpu.schedules.loops import ceil_div, in_parallel, share, vectors
from ngbuild.emit.cpu.schedules.tile import RowTiles, Tile, columns_of
from ngbuild.emit.cpu.target import CpuTarget
from ngbuild.emit.loop import Index, Pointer, Register
from ngbuild.emit.loop.index import Place, unflatten
from ngbuild.ir import DType, Node, Value

_ENOUGH_UNITS = 64
_PANELS_PER_COPY = 8  # each unit copies its head's keys and values, which this many must repay


def attention(body: Body, node: Node, target: CpuTarget) -> None:
    _Attention(body, node, target).write()


class _Attention:
    def __init__(self, body: Body, node: Node, target: CpuTarget) -> None:
        self.body, self.builder, self.node, self.target = body, body.builder, node, target
        self.query, self.key, self.value, *self.extras = node.operands
        self.queries, self.depth = self.query.shape[-2:]
        self.keys, self.features = self.value.shape[-2:]
        self.width = min(self.queries, target.registers // 8 * target.lanes)
        self.columns = columns_of(self.width, target.lanes)
        self.scores = self._scratch(self.keys * self.width)

    def _scratch(self, length: int) -> Pointer:
        return self.builder.scratch(DType.F32, length)

    def write(self) -> None:
        builder, batch = self.builder, self.query.shape[:-2]
        heads, panels = math.prod(batch), ceil_div(self.queries, self.width)
        parts = max(1, min(ceil_div(_ENOUGH_UNITS, heads), panels // _PANELS_PER_COPY))
        work = panels * len(self.columns) * self.keys * (self.depth + self.features + 20)
        for unit in in_parallel(builder, heads * parts, work // parts):
            head = unflatten(unit // parts, batch)
            keys, values = self._copy(self.key, head), self._copy(self.value, head)
            for panel in share(builder, unit % parts, parts, panels):
                start = self._start(panel)
                largest = self._score(head, start, keys)
                self._mix(head, start, panel, values, self._exponentiate(largest))

    def _start(self, panel: Index) -> Index:
        """The last panel moves back to end with the queries, and overlaps the one before."""
        return self.builder.minimum(panel * self.width, self.queries - self.width)

    def _copy(self, matrix: Value, head: Place) -> Pointer:
        builder, (rows, length) = self.builder, matrix.shape[-2:]
        copy = self._scratch(rows * length)
        for row in builder.loop(0, rows):
            for i in vectors(builder, length, self.target.lanes):
                builder.store(copy, row * length + i, self.body.read(matrix, (*head, row, i)))
        return copy

    def _tiles(self, rows: int) -> RowTiles:
        return RowTiles.fitting(rows, len(self.columns), self.target)

    def _score(self, head: Place, start: Index, keys: Pointer) -> list[Register]:
        """Fill `scores`, and return the largest for each query."""
        builder, width = self.builder, self.width
        panel = self._scratch(self.depth * width)
        for query in builder.loop(0, width):
            for i in vectors(builder, self.depth, self.target.lanes):
                builder.store(
                    panel, i * width + query, self.body.read(self.query, (*head, start + query, i))
                )
        for _, row, height in self._tiles(self.keys).each(builder):
            tile = Tile(builder, DType.F32, height, width, self.target.lanes)
            rows = [builder.advance(keys, (row + i) * self.depth) for i in range(height)]
            tile.multiply(rows, panel, self.depth)
            tile.store(self.scores, width, row * width)

        lowest = builder.constant(-math.inf, DType.F32)
        largest = [builder.accumulator(lowest, column.lanes) for column in self.columns]
        for key in builder.loop(0, self.keys):
            for column, so_far in zip(self.columns, largest, strict=True):
                extras = [self.body.read(x, (*head, start + column, key)) for x in self.extras]
                product = builder.load(self.scores, key * width + column)
                score = call_scalar(self.node["score"], product, *extras)
                builder.store(self.scores, key * width + column, score)
                # This may overlook a NaN, which then reaches the sum by itself.
                so_far.set((score > so_far.get()).select(score, so_far.get()))
        return [so_far.get() for so_far in largest]

    def _exponentiate(self, largest: list[Register]) -> list[Register]:
        """Turn `scores` into shares, and return the factors that normalise them."""
        builder = self.builder
        totals = [builder.accumulator(builder.constant(0, DType.F32), x.lanes) for x in largest]
        for key in builder.loop(0, self.keys):
            for column, top, total in zip(self.columns, largest, totals, strict=True):
                offset = key * self.width + column
                weight = maths.exp_nonpositive(builder.load(self.scores, offset) - top)
                builder.store(self.scores, offset, weight)
                total.set(total.get() + weight)
        return [1 / total.get() for total in totals]

    def _mix(
        self, head: Place, start: Index, panel: Index, values: Pointer, factors: list[Register]
    ) -> None:
        builder, width = self.builder, self.width
        mixed = self._scratch(self.features * width)
        for _, row, height in self._tiles(self.features).each(builder):
            tile = Tile(builder, DType.F32, height, width, self.target.lanes)
            rows = [builder.advance(values, row + i) for i in range(height)]
            tile.multiply(rows, self.scores, self.keys, stride=self.features)
            for i, sums in enumerate(tile.results()):
                for column, total, factor in zip(self.columns, sums, factors, strict=True):
                    result = total * factor
                    if self.node["zero_nan"]:
                        result = factor.eq(factor).select(result, 0)
                    builder.store(mixed, (row + i) * width + column, result)
        for query in builder.loop(panel * width - start, width):
            for j in vectors(builder, self.features, self.target.lanes):
                self.body.finish((*head, start + query, j), builder.load(mixed, j * width + query))
