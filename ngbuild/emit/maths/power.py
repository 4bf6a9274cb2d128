"""pow, with the special cases of C."""

import math

from ngbuild.emit.loop import Register
from ngbuild.emit.maths.exponential import exp, exp_of_sum
from ngbuild.emit.maths.floats import exact_product, is_finite, sqrt, times_sign
from ngbuild.emit.maths.logarithm import log, log_as_sum
from ngbuild.ir import DType


def power(x: Register, y: Register) -> Register:
    result = _positive_power(abs(x), y)
    result = (y.eq(0) | x.eq(1) | x.eq(-1) & y.eq(y)).select(1, result)
    is_odd = _is_whole(y) & ~_is_whole(y * 0.5)
    result = is_odd.select(times_sign(result, x), result)
    return ((x < 0) & is_finite(x) & ~_is_whole(y)).select(math.nan, result)


def _positive_power(x: Register, y: Register) -> Register:
    """exp(y log(x)) multiplies the error of the log by up to 700, so that needs spare digits."""
    if x.dtype is DType.F32:
        wide, known = x.convert(DType.F64), x.builder.constants.get(y, math.nan)
        if 0 < abs(known) <= 16 and known % 0.25 == 0:
            return _by_products(wide, known).convert(DType.F32)
        return exp(y.convert(DType.F64) * log(wide)).convert(DType.F32)
    logarithm, correction = log_as_sum(x)
    product, error = exact_product(y, logarithm)
    return exp_of_sum(product, y.fma(correction, error))


def _by_products(x: Register, y: float) -> Register:
    """Far cheaper than exp and log for the exponents that models use, such as 3, -0.5 and 0.75."""
    if y < 0:
        return 1 / _by_products(x, -y)
    if y % 1:
        return _by_products(sqrt(x), 2 * y)
    if y == 1:
        return x
    return _by_products(x, y - 1) * x if y % 2 else _by_products(x * x, y / 2)


def _is_whole(x: Register) -> Register:
    return x.eq(x.builder.op("floor", x))
