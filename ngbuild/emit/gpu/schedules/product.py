"""Matrix products, and convolution as a product whose left operand is gathered on the way."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from ngbuild.emit.body import Body
from ngbuild.emit.gpu.builder import GpuBuilder
from ngbuild.emit.gpu.schedules import window
from ngbuild.emit.gpu.schedules.reduction import reduce_partials, reduce_to
from ngbuild.emit.gpu.schedules.tiles import (
    LEFT_PADDING,
    RIGHT_PADDING,
    Matrix,
    Panel,
    Stage,
    Tile,
    new_tile,
    trimmed,
)
from ngbuild.emit.gpu.schedules.tiling import Tiling, choose_tiling
from ngbuild.emit.loop import Index, Register
from ngbuild.emit.loop.index import Place, flatten, unflatten
from ngbuild.emit.schedules.loops import ceil_div
from ngbuild.ir import Node, TensorType

_FEW = 4  # with no more rows or columns than this, a tile would be mostly empty
_SMALLEST_GROUP = 32  # channels in times channels out, below which a group is no product

Reader = Callable[[Index, Index, Index], Register]  # by batch, row and column


@dataclass(frozen=True)
class _Product:
    result: TensorType  # [batch, rows, columns]
    depth: int
    left: Reader
    right: Reader
    finish: Callable[[Place, Register], None]
    run: int = 0  # of the left operand, as in `Matrix`
    spare_columns: int = 0  # zeros after the right operand's last column


def matmul(body: Body, node: Node, builder: GpuBuilder) -> None:
    """Also a `packed_matmul` of one panel, which is a matrix with its rows padded."""
    (a, b), shape = node.operands, node.result.shape
    count, depth, columns = math.prod(b.shape[:-2]), a.shape[-1], shape[-1]
    result = node.result.type.with_shape((count, math.prod(shape[:-1]) // count, columns))

    def left(which: Index, row: Index, k: Index) -> Register:
        return body.read(a, (*unflatten(which * result.shape[1] + row, shape[:-1]), k))

    def right(which: Index, k: Index, column: Index) -> Register:
        return body.read(b, (*unflatten(which, b.shape[:-2]), k, column))

    def finish(place: Place, sums: Register) -> None:
        row = flatten(place[:2], result.shape[:2])
        body.finish((*unflatten(row, shape[:-1]), place[2]), sums)

    product = _Product(result, depth, left, right, finish, 0, b.shape[-1] - columns)
    if min(result.shape[1:]) <= _FEW:
        _reduce(builder, product, run=depth if columns <= _FEW else 1)
    else:
        _multiply(builder, product)


def conv(body: Body, node: Node, builder: GpuBuilder) -> None:
    filters, groups, pixels = node.operands[1], node["groups"], node.result.shape[:-1]
    *taps, channels, columns = filters.shape
    columns //= groups
    if groups > 1 and (channels == 1 or channels * columns < _SMALLEST_GROUP):
        window.direct_conv(body, node, builder)
        return

    def left(group: Index, row: Index, k: Index) -> Register:
        *tap, channel = unflatten(k, filters.shape[:-1])
        pixel = unflatten(row, pixels)
        return window.conv_input(body, node, builder, pixel, tap, group * channels + channel)

    def right(group: Index, k: Index, column: Index) -> Register:
        return body.read(filters, (*unflatten(k, filters.shape[:-1]), group * columns + column))

    def finish(place: Place, sums: Register) -> None:
        group, row, column = place
        body.finish((*unflatten(row, pixels), group * columns + column), sums)

    result = node.result.type.with_shape((groups, math.prod(pixels), columns))
    _multiply(builder, _Product(result, math.prod(taps) * channels, left, right, finish, channels))


def _reduce(builder: GpuBuilder, product: _Product, run: int = 1) -> None:
    """Multiply without tiles. `run` is as in `reduce_to`."""

    def term(place: Place, k: Index) -> Register:
        which, row, column = place
        return product.left(which, row, k) * product.right(which, k, column)

    reduce_to(builder, product.result, "add", product.depth, run, term, product.finish)


def _multiply(builder: GpuBuilder, product: _Product) -> None:
    result, (batch, m, n) = product.result, product.result.shape
    tiling = choose_tiling(builder, result.dtype, batch, m, n, product.depth)
    if tiling is None:
        _reduce(builder, product)
        return
    splits = tiling.splits
    partials = builder.scratch(result.dtype, splits * result.size, True) if splits > 1 else None
    grid = (splits, batch, ceil_div(m, tiling.rows), ceil_div(n, tiling.columns))
    with builder.launch(math.prod(grid), tiling.threads) as block:
        split, which, y, x = builder.coordinates(block, grid)
        top, left = y * tiling.rows, x * tiling.columns
        tile = _sum_tile(builder, product, tiling, split, which, top, left)
        for row, column, total in tile.cells():
            for i, j, sums in trimmed(builder, top + row, left + column, total.get(), (m, n)):
                if partials:
                    position = flatten((split, which, i, j), (splits, batch, m, n))
                    builder.store(partials, position, sums)
                else:
                    product.finish((which, i, j), sums)
    if partials:
        reduce_partials(builder, result, "add", splits, partials, product.finish)


def _sum_tile(
    builder: GpuBuilder,
    product: _Product,
    tiling: Tiling,
    split: Index,
    which: Index,
    top: Index,
    left: Index,
) -> Tile:
    """Each turn fetches the next step's operands while it multiplies those of the last."""
    dtype, (_, m, n), depth = product.result.dtype, product.result.shape, tiling.depth
    tile = new_tile(builder, dtype, tiling.rows, tiling.columns)
    a = Matrix(m, product.depth, partial(product.left, which), product.run)
    b = Matrix(product.depth, n + product.spare_columns, partial(product.right, which))
    lefts, rights = Stage(tile, a, tiling.rows, depth), Stage(tile, b, depth, tiling.columns)
    size = tiling.left_size + tiling.right_size
    buffers = builder.scratch(dtype, 2 * size)

    def panels(step: Index) -> tuple[Panel, Panel]:
        start = builder.advance(buffers, builder.bounded(step % 2, 2) * size)
        second = builder.advance(start, tiling.left_size)
        return Panel(start, depth + LEFT_PADDING), Panel(second, tiling.columns + RIGHT_PADDING)

    steps = ceil_div(product.depth, depth * tiling.splits)
    for turn in builder.loop(0, steps + 1):
        with builder.if_inside((turn, steps)):
            k = (split * steps + builder.bounded(turn, steps)) * depth
            lefts.fetch(top, k)
            rights.fetch(k, left)
        with builder.if_inside((turn - 1, steps)):
            tile.multiply(*panels(turn + 1), depth)
        with builder.if_inside((turn, steps)):
            for stage, panel in zip((lefts, rights), panels(turn), strict=True):
                stage.put(panel)
            if builder.target.skips_barriers:
                builder.barrier()
        if not builder.target.skips_barriers:
            builder.barrier()
    return tile
