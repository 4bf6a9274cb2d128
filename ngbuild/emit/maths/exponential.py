"""exp and its relatives, for float32 and float64.

Each writes x as n ln(2) + r, with n whole and r small, so that exp(x) = 2^n exp(r).
"""

import math

from ngbuild.emit.loop import Register
from ngbuild.emit.maths.coefficients import EXPM1, LN2, ROUGH_EXP
from ngbuild.emit.maths.floats import (
    BIAS,
    FRACTION_BITS,
    at_least,
    clamp,
    exact_sum,
    from_exponent,
    like,
    nearest_integer,
    polynomial,
)
from ngbuild.ir import DType

_LN2 = math.log(2)


def exp(x: Register, doublings: int = 0) -> Register:
    """exp(x) * 2^doublings, which may be finite where exp(x) is not."""
    offset = 2 * BIAS[x.dtype] + doublings
    r, exponent = _reduce(_scalable(x, offset), offset)
    return _scale(polynomial(r, (1, *EXPM1[x.dtype])), exponent)


def exp_of_sum(x: Register, small: Register) -> Register:
    """exp(x + small), close enough before its last rounding that exact powers come out exact."""
    offset, (high, low) = 2 * BIAS[x.dtype], LN2[x.dtype]
    bounded = _scalable(x, offset)
    n, exponent = nearest_integer(bounded, 1 / _LN2, offset)
    r, r_error = exact_sum(n.fma(-high, bounded), n.fma(-low, bounded.eq(x).select(small, 0)))
    head, head_error = exact_sum(like(x, 1), r)
    tail = (r * r).fma(polynomial(r, EXPM1[x.dtype][1:]), r_error.fma(head, head_error))
    return _scale(head + tail, exponent)


def _scalable(x: Register, offset: int) -> Register:
    # At the lower bound `_scale` multiplies by zero: no slow underflow for masked values.
    return clamp(x, -offset * _LN2, (BIAS[x.dtype] + 3) * _LN2)


def _scale(x: Register, exponent: Register) -> Register:
    """x * 2^(exponent - 2 * bias). Two steps reach from the subnormals to overflow."""
    half = exponent >> 1
    return x * from_exponent(half) * from_exponent(exponent - half)


def exp_nonpositive(x: Register) -> Register:
    """The cheapest exp for softmax: x is at most 0, or NaN. Below -87.7, float32 gives 0."""
    if x.dtype is not DType.F32:
        return exp(x)
    r, exponent = _reduce_roughly(at_least(x, -BIAS[x.dtype] * _LN2))
    return polynomial(r, ROUGH_EXP) * from_exponent(exponent)


def expm1(x: Register) -> Register:
    limit = _saturation(x.dtype)
    return (x > limit).select(exp(x), _expm1(*_reduce(at_least(x, -limit), BIAS[x.dtype])))


def _expm1(r: Register, exponent: Register) -> Register:
    power = from_exponent(exponent)
    return power.fma(r * polynomial(r, EXPM1[r.dtype]), -(1 - power))  # power - 1 would lose -0.0


def sigmoid(x: Register) -> Register:
    return 1 / one_plus_exp(-x)


def one_plus_exp(x: Register) -> Register:
    """This overflows a little early, where its reciprocal would be subnormal."""
    bias = BIAS[x.dtype]
    r, exponent = _reduce(clamp(x, -_saturation(x.dtype), (bias + 1) * _LN2), bias)
    return polynomial(r, (1, *EXPM1[x.dtype])).fma(from_exponent(exponent), 1)


def tanh(x: Register) -> Register:
    limit = _saturation(x.dtype)
    grown = _expm1(*_reduce_roughly(clamp(x + x, -limit, limit)))
    return grown / (grown + 2)


def _saturation(dtype: DType) -> float:
    """From here on, exp(x) + 2 rounds to exp(x)."""
    return (FRACTION_BITS[dtype] + 4) * _LN2


def _reduce(x: Register, offset: int) -> tuple[Register, Register]:
    """Return r, and an integer whose low bits are n + offset."""
    n, exponent = nearest_integer(x, 1 / _LN2, offset)
    high, low = LN2[x.dtype]
    return n.fma(-low, n.fma(-high, x)), exponent


def _reduce_roughly(x: Register) -> tuple[Register, Register]:
    """Return r and the biased n. The error grows with n, as if x had been rounded once more."""
    n, exponent = nearest_integer(x, 1 / _LN2, BIAS[x.dtype])
    return n.fma(-_LN2, x), exponent
