"""Choose how a product is cut into blocks, from a rough count of cycles."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ngbuild.emit.gpu.builder import GpuBuilder
from ngbuild.emit.gpu.schedules.tiles import LEFT_PADDING, RIGHT_PADDING, uses_tensor_cores
from ngbuild.emit.schedules.loops import ceil_div
from ngbuild.ir import DType

# Orders of magnitude for recent GPUs, in cycles and in bytes per cycle and multiprocessor.
_LOAD_LATENCY = 600
_LAUNCH = 4000
_CACHE_BANDWIDTH = 32
_BLOCK_MEMORY_BANDWIDTH = 256  # counting what is broadcast to several threads

_MOST_SUM_BYTES = 256  # in one thread; with more, registers would spill
_SPLITS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64, 128, 256)


@dataclass(frozen=True)
class Tiling:
    rows: int
    columns: int
    depth: int  # of one step
    threads: int
    splits: int = 1  # blocks that share the depth of one tile, whose sums a second launch adds

    @property
    def left_size(self) -> int:
        return self.rows * (self.depth + LEFT_PADDING)

    @property
    def right_size(self) -> int:
        return self.depth * (self.columns + RIGHT_PADDING)


_SHAPES = (
    Tiling(128, 128, 16, 256),
    Tiling(128, 64, 16, 128),
    Tiling(128, 32, 16, 128),
    Tiling(64, 64, 32, 128),
    Tiling(64, 64, 16, 128),
    Tiling(64, 32, 32, 128),
    Tiling(32, 64, 32, 128),
    Tiling(32, 32, 32, 128),
    Tiling(32, 32, 16, 128),
    Tiling(16, 32, 16, 64),
)


def choose_tiling(
    builder: GpuBuilder, dtype: DType, batch: int, m: int, n: int, k: int
) -> Tiling | None:
    """None if the target's blocks are too small for any."""
    target, size = builder.target, dtype.itemsize
    on_tensor_cores = uses_tensor_cores(builder, dtype)

    def fits(tiling: Tiling) -> bool:
        return (
            tiling.threads <= target.block_threads
            and tiling.rows * tiling.columns * size <= _MOST_SUM_BYTES * tiling.threads
            and 2 * (tiling.left_size + tiling.right_size) * size <= target.block_memory
        )

    def cycles(tiling: Tiling) -> float:
        rows, columns, depth = tiling.rows, tiling.columns, tiling.depth
        sums = rows * columns / tiling.threads
        if on_tensor_cores:
            arithmetic = rows * columns * depth / target.tensor_multiply_adds
            operands = 0.7 * sums**0.5  # that a thread reads for each unit of depth
        else:
            arithmetic = rows * columns * depth / target.multiply_adds
            operands = 2 * sums**0.5
        step = max(
            arithmetic + operands * tiling.threads * depth * size / _BLOCK_MEMORY_BANDWIDTH,
            (rows + columns) * depth * size / _CACHE_BANDWIDTH,
        )
        blocks = batch * ceil_div(m, rows) * ceil_div(n, columns) * tiling.splits
        waves = ceil_div(blocks, target.multiprocessors)
        resident = (384 if sums > 32 else 640) // tiling.threads  # registers limit this
        turn = max(waves * step, ceil_div(waves, resident) * _LOAD_LATENCY)
        total = (ceil_div(k, depth * tiling.splits) + 1) * turn
        if tiling.splits > 1:
            traffic = 2 * tiling.splits * batch * m * n * size
            total += _LAUNCH + traffic / (_CACHE_BANDWIDTH * target.multiprocessors)
        return total

    shapes = filter(fits, _SHAPES)
    tilings = (replace(shape, splits=count) for shape in shapes for count in _SPLITS)
    return min(tilings, key=cycles, default=None)
