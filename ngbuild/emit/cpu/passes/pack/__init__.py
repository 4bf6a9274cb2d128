"""Choose an algorithm for each product, and lay out its second operand to suit.

The layout is written as ordinary ops. For a weight they end up in the weights program; for any
other operand they become a kernel.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from ngbuild.dims import ceil_div, is_open, typical
from ngbuild.emit.cpu.methods import (
    PAIRED_VECTORS,
    Features,
    paired_float_method,
    paired_width,
    repays_pairs,
)
from ngbuild.emit.cpu.passes.pack import shallow, skinny, tied, warm, winograd
from ngbuild.emit.cpu.passes.pack.narrow import Narrow, as_halves, as_product
from ngbuild.ir import DType, Module, Node, Value, build
from ngbuild.ir.graph import apply, apply_multi
from ngbuild.ir.ops.packed import to_panels
from ngbuild.ir.rewrite import Replacement, rewrite
from ngbuild.passes.analysis import Statics
from ngbuild.passes.lower import conv_forms
from ngbuild.passes.optimise.simplify import simplify

# With fewer channels than this, finding each tap's pixel costs about as much as multiplying it.
_FEW_CHANNELS = 16
_MUCH_WORK = 1 << 23  # multiplications; with fewer, pairs save less than it costs to compile them
_SHALLOW = 128  # with less depth, a large result waits for memory, and is better chained
_FEW_ROWS = 16  # with fewer, a product waits for its weights and not for its arithmetic


class Machine(Features, Protocol):
    @property
    def registers(self) -> int: ...
    @property
    def l2(self) -> int: ...


@dataclass(frozen=True)
class Pack:
    target: Machine
    precision: str = "fp32"
    winograd: bool = True  # for 3x3 convolutions and by pairs: faster, but see docs/numbers.md

    def __call__(self, module: Module) -> Module:
        statics = Statics()
        for_skinny = skinny.rules(statics)
        narrow = Narrow(self.target, self.precision, self._width_for)

        def rule(node: Node, uses: Mapping[Value, int]) -> Replacement:
            if node.results[0] in statics:
                return None
            if node.op.name in ("integer_matmul", "integer_conv"):
                return narrow.integers(node)
            if replacement := for_skinny(node, uses):
                return replacement
            if node.op.name not in ("matmul", "conv"):
                return narrow.attention(node) if node.op.name == "attention" else None
            if node.op.name == "conv" and (plainer := conv_forms.simpler(node)):
                return plainer
            is_static = node.operands[1] in statics
            if is_static and (product := self._strided_by_pairs(node)):
                return product
            # On vectors, bfloat16 saves half of the time, and Winograd's larger tile more.
            saves_more = self._winograd_tile(node, is_static) == 4 and not self.target.has(
                "amx_bf16"
            )
            if is_static and not saves_more and (narrowed := narrow.floats(node)):
                return narrowed
            return (self._matmul if node.op.name == "matmul" else self._conv)(node, is_static)

        module = module.map(lambda graph: rewrite(graph, shallow.channels_first))
        packed = module.map(lambda graph: simplify(tied.look_up_in_panels(rewrite(graph, rule))))
        return packed.map(lambda graph: warm.mark_warm_products(graph, self.target.l2))

    def _may_pair(self, weights: Value) -> bool:
        may = self.winograd and weights.dtype is DType.F32 and weights.rank == 2
        return may and repays_pairs(self.target, paired_float_method(self.target), *weights.shape)

    def _strided_by_pairs(self, node: Node) -> Value | None:
        """Pairs copy their rows anyway, so a 1x1 convolution's strides cost them nothing."""
        is_large = typical(node.result.type.size * node.operands[0].shape[-1]) >= _MUCH_WORK
        may = node.op.name == "conv" and self.target.spare_adders and is_large
        operands = as_product(node, node.operands[0]) if may else None
        return build.matmul(*operands) if operands and self._may_pair(operands[1]) else None

    def _matmul(self, node: Node, is_static: bool) -> Value:
        a, b = node.operands
        if not (is_static and self._may_pair(b)):
            return apply("packed_matmul", a, self._panels(b), columns=b.shape[-1])
        panels = self._panels(b, paired_width(self.target))  # in every variant, so that they share
        is_streamed = b.shape[0] < _SHALLOW and typical(node.result.type.nbytes) > self.target.l2
        if typical(math.prod(a.shape[:-1])) < _FEW_ROWS or is_streamed:
            return apply("packed_matmul", a, panels, columns=b.shape[-1])
        method = paired_float_method(self.target)
        operands = a, panels, *apply_multi("pair_corrections", panels, method=method)
        return apply("paired_matmul", *operands, method=method, columns=b.shape[-1])

    def _conv(self, node: Node, is_static: bool) -> Value | None:
        x, filters = node.operands
        *window, depth, columns = filters.shape
        groups, padding = node["groups"], node["padding"]
        if groups > 1 and groups * depth == columns and depth in self._small_groups(node):
            return None  # channels already lie side by side
        if tile := self._winograd_tile(node, is_static):
            return winograd.convolve(node, tile, self._width(filters), self._lanes(x))
        if is_open(*window, depth) or x.shape[-1] < _FEW_CHANNELS:
            x, padding = build.pad(x, [(0, 0), *padding, (0, 0)]), ((0, 0),) * len(window)
        by_group = build.reshape(filters, (math.prod(window) * depth, groups, columns // groups))
        return apply(
            "packed_conv",
            x,
            self._panels(build.moveaxis(by_group, 1, 0)),
            columns=columns // groups,
            window=tuple(window),
            strides=node["strides"],
            padding=padding,
            dilations=node["dilations"],
        )

    def _small_groups(self, conv: Node) -> list[int]:
        """Those of which a vector holds several. An open count could end in a part of one."""
        lanes = 1 if is_open(*conv.operands[1].shape) else self._lanes(conv.result)
        return [1, *(size for size in (2, 4, 8) if size < lanes)]

    def _lanes(self, x: Value) -> int:
        return self.target.vector_bytes // x.dtype.itemsize

    def _winograd_tile(self, node: Node, is_static: bool) -> int | None:
        may = self.winograd and is_static and node.op.name == "conv"
        return winograd.best_tile(node, self._lanes(node.result)) if may else None

    def _panels(self, matrix: Value, width: int | None = None) -> Value:
        reads_halves = self.target.has("f16c") or self.target.has("asimd")
        stored = as_halves(matrix) if reads_halves else matrix
        return to_panels(stored, width or self._width(matrix))

    def _width(self, matrix: Value) -> int:
        # On Zen 5, plain products of floats also do best with the taller tiles of pairs.
        is_taller = self.target.spare_adders and not self.target.half_width
        usual = PAIRED_VECTORS if is_taller else None
        return self._width_for(matrix.shape[-1], matrix.dtype.itemsize, usual)

    def _width_for(self, columns: int, itemsize: int = 4, usual: int | None = None) -> int:
        """The columns per panel. Rows have no say in it, so variants share their weights."""
        lanes = self.target.vector_bytes // itemsize
        needed = max(1, ceil_div(typical(columns), lanes))
        usual = usual or self.target.registers // 8  # leaves room for six rows of accumulators

        def cost(vectors: int) -> float:
            loads_dominate = 1.5 if vectors == 1 else 1 if vectors == usual else 1.05
            return -(-needed // vectors) * vectors * loads_dominate

        return lanes * min(range(1, max(usual, 3) + 1), key=cost)
