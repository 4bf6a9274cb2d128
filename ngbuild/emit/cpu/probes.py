"""Kernels that do nothing but one kind of arithmetic, or read memory, to find a CPU's limits.

Each takes one buffer of words, and has one task.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from ngbuild.emit.cpu import matrix_unit
from ngbuild.emit.cpu.methods import BLOCK, PAIRED_VECTORS, SIDE, element_of, group_of, uses_tiles
from ngbuild.emit.cpu.schedules.narrow.units import multiply_words
from ngbuild.emit.cpu.schedules.pairs import PairedTile
from ngbuild.emit.cpu.schedules.tile import multiply_add, row_tiles
from ngbuild.emit.cpu.target import CpuTarget
from ngbuild.emit.loop import Builder, Index, Kernel, Pointer
from ngbuild.ir import DType
from ngbuild.ir.ops.narrow import STORAGE
from ngbuild.ir.ops.paired import FLOAT_METHODS, is_paired

FLOAT32 = "float32"
OPERAND_BYTES = 1 << 15  # that arithmetic takes; its results go in the second half
_DEPTH, _REPEATS = 48, 7_000
_LINE, _AHEAD = 16, 1024  # words


class Probe(NamedTuple):
    kernel: Kernel
    amount: float  # of operations or of bytes, in one call


def arithmetic(target: CpuTarget, method: str) -> Probe:
    """The inner loop of a product by `method`, with its operands in the L1 cache.

    A method such as int8x3 takes so many products of bytes for one of floats, always on vectors.
    """
    if method in (FLOAT32, *FLOAT_METHODS):
        return _probe(partial(_on_vectors, target, method), 2)
    method, _, terms = method.partition("x")
    on = _on_tiles if uses_tiles(target, method) and not terms else _on_vectors
    products = 3 if STORAGE[method][1] == 2 else int(terms or 1)
    return _probe(partial(on, target, method), 2 * group_of(target, method) / products)


def reading(size: int) -> Probe:
    """One pass over `size` bytes."""

    def write(builder: Builder, words: Pointer) -> int:
        lanes, lines = Index.lane(_LINE), size // 4 // _LINE
        seen = builder.accumulator(builder.constant(0, DType.I32, _LINE))
        for line in builder.loop(0, lines):
            builder.prefetch(words, line * _LINE + _AHEAD)
            seen.set(seen.get() | builder.load(words, line * _LINE + lanes))
        builder.store(words, lanes, seen.get())
        return lines * _LINE

    return _probe(write, 4)


def _probe(write: Callable[[Builder, Pointer], int], each: float) -> Probe:
    builder = Builder()
    words = builder.argument(DType.I32)
    with builder.phase(1):
        return Probe(builder.kernel, write(builder, words) * each)


def _on_vectors(target: CpuTarget, method: str, builder: Builder, words: Pointer) -> int:
    is_narrow, by_pairs = method in STORAGE, is_paired(method)
    vectors = PAIRED_VECTORS if by_pairs else target.registers // 8
    height, width = (
        row_tiles(builder.anywhere(BLOCK), vectors, target).height,
        vectors * target.lanes,
    )
    sums = DType.I32 if "int" in method else DType.F32
    step = (
        partial(multiply_words, target, element_of(target, method)) if is_narrow else multiply_add
    )
    operands = words if is_narrow else builder.view(words, sums)
    tile = PairedTile(method, builder, sums, height, width, target.lanes, step)
    for _ in builder.loop(0, _REPEATS):
        rows = [builder.advance(operands, row * _DEPTH) for row in range(height)]
        (tile.multiply_by_pairs if by_pairs else tile.multiply)(rows, operands, _DEPTH)
    tile.store(builder.view(words, sums), width, OPERAND_BYTES // 8)
    return _REPEATS * _DEPTH * height * width


def _on_tiles(target: CpuTarget, method: str, builder: Builder, words: Pointer) -> int:
    product = matrix_unit.PRODUCTS[element_of(target, method)]
    unit = matrix_unit.MatrixUnit.of(builder, target, product)
    with unit.configured():
        unit.clear()
        for _ in builder.loop(0, 4 * _REPEATS):
            unit.load_columns(words)
            for half in (0, 1):
                unit.load_rows(half, words, SIDE)
                unit.multiply(half)
    return 4 * _REPEATS * BLOCK * BLOCK * SIDE
