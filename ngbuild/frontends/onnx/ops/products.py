"""Matrix products and determinants."""

from ngbuild.frontends.onnx.converter import Call, converts, require
from ngbuild.ir import DType, Value, build
from ngbuild.ir.build import elementwise, select
from ngbuild.ir.graph import apply


@converts("MatMul")
def matmul(call: Call, a: Value, b: Value) -> Value:
    return build.matmul(a, b)


def _scaled(x: Value, factor: float) -> Value:
    if factor == 1:
        return x
    if x.dtype.is_float or factor.is_integer():
        return x * factor
    return build.convert(build.convert(x, DType.F64) * factor, x.dtype)


def scaled_product(a: Value, b: Value, alpha: float, flip_a: int, flip_b: int) -> Value:
    operands = (a, flip_a), (b, flip_b)
    a, b = (build.moveaxis(x, -1, -2) if flip and x.rank > 1 else x for x, flip in operands)
    return _scaled(build.matmul(a, b), alpha)


@converts("Gemm", widen=True)
def gemm(
    call: Call,
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    require(b.rank == 2, f"its second operand must be a matrix, not {b.type}")
    y = scaled_product(a, b, alpha, transA, transB)
    return y if c is None or beta == 0 else y + build.broadcast_to(_scaled(c, beta), y.shape)


@converts("Det", widen=True)
def determinant(call: Call, x: Value) -> Value:
    require(x.rank >= 2 and x.shape[-1] == x.shape[-2], f"{x.type} does not hold square matrices")
    batch, size = x.shape[:-2], x.shape[-1]
    rows = build.iota((size, 1))

    def eliminate(a: Value, product: Value, step: Value) -> list[Value]:
        """One column of Gaussian elimination, with partial pivoting."""
        candidates = select(rows >= step, apply("abs", build.gather(a, step, -1)), -1)
        best = apply("argreduce", candidates, axis=len(batch), combine="max")
        chosen = elementwise("eq", rows, build.reshape(best, (*batch, 1, 1)))
        pivot_row = build.reduce(select(chosen, a, 0), "add", [-2], keepdims=True)
        pivot = build.gather(pivot_row, step, -1)
        a = select(chosen, build.gather(a, step, -2), a)
        factors = build.gather(a, step, -1) / select(elementwise("eq", pivot, 0), 1, pivot)
        pivot = build.reshape(pivot, (*batch, 1))
        signed = select(elementwise("eq", best, step), pivot, -pivot)
        return [a - factors * pivot_row, product * signed]

    ones = build.full((*batch, 1), 1, x.dtype)
    return build.reshape(build.scan(eliminate, [x, ones], [rows])[1], batch)
