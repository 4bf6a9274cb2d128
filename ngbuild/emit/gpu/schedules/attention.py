"""Attention in one kernel: a block takes some queries of one head past all keys, piece by piece.

The softmax is kept running. When a piece raises a query's largest score, its sums are scaled down.
"""

from __future__ import annotations

import math
from functools import partial

from ngbuild.emit import maths
from ngbuild.emit.body import Body, call_scalar
from ngbuild.emit.gpu.builder import LANES, GpuBuilder
from ngbuild.emit.gpu.schedules.teams import Team
from ngbuild.emit.gpu.schedules.threads import lanes_in, usual_block
from ngbuild.emit.gpu.schedules.tiles import (
    LEFT_PADDING,
    RIGHT_PADDING,
    Matrix,
    Panel,
    Stage,
    Tile,
    new_tile,
    trimmed,
    uses_tensor_cores,
)
from ngbuild.emit.loop import Accumulator, Index, Register
from ngbuild.emit.schedules.loops import ceil_div
from ngbuild.ir import DType, Node, Value

F32 = DType.F32


def attention(body: Body, node: Node, builder: GpuBuilder) -> None:
    _Attention(body, node, builder).write()


class _Attention:
    def __init__(self, body: Body, node: Node, builder: GpuBuilder) -> None:
        self.body, self.node, self.builder = body, node, builder
        self.query, self.key, self.value, *self.extras = node.operands
        *self.heads, self.queries, self.depth = self.query.shape
        self.keys, self.features = self.value.shape[-2:]
        self.tile_depth = ceil_div(self.depth, 8) * 8
        self.tile_features = ceil_div(self.features, 32) * 32
        self.height, self.width = self._piece()

        queries, streamed, scores, factors = (
            builder.scratch(F32, size) for size in self._sizes(self.height, self.width)
        )
        self.query_panel = Panel(queries, self.tile_depth + LEFT_PADDING)
        self.key_panel = Panel(streamed, self.width + RIGHT_PADDING)
        self.value_panel = Panel(streamed, self.tile_features + RIGHT_PADDING)
        self.scores = Panel(scores, self.width + LEFT_PADDING)
        self.factors = factors

    def _sizes(self, height: int, width: int) -> list[int]:
        """Keys and values take turns in one buffer."""
        keys = self.tile_depth * (width + RIGHT_PADDING)
        values = width * (self.tile_features + RIGHT_PADDING)
        queries = height * (self.tile_depth + LEFT_PADDING)
        return [queries, max(keys, values), height * (width + LEFT_PADDING), height]

    def _piece(self) -> tuple[int, int]:
        """How many queries a block has, and how many keys it takes at a time."""
        target = self.builder.target
        fills = math.prod(self.heads) * (self.queries // 32) >= target.multiprocessors
        heights = [32, 16] if fills or uses_tensor_cores(self.builder, F32) else [16]
        widths = [64, 32] if self.keys > 32 else [32]
        pieces = ((height, width) for height in heights for width in widths)
        # Without shuffles, teams find their largest score and their total through memory too.
        room = target.block_memory // 4 - 2 * usual_block(self.builder) * (target.warp == 1)
        return next(piece for piece in pieces if sum(self._sizes(*piece)) <= room)

    def write(self) -> None:
        builder = self.builder
        grid = (*self.heads, ceil_div(self.queries, self.height))
        with builder.launch(math.prod(grid), usual_block(builder)) as block:
            *head, piece = builder.coordinates(block, grid)
            self.head, self.top = tuple(head), piece * self.height
            # For the softmax, each query has a team.
            self.team = Team(builder, builder.threads // self.height)
            self.row = builder.thread // self.team.size
            mixed = new_tile(builder, F32, self.height, self.tile_features)
            self._finish(mixed, self._stream(mixed))

    def _matrix(self, x: Value, transposed: bool = False) -> Matrix:
        def read(*place: Index) -> Register:
            return self.body.read(x, (*self.head, *(place[::-1] if transposed else place)))

        rows, columns = x.shape[-2:]
        return Matrix(columns, rows, read) if transposed else Matrix(rows, columns, read)

    def _stream(self, mixed: Tile) -> Register:
        """Sum the values by their weights, and return the total weight of this team's query."""
        builder = self.builder
        queries = Stage(mixed, self._matrix(self.query), self.height, self.tile_depth)
        keys = Stage(mixed, self._matrix(self.key, transposed=True), self.tile_depth, self.width)
        values = Stage(mixed, self._matrix(self.value), self.width, self.tile_features)
        queries.fetch(self.top, 0)
        queries.put(self.query_panel)
        largest = builder.accumulator(builder.constant(-math.inf, F32))
        total = builder.accumulator(builder.constant(0, F32))
        for piece in builder.loop(0, ceil_div(self.keys, self.width)):
            keys.fetch(0, piece * self.width)
            keys.put(self.key_panel)
            values.fetch(piece * self.width, 0)
            builder.barrier()
            products = new_tile(builder, F32, self.height, self.width)
            products.multiply(self.query_panel, self.key_panel, self.tile_depth)
            for row, column, sums in products.cells():
                self.scores.store(builder, row, column + Index.lane(LANES), sums.get())
            builder.barrier()
            values.put(self.value_panel)
            self._weigh(piece * self.width, largest, total, mixed)
            builder.barrier()
            for row, _, sums in mixed.cells():
                sums.set(sums.get() * builder.load(self.factors, row))
            mixed.multiply(self.scores, self.value_panel, self.width)
            builder.barrier()
        return self.team.combine("add", total.get())

    def _weigh(self, first: Index, largest: Accumulator, total: Accumulator, mixed: Tile) -> None:
        """Turn a piece's products into weights, and leave the factor for the sums so far."""
        builder, team, lanes = self.builder, self.team, lanes_in(self.keys)
        columns = [
            (team.member + i) * lanes + Index.lane(lanes)
            for i in range(0, self.width // lanes, team.size)
        ]
        query = builder.minimum(self.top + self.row, self.queries - 1)

        def score(column: Index) -> Register:
            extras = [self.body.read(x, (*self.head, query, first + column)) for x in self.extras]
            product = self.scores.load(builder, self.row, column)
            return builder.spread(call_scalar(self.node["score"], product, *extras), lanes)

        lowest = builder.constant(-math.inf, F32, lanes)
        scores = [
            builder.masked(builder.inside((first + i, self.keys)), lowest, partial(score, i))
            for i in columns
        ]
        before = highest = largest.get()
        for x in scores:
            highest = maths.elementwise("max", highest, maths.across_lanes("max", x))
        largest.set(highest := team.combine("max", highest))
        origin = highest.eq(-math.inf).select(0, highest)  # all that came so far is masked
        factor = maths.exp_nonpositive(before - origin)
        weight = total.get() * factor
        for column, x in zip(columns, scores, strict=True):
            weights = mixed.rounded(maths.exp_nonpositive(x - origin))
            self.scores.store(builder, self.row, column, weights)
            weight += maths.across_lanes("add", weights)
        total.set(weight)
        self._share(factor)

    def _share(self, factor: Register) -> None:
        with self.builder.if_inside((self.team.member, 1)):
            self.builder.store(self.factors, self.row, factor)

    def _finish(self, mixed: Tile, total: Register) -> None:
        builder = self.builder
        self._share(1 / total)
        builder.barrier()
        for row, column, sums in mixed.cells():
            factor = builder.load(self.factors, row)
            results = sums.get() * factor
            if self.node["zero_nan"]:
                results = (factor < math.inf).select(results, 0)
            limits = self.queries, self.features
            for i, j, part in trimmed(builder, self.top + row, column, results, limits):
                self.body.finish((*self.head, i, j), part)
