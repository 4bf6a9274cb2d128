"""Matrix products, and direct convolutions as products whose rows are found tap by tap."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ngbuild.emit.body import Body
from ngbuild.emit.cpu.schedules.loops import ceil_div, in_parallel, lanes_of, nest, pieces
from ngbuild.emit.cpu.schedules.tile import Lookahead, RowTiles, Tile, columns_of
from ngbuild.emit.cpu.schedules.window import inside
from ngbuild.emit.cpu.target import CpuTarget
from ngbuild.emit.loop import Index, IndexLike, Pointer, Register
from ngbuild.emit.loop.index import Place, flatten, unflatten
from ngbuild.ir import Node

_CHEAP_EPILOGUE = 32  # statements; a longer one is written once, in a loop, and not per register


@dataclass(frozen=True)
class _Problem:
    """For each matrix of panels, `rows` rows that consist of `taps` runs of `run` elements."""

    rows: int
    taps: Sequence[int]
    run: int
    find_run: Callable[[Index, Index, Place], Pointer]  # by matrix, row and tap
    place: Callable[[Index, Index, Index], Place]  # in the result, by matrix, row and column
    row_bytes: int  # what one more row adds to the working set


def matmul(body: Body, node: Node, target: CpuTarget) -> None:
    (a, panels), (pointer, _), shape = node.operands, body.pointers(node), node.result.shape
    rows, depth = math.prod(a.shape[:-1]) // math.prod(panels.shape[:-3]), a.shape[-1]

    def find_run(matrix: Index, row: Index, _: Place) -> Pointer:
        return body.builder.advance(pointer, (matrix * rows + row) * depth)

    def place(matrix: Index, row: Index, column: Index) -> Place:
        return (*unflatten(matrix * rows + row, shape[:-1]), column)

    problem = _Problem(rows, (), depth, find_run, place, depth * a.dtype.itemsize)
    _Product(body, node, target, problem).write()


def conv(body: Body, node: Node, target: CpuTarget) -> None:
    builder, (x, panels), (pointer, _) = body.builder, node.operands, body.pointers(node)
    groups, pixels = panels.shape[0], node.result.shape[:-1]
    taps, depth = list(node["window"]), x.shape[-1] // groups
    run = depth
    if groups == 1 and node["padding"][-1] == (0, 0) and node["dilations"][-1] == 1:
        run, taps[-1] = depth * taps[-1], 1  # the taps along the last axis lie side by side
    zeros = builder.zeros(x.dtype, run) if any(map(any, node["padding"])) else pointer

    def find_run(group: Index, row: Index, tap: Place) -> Pointer:
        image, *pixel = unflatten(row, pixels)
        axes = zip(pixel, tap, node["strides"], node["dilations"], node["padding"], strict=True)
        seen = [i * stride + t * dilation - low for i, t, stride, dilation, (low, _) in axes]
        found = builder.advance(pointer, flatten([image, *seen, group * depth], x.shape))
        is_real = inside(builder, seen, x.shape[1:-1], list(map(any, node["padding"])))
        return builder.choose(is_real, found, zeros) if is_real else found

    def place(group: Index, row: Index, column: Index) -> Place:
        return (*unflatten(row, pixels), group * node["columns"] + column)

    fresh = min(math.prod(node["window"]), 2 * math.prod(node["strides"]))  # windows overlap
    problem = _Problem(
        math.prod(pixels), taps, run, find_run, place, fresh * depth * x.dtype.itemsize
    )
    _Product(body, node, target, problem).write()


class _Product:
    """A unit of work is a block of rows, which stays in the cache, times one panel."""

    def __init__(self, body: Body, node: Node, target: CpuTarget, problem: _Problem) -> None:
        self.body, self.builder, self.problem, self.target = body, body.builder, problem, target
        self.weights, self.panels = body.pointers(node)[1], node.operands[1].type
        self.dtype, self.columns = self.panels.dtype, node["columns"]
        self.depth, self.width = self.panels.shape[-2:]
        self.lanes = lanes_of(self.dtype, target)
        self.tiles = RowTiles.fitting(problem.rows, ceil_div(self.width, self.lanes), target)
        self.spill = self.builder.scratch(self.dtype, self.tiles.height * self.width)

    def write(self) -> None:
        builder, tiles, target = self.builder, self.tiles, self.target
        matrices, panels = math.prod(self.panels.shape[:-3]), self.panels.shape[-3]
        tile_bytes = tiles.height * self.problem.row_bytes
        weights_stay = self.panels.nbytes // matrices <= target.l2 // 2
        if weights_stay:  # then it is cheap to go over them again, for few enough rows to fit L1
            tile_bytes += tiles.height * self.columns * self.dtype.itemsize
        room = target.l1 // 2 if weights_stay else target.l2 // 2
        blocks = ceil_div(tiles.count, max(2, room // tile_bytes))
        cost = (self.depth + 8) * self.problem.rows * self.width // self.lanes // blocks

        for unit in in_parallel(builder, matrices * blocks * panels, cost):
            matrix, block, panel = unflatten(unit, (matrices, blocks, panels))
            first, last = block * tiles.count // blocks, (block + 1) * tiles.count // blocks
            weights = builder.advance(
                self.weights, (matrix * panels + panel) * self.depth * self.width
            )
            for number, row, height in tiles.each(builder, first, last):
                tile = Tile(builder, self.dtype, height, self.width, self.lanes)
                for tap in nest(builder, self.problem.taps):
                    runs = [self.problem.find_run(matrix, row + i, tap) for i in range(height)]
                    done = flatten(tap, self.problem.taps) * self.problem.run * self.width
                    following = builder.advance(weights, done + self.depth * self.width)
                    ahead = Lookahead(following, number - first, tiles.count // blocks)
                    tile.multiply(
                        runs, builder.advance(weights, done), self.problem.run, ahead=ahead
                    )
                self._finish(tile, matrix, row, panel)

    def _finish(self, tile: Tile, matrix: Index, row: Index, panel: Index) -> None:
        builder, sums = self.builder, tile.results()

        def finish(i: IndexLike, column: Index, total: Register) -> None:
            self.body.finish(self.problem.place(matrix, row + i, column), total)

        column = panel * self.width + tile.columns[0]
        is_cheap = builder.cost(lambda: finish(0, column, sums[0][0])) <= _CHEAP_EPILOGUE
        for start, count in pieces(builder, panel, self.width, self.columns):
            if is_cheap and count == self.width:
                for i, totals in enumerate(sums):
                    for column, total in zip(tile.columns, totals, strict=True):
                        finish(i, start + column, total)
                continue
            tile.store(self.spill, self.width)
            for line in builder.loop(0, len(sums)):
                for column in columns_of(count, self.lanes):
                    finish(
                        line, start + column, builder.load(self.spill, line * self.width + column)
                    )
