"""Attention, one panel of queries against one chunk of keys at a time, with a running softmax.

Everything is computed transposed, with the queries along the lanes. Keys and values are then
only ever broadcast, so they need no packing, and the softmax needs no sums across lanes.
"""

from __future__ import annotations

import contextlib
import math

import numpy as np

from ngbuild.emit import maths
from ngbuild.emit.body import Body, call_scalar
from ngbuild.emit.cpu.schedules.loops import in_parallel, pieces, vectors
from ngbuild.emit.cpu.schedules.tile import RowTiles, Tile, columns_of
from ngbuild.emit.cpu.target import CpuTarget
from ngbuild.emit.loop import Accumulator, Index, Pointer, Register
from ngbuild.emit.loop.index import Place, unflatten
from ngbuild.emit.schedules.loops import ceil_div
from ngbuild.ir import DType, Graph, Node, Value

_LONGEST_CHUNK = 96  # keys; their values and scores then share L1
_UNDERFLOW = 104  # the exponential of a number further below zero is zero
_MONOTONIC = ("add", "sub", "mul", "neg", "max", "min", "select", "tanh", "sigmoid", "exp")


def attention(body: Body, node: Node, target: CpuTarget) -> None:
    _Attention(body, node, target).write()


def _is_monotonic(score: Graph) -> bool:
    """Whether the score only rises, or only falls, with the product."""
    value = score.parameters[0]
    while len(score.users[value]) == 1 and (user := score.users[value][0]):
        divided = user.op.name == "div" and user.operands[0] is value
        if user.op.name not in _MONOTONIC and not divided:
            return False
        value = user.result
    return score.users[value] == [None]


class _Attention:
    def __init__(self, body: Body, node: Node, target: CpuTarget) -> None:
        self.body, self.builder, self.node, self.target = body, body.builder, node, target
        self.query, self.key, self.value, *self.extras = node.operands
        *self.batch, self.queries, self.depth = self.query.shape
        self.keys, self.features = self.value.shape[-2:]
        self.width = min(self.queries, target.registers // 8 * target.lanes)
        self.columns = columns_of(self.width, target.lanes)
        self.chunks = ceil_div(self.keys, _LONGEST_CHUNK)
        self.chunk = ceil_div(self.keys, self.chunks)
        self.may_skip = bool(self.extras) and self.chunks > 1 and _is_monotonic(node["score"])

        scratch, heads = self.builder.scratch, math.prod(self.batch)
        self.all_keys = scratch(DType.F32, self.key.type.size, shared=True)
        self.all_values = scratch(DType.F32, self.value.type.size, shared=True)
        self.key_bounds = scratch(DType.F32, heads * self.chunks, shared=True)
        self.panel, self.scores, self.mixed = (
            scratch(DType.F32, rows * self.width)
            for rows in (self.depth, self.chunk, self.features)
        )

    def write(self) -> None:
        builder, heads, size = self.builder, math.prod(self.batch), self.depth + self.features
        for unit in in_parallel(
            builder, heads * self.chunks, 4 * self.chunk * size // self.target.lanes
        ):
            self._gather_chunk(unit)
        panels = ceil_div(self.queries, self.width)
        for unit in in_parallel(builder, heads * panels, len(self.columns) * self.keys * size):
            self._attend(unit // panels, unit % panels)

    def _gather_chunk(self, unit: Index) -> None:
        """Compute some keys and values of a head, and lay them side by side."""
        builder, head, first = self.builder, unit // self.chunks, unit % self.chunks * self.chunk
        key_bound, value_bound = self._bound(), self._bound()
        for row in builder.loop(first, builder.minimum(first + self.chunk, self.keys)):
            key = builder.advance(self.all_keys, (head * self.keys + row) * self.depth)
            value = builder.advance(self.all_values, (head * self.keys + row) * self.features)
            self._copy_row(self.key, (*unflatten(head, self.batch), row), key, 1, key_bound)
            self._copy_row(self.value, (*unflatten(head, self.batch), row), value, 1, value_bound)
        if self.may_skip:  # but not a value that is infinite or NaN, which even a share of 0 shows
            builder.store(
                self.key_bounds, unit, self._largest(value_bound).fma(0, self._largest(key_bound))
            )

    def _bound(self) -> Accumulator:
        """Keeps magnitudes as integers, among which NaN ranks highest."""
        return self.builder.accumulator(self.builder.constant(0, DType.I32), self.target.lanes)

    def _largest(self, bound: Accumulator) -> Register:
        return maths.across_lanes("max", bound.get()).bitcast(DType.F32)

    def _copy_row(
        self, matrix: Value, row: Place, copy: Pointer, stride: int, bound: Accumulator
    ) -> None:
        builder = self.builder
        for i in vectors(builder, matrix.shape[-1], self.target.lanes):
            elements = self.body.read(matrix, (*row, i))
            builder.store(copy, i * stride, elements)
            if self.may_skip:
                filled = builder.shuffle([j % elements.lanes for j in range(bound.lanes)], elements)
                bound.set(
                    maths.elementwise("max", bound.get(), filled.bitcast(DType.I32) & 0x7FFFFFFF)
                )

    def _attend(self, head: Index, panel: Index) -> None:
        builder, width, place = self.builder, self.width, unflatten(head, self.batch)
        # The last panel moves back to end with the queries, and overlaps the one before.
        start, query_bound = builder.minimum(panel * width, self.queries - width), self._bound()
        for query in builder.loop(0, width):
            copy = builder.advance(self.panel, query)
            self._copy_row(self.query, (*place, start + query), copy, width, query_bound)
        for i in vectors(builder, self.features * width, self.target.lanes):
            builder.store(self.mixed, i, builder.constant(0, DType.F32))

        # A finite start keeps a row that begins with masked keys from subtracting infinities.
        largest, totals = self._per_query(float(np.finfo(np.float32).min)), self._per_query(0)
        for chunk in builder.loop(0, self.chunks):
            guard: contextlib.AbstractContextManager[None] = contextlib.nullcontext()
            if self.may_skip:
                key_bound = builder.load(self.key_bounds, head * self.chunks + chunk)
                bound = key_bound * self._largest(query_bound) * (2 * self.depth)
                guard = builder.when(self._counts((*place, start), chunk, bound, largest))
            with guard:
                for first, count in pieces(builder, chunk, self.chunk, self.keys):
                    self._multiply_keys(head * self.keys + first, count)
                    fading = self._exponentiate((*place, start), first, count, largest, totals)
                    self._mix_values(head * self.keys + first, count, fading)
        self._finish((*place, start), panel * width - start, [total.get() for total in totals])

    def _per_query(self, initial: float) -> list[Accumulator]:
        number = self.builder.constant(initial, DType.F32)
        return [self.builder.accumulator(number, column.lanes) for column in self.columns]

    def _score(self, product: Register, panel: Place, column: Index, key: Index) -> Register:
        extras = [self.body.read(x, (*panel[:-1], panel[-1] + column, key)) for x in self.extras]
        return call_scalar(self.node["score"], product, *extras)

    def _counts(
        self, panel: Place, chunk: Index, bound: Register, largest: list[Accumulator]
    ) -> Register:
        """Whether any key of a chunk can get a share, given that no product exceeds `bound`.

        Where a causal or padding mask says no, skipping the chunk changes no bit of the result.
        """
        builder, first = self.builder, chunk * self.chunk
        counts = builder.accumulator(~(bound < math.inf))
        for key in builder.loop(first, builder.minimum(first + self.chunk, self.keys)):
            with builder.when(~counts.get()):
                for column, top in zip(self.columns, largest, strict=True):
                    low, high = (
                        self._score(x, panel, column, key) - top.get() for x in (-bound, bound)
                    )
                    vanishes = (low < -_UNDERFLOW) & (high < -_UNDERFLOW)
                    counts.set(counts.get() | maths.across_lanes("max", ~vanishes))
        return counts.get()

    def _tiles(self, rows: int) -> RowTiles:
        return RowTiles.fitting(rows, len(self.columns), self.target)

    def _multiply_keys(self, first: Index, count: int) -> None:
        builder = self.builder
        for _, row, height in self._tiles(count).each(builder):
            tile = Tile(builder, DType.F32, height, self.width, self.target.lanes)
            rows = [
                builder.advance(self.all_keys, (first + row + i) * self.depth)
                for i in range(height)
            ]
            tile.multiply(rows, self.panel, self.depth)
            tile.store(self.scores, self.width, row * self.width)

    def _exponentiate(
        self,
        panel: Place,
        first: Index,
        count: int,
        largest: list[Accumulator],
        totals: list[Accumulator],
    ) -> list[Register]:
        """Turn products into shares. Return the factors by which the earlier shares fade."""
        builder, before = self.builder, [top.get() for top in largest]
        for key in builder.loop(0, count):
            for column, top in zip(self.columns, largest, strict=True):
                offset = key * self.width + column
                score = self._score(builder.load(self.scores, offset), panel, column, first + key)
                builder.store(self.scores, offset, score)
                # This may overlook a NaN, which then reaches the total by itself.
                top.set((score > top.get()).select(score, top.get()))
        fading = [
            maths.exp_nonpositive(old - top.get()) for old, top in zip(before, largest, strict=True)
        ]
        for total, factor in zip(totals, fading, strict=True):
            total.set(total.get() * factor)
        for key in builder.loop(0, count):
            for column, top, total in zip(self.columns, largest, totals, strict=True):
                offset = key * self.width + column
                share = maths.exp_nonpositive(builder.load(self.scores, offset) - top.get())
                builder.store(self.scores, offset, share)
                total.set(total.get() + share)
        return fading

    def _mix_values(self, first: Index, count: int, fading: list[Register]) -> None:
        builder = self.builder
        for _, row, height in self._tiles(self.features).each(builder):
            tile = Tile(builder, DType.F32, height, self.width, self.target.lanes)
            rows = [
                builder.advance(self.all_values, first * self.features + row + i)
                for i in range(height)
            ]
            tile.multiply(rows, self.scores, count, stride=self.features)
            for i, sums in enumerate(tile.results()):
                for column, total, factor in zip(self.columns, sums, fading, strict=True):
                    offset = (row + i) * self.width + column
                    builder.store(
                        self.mixed, offset, builder.load(self.mixed, offset).fma(factor, total)
                    )

    def _finish(self, panel: Place, overlap: Index, totals: list[Register]) -> None:
        builder, factors = self.builder, [1 / total for total in totals]
        for feature in builder.loop(0, self.features):
            for column, total, factor in zip(self.columns, totals, factors, strict=True):
                offset = feature * self.width + column
                result = builder.load(self.mixed, offset) * factor
                builder.store(
                    self.mixed,
                    offset,
                    (total > 0).select(result, 0) if self.node["zero_nan"] else result,
                )
        for query in builder.loop(overlap, self.width):
            for j in vectors(builder, self.features, self.target.lanes):
                elements = builder.load(self.mixed, j * self.width + query)
                self.body.finish((*panel[:-1], panel[-1] + query, j), elements)
