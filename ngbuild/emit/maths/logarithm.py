"""Logarithms of float32 and float64.

Each writes x as 2^n (1 + f) with f small. Then log(1 + f) = 2 atanh(s), where s = f / (2 + f).
"""

import math

from ngbuild.emit.loop import Register
from ngbuild.emit.maths.coefficients import LN2, LOG, LOG_TAIL, TWO_THIRDS
from ngbuild.emit.maths.floats import (
    BIAS,
    FRACTION_BITS,
    exact_product,
    exact_sum,
    like,
    polynomial,
    signed,
)
from ngbuild.ir import DType


def log(x: Register) -> Register:
    return _or_special(x, _log(*_reduce(x)))


def log1p(x: Register) -> Register:
    total = x + 1
    lost = x - (total - 1)
    return total.eq(1).select(x, _or_special(total, _log(*_reduce(total)) + lost / total))


def _log(n: Register, f: Register) -> Register:
    s = f / (f + 2)
    # As 2s = f - sf, the rounding of s reaches only the small terms.
    small = s.fma((s * s).fma(polynomial(s * s, LOG[f.dtype]), -f), f)
    high, low = LN2[f.dtype]
    return n.fma(high, n.fma(low, small))


def log_as_sum(x: Register) -> tuple[Register, Register]:
    """The log of a float64, and a correction that brings it to about 64 bits."""
    n, f = _reduce(x)
    divisor, divisor_error = exact_sum(f, like(f, 2))
    s = f / divisor
    back, back_error = exact_product(s, divisor)
    s_error = (f - back - back_error - s * divisor_error) / divisor

    square, square_error = exact_product(s, s)
    cube, cube_error = exact_product(square, s)
    cube_error = square_error.fma(s, cube_error)
    second, second_error = exact_product(cube, like(f, TWO_THIRDS[0]))
    second_error = cube.fma(TWO_THIRDS[1], cube_error.fma(TWO_THIRDS[0], second_error))
    small = s_error.fma(2 / (1 - square), second_error)  # by the slope of 2 atanh(s)

    high, low = LN2[DType.F64]
    total, error = n * high, n.fma(low, small)
    for term in (s + s, second, cube * square * polynomial(square, LOG_TAIL)):
        total, lost = exact_sum(total, term)
        error = error + lost
    total, error = exact_sum(total, error)
    return _or_special(x, total), error


def _reduce(x: Register) -> tuple[Register, Register]:
    """Return n and f, with 1 + f between sqrt(1/2) and sqrt(2)."""
    dtype, fraction = x.dtype, FRACTION_BITS[x.dtype]
    subnormal = x < 2.0 ** (1 - BIAS[dtype])
    bits = subnormal.select(x * 2.0**fraction, x).bitcast(signed(dtype))
    exponent = bits - like(x, math.sqrt(0.5)).bitcast(bits.dtype) >> fraction
    n = exponent.convert(DType.I32).convert(dtype)  # AVX2 cannot convert from 64 bits
    return subnormal.select(n - fraction, n), (bits - (exponent << fraction)).bitcast(dtype) - 1


def _or_special(x: Register, result: Register) -> Register:
    result = (x < math.inf).select(result, x)
    return (x <= 0).select(x.eq(0).select(like(x, -math.inf), math.nan), result)
