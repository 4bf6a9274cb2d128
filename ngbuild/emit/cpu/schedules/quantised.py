"""The 16-bit matrix product. One phase quantises the rows, as `ir.ops.quantised` defines."""

from ngbuild.emit import maths
from ngbuild.emit.body import Body
from ngbuild.emit.cpu.schedules.loops import in_parallel, vectors
from ngbuild.emit.cpu.schedules.product import Problem, Product
from ngbuild.emit.cpu.schedules.reduction import reduce_row
from ngbuild.emit.cpu.target import CpuTarget
from ngbuild.emit.loop import Builder, Index, Pointer, Register
from ngbuild.emit.loop.index import unflatten
from ngbuild.ir import DType, Node
from ngbuild.ir.ops.quantised import LARGEST, TINY, norm_limit

_ROUNDER = 1.5 * 2**23  # adding it leaves a small number, rounded, in the low bits of the float
_SKEW = 16  # words between rows, so that they fall in different cache sets


def matmul(body: Body, node: Node, target: CpuTarget) -> None:
    builder, a, pointer = body.builder, node.operands[0], body.pointers(node)[0]
    depth = a.shape[-1]
    rows, stride = a.type.size // depth, depth // 2 + _SKEW
    words = builder.scratch(DType.I32, rows * stride, shared=True)
    factors = builder.scratch(DType.F32, rows, shared=True)
    for row in in_parallel(builder, rows, 50 + 10 * depth // target.lanes):
        source, packed = builder.advance(pointer, row * depth), builder.advance(words, row * stride)
        builder.store(factors, row, _quantise(builder, source, packed, depth, target.lanes))

    def find_run(matrix: Index, row: Index, tap: Index) -> Pointer:
        return builder.advance(words, row * stride)

    def step(a: Register, b: Register, total: Register) -> Register:
        return total + builder.op("dot2", a, b)

    def finish(matrix: Index, row: Index, column: Index, sums: Register) -> None:
        place = (*unflatten(row, a.shape[:-1]), column)
        body.finish(place, sums.convert(DType.F32) * builder.load(factors, row))

    Product(body, node, target, Problem(rows, depth // 2, find_run, finish, step=step)).write()


def _quantise(builder: Builder, row: Pointer, words: Pointer, depth: int, lanes: int) -> Register:
    """Fill `words`, and return the factor that scales them back."""

    def square(i: Index) -> Register:
        unit = builder.load(row, i) * reciprocal
        return unit * unit

    def rounded(i: Index) -> Register:
        return (builder.load(row, i) * reciprocal).fma(factor, _ROUNDER).bitcast(DType.I32)

    def magnitude(i: Index) -> Register:
        # Compared as integers, which takes one instruction and still ranks NaN highest.
        return builder.load(row, i).bitcast(DType.I32) & 0x7FFFFFFF

    largest = reduce_row(builder, "max", DType.I32, depth, lanes, magnitude).bitcast(DType.F32)
    largest = maths.elementwise("max", largest, builder.constant(TINY, DType.F32))
    reciprocal = 1 / largest
    norm = builder.op("sqrt", reduce_row(builder, "add", DType.F32, depth, lanes, square))
    factor = maths.elementwise(
        "min", norm_limit(depth) / norm, builder.constant(LARGEST, DType.F32)
    )
    for i in vectors(builder, depth // 2, lanes):
        builder.store(words, i, rounded(i) & 0xFFFF | rounded(i + depth // 2) << 16)
    return largest / factor
