"""erf and gelu.

In float32, a root of erfc is flat enough for a short polynomial, and squaring it back is cheaper
than exp or a division.
"""

import math

from ngbuild.emit.loop import Register
from ngbuild.emit.maths.coefficients import ERF, ERF_ROOT, GELU_ROOT, SCALED_ERFC
from ngbuild.emit.maths.exponential import exp, one_plus_exp
from ngbuild.emit.maths.floats import at_most, polynomial, times_sign
from ngbuild.ir import DType


def erf(x: Register) -> Register:
    if x.dtype is DType.F32:
        a = at_most(abs(x), 3.93)
        return times_sign(_square_back(a.fma(polynomial(a, ERF_ROOT), a), 8, 4, 2), x)
    a = at_most(abs(x), 6)
    tail = exp(-a * a) * polynomial(1 / (a + 2) - 0.25, SCALED_ERFC)
    return times_sign((a < 1).select(a * polynomial(a * a, ERF), 1 - tail), x)


def gelu(x: Register, *, approximate: bool) -> Register:
    if approximate:
        slope = -math.sqrt(8 / math.pi)
        return x / one_plus_exp(x * polynomial(x * x, (slope, 0.044715 * slope)))
    if x.dtype is DType.F64:
        return x * 0.5 * (erf(x * math.sqrt(0.5)) + 1)
    a = at_most(abs(x), 5.7)
    half_erf = _square_back(a * polynomial(a, GELU_ROOT), 2, 1)
    return -(-abs(x)).fma(half_erf, x * -0.5)  # negated twice, so that a zero has the sign of x


def _square_back(value: Register, *scales: int) -> Register:
    """Each step turns scale * (1 - root) into scale / 2 * (1 - root^2).

    Holding 1 - root, and not the root, keeps the digits of small results.
    """
    for scale in scales:
        value = (value * (-0.5 / scale)).fma(value, value)
    return value
