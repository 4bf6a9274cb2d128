"""The loop IR, in which every kernel is written: explicit loops, vectors and accumulators."""

from ngbuild.emit.loop.builder import Builder
from ngbuild.emit.loop.index import Index, IndexLike
from ngbuild.emit.loop.ir import Accumulator, Fault, Kernel, Pointer, Register

__all__ = ["Accumulator", "Builder", "Fault", "Index", "IndexLike", "Kernel", "Pointer", "Register"]
