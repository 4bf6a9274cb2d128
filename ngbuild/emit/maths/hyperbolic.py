"""The hyperbolic functions of float64, and their inverses. tanh is hot, and lives beside exp."""

import math

from ngbuild.emit.loop import Register
from ngbuild.emit.maths.exponential import exp, expm1
from ngbuild.emit.maths.floats import sqrt, times_sign
from ngbuild.emit.maths.logarithm import log1p

_LARGE = 2.0**28  # from here on, x^2 + 1 rounds to x^2


def sinh(x: Register) -> Register:
    a = abs(x)
    half, grown = exp(a, doublings=-1), expm1(a)
    return times_sign((a < 1).select((grown + grown / (grown + 1)) * 0.5, half - 0.25 / half), x)


def cosh(x: Register) -> Register:
    half = exp(abs(x), doublings=-1)
    return half + 0.25 / half


def asinh(x: Register) -> Register:
    a = abs(x)
    return times_sign(_inverse(a, a + a * a / (1 + sqrt(a.fma(a, 1)))), x)


def acosh(x: Register) -> Register:
    above = x - 1
    return (x < 1).select(math.nan, _inverse(x, above + sqrt(above * (x + 1))))


def _inverse(x: Register, excess: Register) -> Register:
    """log(1 + excess). For a large x that is log(2x), but the excess may have overflowed."""
    large = x > _LARGE
    result = log1p(large.select(x - 1, excess))
    return large.select(result + math.log(2), result)


def atanh(x: Register) -> Register:
    a = abs(x)
    return times_sign(log1p((a + a) / (1 - a)) * 0.5, x)
