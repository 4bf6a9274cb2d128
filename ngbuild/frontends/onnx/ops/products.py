"""Matrix products."""

from ngbuild.frontends.onnx.converter import Call, converts, require
from ngbuild.ir import DType, Value, build


@converts("MatMul")
def matmul(call: Call, a: Value, b: Value) -> Value:
    return build.matmul(a, b)


def _scaled(x: Value, factor: float) -> Value:
    if factor == 1:
        return x
    if x.dtype.is_float or factor.is_integer():
        return x * factor
    return build.convert(build.convert(x, DType.F64) * factor, x.dtype)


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
    require(a.rank == b.rank == 2, f"it multiplies matrices, not {a.type} and {b.type}")
    a, b = (build.transpose(x, (1, 0)) if flip else x for x, flip in ((a, transA), (b, transB)))
    y = _scaled(build.matmul(a, b), alpha)
    return y if c is None or beta == 0 else y + build.broadcast_to(_scaled(c, beta), y.shape)
