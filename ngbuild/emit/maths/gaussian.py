"""erf and gelu.

A root of erfc is flat enough for a short polynomial, and squaring it back is cheaper than exp or
a division.
"""

import math

from ngbuild.emit.loop import Register
from ngbuild.emit.maths.coefficients import ERF_ROOT, NORMAL_TAIL_ROOT
from ngbuild.emit.maths.exponential import one_plus_exp
from ngbuild.emit.maths.floats import at_most, polynomial, sign_bit, times_sign
from ngbuild.ir import DType


def erf(x: Register) -> Register:
    a = at_most(abs(x), 3.93)
    # Holding 1 - root, and not the root, keeps the digits of small results.
    result = a * polynomial(a, ERF_ROOT)
    for _ in range(3):
        result = result.fma(1 - result, result)
    return times_sign(result, x)


def gelu(x: Register, *, approximate: bool) -> Register:
    if approximate:
        slope = -math.sqrt(8 / math.pi)
        return x / one_plus_exp(x * polynomial(x * x, (slope, 0.044715 * slope)))
    if x.dtype is DType.F64:
        return x * 0.5 * (erf(x * math.sqrt(0.5)) + 1)
    root = polynomial(abs(x), NORMAL_TAIL_ROOT)
    square = root * root
    tail = (abs(x) < 5.5).select(square * square, 0)
    return x * sign_bit(x).select(tail, 1 - tail)
