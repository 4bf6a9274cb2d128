"""Winograd convolution: transform tiles of input, multiply point by point, and transform back.

Each transform is applied along one axis and then the other, through scratch that stays in L1.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence
from functools import partial

from ngbuild.dims import Length, ceil_div, lowest, maximum, minimum, typical
from ngbuild.emit.body import Body
from ngbuild.emit.cpu.schedules.loops import in_parallel, pieces, share, vectors
from ngbuild.emit.cpu.schedules.tile import Lookahead, Tile, prefetch_epilogue, row_tiles
from ngbuild.emit.cpu.schedules.window import inside
from ngbuild.emit.cpu.target import CpuTarget
from ngbuild.emit.loop import Index, IndexLike, Pointer, Register
from ngbuild.emit.loop.index import flatten, unflatten
from ngbuild.ir import Array, DType, Node
from ngbuild.ir.ops.winograd import TRANSFORMS, Transform

_ENOUGH_BLOCKS = 8  # with fewer, threads must share the tiles and divide the filters instead
_SKEW = 16  # elements between tiles, so that the rows of a product fall in different cache sets


def conv(body: Body, node: Node, target: CpuTarget) -> None:
    transform, halved = TRANSFORMS[node["tile"]], node.attrs.get("halved", 0)
    _Winograd(body, node, target, transform).write(times=1 - halved)
    if halved != 0:
        _Winograd(body, node, target, transform.halved()).write(times=halved)


def _combination(coefficients: Sequence[float], terms: Sequence[Register]) -> Register:
    pairs = [(float(c), x) for c, x in zip(coefficients, terms, strict=True) if c]
    (first, total), *rest = sorted(pairs, key=lambda pair: pair[0] != 1)
    total = total if first == 1 else total * first
    for c, x in rest:
        total = total + x if c == 1 else total - x if c == -1 else x.fma(c, total)
    return total


# Points come in pairs of opposite sign, whose rows and columns share their even and odd parts.
# Only a tile of one has no pair.


def _transform_inputs(matrix: Array, d: Sequence[Register]) -> list[Register]:
    if len(d) % 2:
        return [_combination(row, d) for row in matrix]
    results = [_combination(matrix[0], d)]
    for row in matrix[1:-1:2]:
        even, odd = _combination(row[::2], d[::2]), _combination(row[1::2], d[1::2])
        results += [even + odd, even - odd]
    return [*results, _combination(matrix[-1], d)]


def _transform_outputs(matrix: Array, m: Sequence[Register]) -> list[Register]:
    if len(m) % 2:
        return [_combination(row, m) for row in matrix]
    pairs = list(zip(m[1:-1:2], m[2:-1:2], strict=True))
    sums, differences = [a + b for a, b in pairs], [a - b for a, b in pairs]
    return [
        _combination(
            [row[0], *row[1:-1:2], row[-1]], [m[0], *(differences if i % 2 else sums), m[-1]]
        )
        for i, row in enumerate(matrix)
    ]


class _Winograd:
    def __init__(self, body: Body, node: Node, target: CpuTarget, transform: Transform) -> None:
        self.body, self.builder, self.node, self.target = body, body.builder, node, target
        self.x, self.filters = body.pointers(node)
        self.panels, _, self.depth, self.width = node.operands[1].shape
        self.transform, self.tile, self.side = transform, transform.tile, transform.tile + 2
        self.points = self.side**2
        batch, height, width, _ = node.result.shape
        self.grid = (batch, ceil_div(height, self.tile), ceil_div(width, self.tile))
        self.stride = self.points * self.depth + _SKEW  # from one transformed tile to the next
        self.zeros = self.builder.zeros(DType.F32, self.depth)
        self.is_large = typical(node.result.type.nbytes) > target.l2 // 4  # and so not found in L2

        # The tiles of the image are the rows of the products.
        self.rows = row_tiles(math.prod(self.grid), self.width // target.lanes, target)
        fitting = target.l2 * 3 // 4 // (self.rows.height * self.stride * 4)
        # Filters that come from memory are worth fetching for more tiles, even if those miss L2.
        streamed = node.operands[1].type.nbytes > 8 * target.l2
        self.blocks = ceil_div(self.rows.count, max(8 if streamed else 2, fitting))
        if typical(self.rows.count) >= 2 * _ENOUGH_BLOCKS and not streamed:
            self.blocks = maximum(minimum(_ENOUGH_BLOCKS, self.rows.count // 2), self.blocks)
        self.tallest = ceil_div(self.rows.count, self.blocks) * self.rows.height
        self.products = self.builder.scratch(DType.F32, self.tallest * self.points * self.width)

    def write(self, times: Length) -> None:
        """`times` is 1 at the sizes that this tile serves, and otherwise 0."""
        builder, rows, lanes = self.builder, self.rows, self.target.lanes
        cost = self.tallest * self.points * self.depth * self.width // lanes
        if typical(self.blocks) >= _ENOUGH_BLOCKS:
            inputs = builder.scratch(DType.F32, self.tallest * self.stride)
            for block in in_parallel(builder, times * self.blocks, cost * self.panels):
                start, stop = (rows.start(builder, tile) for tile in self._row_tiles(block))
                for tile in builder.loop(start, stop):
                    self._prepare(tile, builder.advance(inputs, (tile - start) * self.stride))
                for panel in builder.loop(0, self.panels):
                    self._convolve(block, panel, builder.advance(inputs, start * -self.stride))
            return
        tiles = times * math.prod(self.grid)
        inputs = builder.scratch(DType.F32, tiles * self.stride, shared=True)
        for tile in in_parallel(builder, tiles, 8 * self.stride // lanes):
            self._prepare(tile, builder.advance(inputs, tile * self.stride))
        for unit in in_parallel(builder, times * self.blocks * self.panels, cost):
            self._convolve(unit // self.panels, unit % self.panels, inputs)

    def _row_tiles(self, block: Index) -> tuple[Index, Index]:
        return share(self.builder, block, self.blocks, self.rows.count)

    def _prepare(self, tile: Index, transformed: Pointer) -> None:
        """Transform one tile of the input into [side, side, depth]."""
        builder, side, depth, shape = (
            self.builder,
            self.side,
            self.depth,
            self.node.operands[0].shape,
        )
        image, down, across = unflatten(tile, self.grid)
        (top, _), (left, _) = self.node["padding"]

        def pixel(row: Index, column: int) -> Pointer:
            seen = [down * self.tile + row - top, across * self.tile + column - left]
            is_real = inside(builder, seen, shape[1:3], [True, True])
            assert is_real is not None
            found = builder.advance(self.x, flatten([image, *seen, 0], shape))
            return builder.choose(is_real, found, self.zeros)

        def point(row: IndexLike, column: IndexLike) -> Pointer:
            return builder.advance(transformed, flatten([row, column, 0], [side, side, depth]))

        def line(sources: list[Pointer], targets: list[Pointer]) -> None:
            for channel in vectors(builder, depth, self.target.lanes):
                elements = [builder.load(source, channel) for source in sources]
                results = _transform_inputs(self.transform.inputs, elements)
                for target, result in zip(targets, results, strict=True):
                    builder.store(target, channel, result)

        for i in builder.loop(0, side):
            line([pixel(i, j) for j in range(side)], [point(i, j) for j in range(side)])
        for j in builder.loop(0, side):
            line(*[[point(i, j) for i in range(side)]] * 2)

    def _convolve(self, block: Index, panel: Index, inputs: Pointer) -> None:
        """Compute one panel of output channels for one block of tiles."""
        builder, rows, size = self.builder, self.rows, self.depth * self.width
        first, last = self._row_tiles(block)
        start, stop = rows.start(builder, first), rows.start(builder, last)
        stride = self.points * self.width
        for point in builder.loop(0, self.points):
            own, next_one = (self._plane(panel * self.points + point + i) for i in (0, 1))
            filters = builder.advance(self.filters, own * size)
            for number, row, height in rows.each(builder, first, last):
                offsets = [(row + i) * self.stride + point * self.depth for i in range(height)]
                following = builder.advance(filters, (next_one - own) * size)
                ahead = Lookahead(following, number - first, rows.count // self.blocks)
                for which in builder.loop(row, row + height) if self.is_large else ():
                    self._prefetch_pixel(which, point, panel)
                tile = Tile(builder, DType.F32, height, self.width, self.target.lanes)
                tile.multiply(
                    [builder.advance(inputs, o) for o in offsets], filters, self.depth, ahead=ahead
                )
                tile.store(self.products, stride, (row - start) * stride + point * self.width)
        for column, count in pieces(builder, panel, self.width, self.node["columns"]):
            for which in builder.loop(start, stop):
                products = builder.advance(self.products, (which - start) * stride)
                for lane in vectors(builder, count, self.target.lanes):
                    self._finish(which, products, lane, column + lane)

    def _prefetch_pixel(self, tile: Index, point: Index, panel: Index) -> None:
        """Each of the first points fetches what one of a tile's outputs will load and store."""
        builder, (image, down, across) = self.builder, unflatten(tile, self.grid)
        with builder.when(builder.value(point) < self.tile**2):
            pixel = down * self.tile + point // self.tile, across * self.tile + point % self.tile
            place = image, *pixel, panel * self.width + Index.lane(self.target.lanes)
            finish = partial(self.body.finish, place, builder.constant(0, DType.F32))
            prefetch_epilogue(builder, finish, range(self.width))

    def _plane(self, point: Index) -> Index:
        """Where the filters of a point are. A halved tile skips to the last of each axis."""
        stored: int = self.node["tile"] + 2
        panel, row, column = point // self.points, point // self.side % self.side, point % self.side
        row, column = (i + i // (self.side - 1) * (stored - self.side) for i in (row, column))
        return (panel * stored + row) * stored + column

    def _finish(self, tile: Index, products: Pointer, lane: Index, channel: Index) -> None:
        builder, side, (_, height, width, _) = self.builder, self.side, self.node.result.shape
        image, down, across = unflatten(tile, self.grid)

        def point(row: IndexLike, column: IndexLike) -> Index:
            return flatten([row, column, lane], [side, side, self.width])

        def transformed(points: list[Index]) -> list[Register]:
            elements = [builder.load(products, offset) for offset in points]
            return _transform_outputs(self.transform.outputs, elements)

        def may_overhang(column: int) -> bool:
            rest = width % self.tile
            return rest != 0 and max(1, lowest(rest)) <= column

        for j in builder.loop(0, side):
            for i, result in enumerate(transformed([point(i, j) for i in range(side)])):
                builder.store(products, point(i, j), result)
        for row in builder.loop(0, builder.minimum(self.tile, height - down * self.tile)):
            for k, result in enumerate(transformed([point(row, k) for k in range(side)])):
                column = across * self.tile + k
                is_real = inside(builder, [column], [width], [may_overhang(k)])
                with builder.when(is_real) if is_real else contextlib.nullcontext():
                    self.body.finish((image, down * self.tile + row, column, channel), result)
