"""Functions that work element by element, and broadcast."""

from collections.abc import Callable
from functools import partial

from ngbuild.api.tensor import Operand, Tensor, as_value, graph_of, lifted
from ngbuild.frontends.arrays import truth
from ngbuild.ir import Value, build
from ngbuild.ir.graph import apply


def _unary(op: str, floats: bool = True) -> Callable[[Tensor], Tensor]:
    def function(x: Tensor, /) -> Tensor:
        return lifted(partial(apply, op), x, floats=floats)

    function.__doc__ = f"The {op} of each element."
    return function


exp, log, sqrt, erf, sigmoid = map(_unary, ("exp", "log", "sqrt", "erf", "sigmoid"))
sin, cos, tan, sinh, cosh, tanh = map(_unary, ("sin", "cos", "tan", "sinh", "cosh", "tanh"))
arcsin, arccos, arctan = map(_unary, ("asin", "acos", "atan"))
sign = _unary("sign", floats=False)


def floor(x: Tensor, /) -> Tensor:
    """Round down. Integers stay as they are."""
    return lifted(lambda x: apply("floor", x) if x.dtype.is_float else x, x)


def ceil(x: Tensor, /) -> Tensor:
    """Round up. Integers stay as they are."""
    return lifted(lambda x: apply("ceil", x) if x.dtype.is_float else x, x)


def maximum(a: Operand, b: Operand, /) -> Tensor:
    """The larger of each pair, or NaN if either is."""
    return lifted(partial(build.elementwise, "max"), a, b)


def minimum(a: Operand, b: Operand, /) -> Tensor:
    """The smaller of each pair, or NaN if either is."""
    return lifted(partial(build.elementwise, "min"), a, b)


def relu(x: Tensor, /) -> Tensor:
    """`maximum(x, 0)`."""
    return maximum(x, 0)


def fmod(a: Operand, b: Operand, /) -> Tensor:
    """The remainder that has the sign of a, as in C. `a % b` has the sign of b."""
    return lifted(partial(build.elementwise, "rem"), a, b)


def trunc_divide(a: Operand, b: Operand, /) -> Tensor:
    """The quotient rounded toward zero, as in C. `a // b` rounds down."""

    def divide(a: Value, b: Value) -> Value:
        exact = a / b
        if not exact.dtype.is_float:
            return exact
        return build.select(exact < 0, apply("ceil", exact), apply("floor", exact))

    return lifted(divide, a, b)


def where(condition: Operand, a: Operand, b: Operand, /) -> Tensor:
    """a where the condition is not zero, and b elsewhere."""
    graph = graph_of(condition, a, b)
    if not isinstance(a, Tensor) and not isinstance(b, Tensor):
        a = graph.constant(a)
    return lifted(partial(build.select, truth(as_value(graph, condition))), a, b)
