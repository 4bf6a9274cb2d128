"""Choose the instructions for products that need not be float32, and lay out their weights."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from ngbuild.dims import is_open
from ngbuild.emit.cpu.methods import (
    BLOCK,
    Features,
    chunks_of,
    element_of,
    float_method,
    group_of,
    paired_width,
    repays_pairs,
    uses_tiles,
)
from ngbuild.ir import DType, Node, Value, build
from ngbuild.ir.graph import apply, apply_multi
from ngbuild.ir.interpreter import decomposition
from ngbuild.ir.ops.movement import is_padded
from ngbuild.ir.ops.narrow import is_scaled
from ngbuild.ir.ops.packed import to_panels
from ngbuild.ir.ops.paired import is_paired
from ngbuild.ir.rewrite import Replacement
from ngbuild.passes.analysis import before_conversion

_FEWEST = 32  # terms or columns of floats; a smaller product does not repay narrowing its rows
_SCALED_DEPTHS, _SCALED_COLUMNS = range(64, 65_537), 64  # the sums of deeper bytes could overflow
_PAIRED = {"fast": "paired_int16", "bf16": "paired_long_int16"}
_DEEP = 256  # terms, from which pairs of integers outrun bfloat16


@dataclass(frozen=True)
class Narrow:
    target: Features
    precision: str
    width: Callable[[int], int]  # of a panel for vectors of 32-bit sums, by the number of columns

    def floats(self, node: Node) -> Value | None:
        """A matmul or conv with weights, if the precision allows a quicker method."""
        x, weights = node.operands
        is_conv, terms, columns = node.op.name == "conv", *_extent(node)
        method = float_method(self.target, self.precision, may_scale=not is_conv)
        if not method or x.dtype is not DType.F32 or min(terms, columns) < _FEWEST:
            return None
        if is_conv:
            return self._conv(node, method, x, build.scalar(0, x.dtype))
        fits = terms in _SCALED_DEPTHS and columns >= _SCALED_COLUMNS and weights.rank == 2
        is_quickest = method != "bfloat16" or terms >= _DEEP
        paired = _PAIRED[self.precision]
        if fits and is_quickest and repays_pairs(self.target, paired, terms, columns):
            method = paired
        return self._matmul(method, x, weights) if fits or not is_scaled(method) else None

    def attention(self, node: Node) -> Value | None:
        method = float_method(self.target, self.precision, may_scale=False)
        query, _, value = node.operands[:3]
        if not method or min(query.shape[-1], value.shape[-1]) < _FEWEST // 2:
            return None
        if query.shape[-1] % 2 and not uses_tiles(self.target, method):  # it would split a word
            return None
        return apply("narrow_attention", *node.operands, method=method, **node.attrs)

    def integers(self, node: Node) -> Replacement:
        x, weights, *fill = node.operands
        if is_open(*weights.shape) or weights.type.is_empty or x.type.is_empty:
            return decomposition(node).inline(*node.operands)
        is_signed = element_of(self.target, "int8") is DType.I8
        if is_signed:
            x, *fill = (apply("bitcast", y ^ 128, dtype=DType.I8) for y in (x, *fill))
        sums = self._conv(node, "int8", x, *fill) if fill else self._matmul("int8", x, weights)
        if not is_signed:
            return sums
        depth = range(weights.rank - 1) if fill else [weights.rank - 2]
        return sums + build.reduce(build.convert(weights, DType.I32), "add", depth, not fill) * 128

    def _matmul(self, method: str, a: Value, b: Value) -> Value:
        depth, columns = b.shape[-2:]
        panels, *others = self._panels(method, build.reshape(b, (-1, 1, depth, columns)))
        if not others:
            return apply("narrow_matmul", a, panels, method=method, columns=columns)
        by_row, by_column, *corrections = others
        operands = a * build.slice_axis(by_row, 0, 0, depth), panels, *corrections
        return apply("narrow_matmul", *operands, method=method, columns=columns) * by_column

    def _conv(self, node: Node, method: str, x: Value, fill: Value) -> Value:
        filters, groups = node.operands[1], node["groups"]
        *window, depth, columns = filters.shape
        if operands := as_product(node, x):
            return self._matmul(method, *operands)
        by_group = build.reshape(filters, (-1, depth, groups, columns // groups))
        (panels,) = self._panels(method, build.moveaxis(by_group, 2, 0))
        geometry = {key: node[key] for key in ("strides", "padding", "dilations")}
        shapes = {"columns": columns // groups, "window": tuple(window)}
        return apply("narrow_conv", x, panels, fill, method=method, **shapes, **geometry)

    def _panels(self, method: str, weights: Value) -> tuple[Value, ...]:
        """From [matrix, tap, channel, column]. Any other results of `narrow_panels` follow."""
        count, _, channels, columns = weights.shape
        group, on_tiles = group_of(self.target, method), uses_tiles(self.target, method)
        width = BLOCK if on_tiles else self.width(columns)
        width = paired_width(self.target) if is_paired(method) else width
        spare = math.prod(chunks_of(self.target, method, channels)) * group - channels
        padded = build.pad(as_halves(weights), [(0, 0), (0, 0), (0, spare), (0, 0)])
        matrices = build.reshape(padded, (count, -1, columns))
        if method != "int8":
            return apply_multi("narrow_panels", matrices, method=method, width=width)
        panels = to_panels(matrices, width)
        by_word = build.reshape(panels, (*panels.shape[:2], 1, -1, group, width))
        return (build.moveaxis(by_word, -1, -2),)


def as_product(conv: Node, x: Value) -> tuple[Value, Value] | None:
    """The pixels of x that a 1x1 convolution sees, whatever its strides, and its matrix."""
    filters = conv.operands[1]
    *window, depth, columns = filters.shape
    if not math.prod(window) == conv["groups"] == 1 or any(map(is_padded, conv["padding"])):
        return None
    shape = (*conv.result.shape[:-1], depth)
    seen = build.box(x, [0] * x.rank, shape, (1, *conv["strides"], 1))
    return seen, build.reshape(filters, (depth, columns))


def as_halves(weights: Value) -> Value:
    """In float16, if that is what they were widened from."""
    return before_conversion(weights, DType.F16) if weights.dtype is DType.F32 else weights


def _extent(node: Node) -> tuple[int, int]:
    """The terms of each sum, and the columns that share them."""
    shape = node.operands[1].shape
    if node.op.name == "conv":
        return math.prod(shape[:-1]), shape[-1] // node["groups"]
    return shape[-2], shape[-1]
