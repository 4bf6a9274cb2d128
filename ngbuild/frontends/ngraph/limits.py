"""The most that a file may ask for. All are checked before any tensor is allocated."""

import math

from ngbuild.ir import Shape
from ngbuild.ir.op import require

MAX_TEXT_BYTES = 2**28  # after decompression
MAX_RANK = 16
MAX_ELEMENTS = 2**31  # in any one tensor; it also bounds each integer attribute
MAX_NODES = 10**6  # in a function, counting those of the functions that it names at every use
MAX_DEPTH = 32  # of functions that name functions


def require_modest(shape: Shape) -> None:
    require(len(shape) <= MAX_RANK, f"rank {len(shape)} is beyond the limit of {MAX_RANK}")
    require(
        math.prod(filter(None, shape)) <= MAX_ELEMENTS,
        f"the shape {list(shape)} is beyond the limit of {MAX_ELEMENTS:,} elements",
    )
