"""The parts of a float, and small steps that many functions share."""

import math
from collections.abc import Sequence

from ngbuild.emit.loop import Register
from ngbuild.ir import DType

FRACTION_BITS = {DType.F16: 10, DType.F32: 23, DType.F64: 52}
BIAS = {DType.F16: 15, DType.F32: 127, DType.F64: 1023}


def unsigned(dtype: DType) -> DType:
    return DType(f"u{dtype.bits}")


def signed(dtype: DType) -> DType:
    return DType(f"i{dtype.bits}")


def bits_of(x: Register) -> Register:
    return x.bitcast(unsigned(x.dtype))


def like(x: Register, number: float) -> Register:
    """A constant with the type and lanes of x."""
    return x.builder.constant(number, x.dtype, x.lanes)


def sqrt(x: Register) -> Register:
    return x.builder.op("sqrt", x)


def at_least(x: Register, bound: float) -> Register:
    """NaN stays. This is exactly what x86's maxps does, so it costs one instruction."""
    return (x < bound).select(bound, x)


def at_most(x: Register, bound: float) -> Register:
    return (x > bound).select(bound, x)


def clamp(x: Register, low: float, high: float) -> Register:
    return at_most(at_least(x, low), high)


def sign_bit(x: Register) -> Register:
    """Whether x is negative, counting -0.0."""
    return x.bitcast(signed(x.dtype)) < 0


def times_sign(y: Register, x: Register) -> Register:
    """Negate y where x has its sign bit set."""
    return (bits_of(y) ^ (bits_of(x) & 1 << x.dtype.bits - 1)).bitcast(y.dtype)


def is_finite(x: Register) -> Register:
    return abs(x) < math.inf


def polynomial(x: Register, coefficients: Sequence[float]) -> Register:
    """Horner's rule. The constant term comes first."""
    result = like(x, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result.fma(x, coefficient)
    return result


def nearest_integer(x: Register, factor: float, offset: int = 0) -> tuple[Register, Register]:
    """Round x * factor to n. Return n as a float, and an integer whose low bits are n + offset."""
    # Floats of this size are one apart, so the addition rounds.
    shift = (3 << FRACTION_BITS[x.dtype] - 1) + offset
    shifted = x.fma(factor, shift)
    return shifted - shift, bits_of(shifted)


def from_exponent(biased: Register) -> Register:
    """The power of two with this exponent field. The lowest gives 0, and the highest infinity."""
    dtype = DType(f"f{biased.dtype.bits}")
    return (biased << FRACTION_BITS[dtype]).bitcast(dtype)


def exact_sum(a: Register, b: Register) -> tuple[Register, Register]:
    """The rounded sum, and what the rounding lost."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def exact_product(a: Register, b: Register) -> tuple[Register, Register]:
    """The rounded product, and nearly all that it lost. fma cannot tell: it may round twice."""
    product = a * b
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    error = a_high.fma(b_high, -product)
    return product, a_low.fma(b_low, a_low.fma(b_high, a_high.fma(b_low, error)))


def _halves(x: Register) -> tuple[Register, Register]:
    dropped = FRACTION_BITS[x.dtype] // 2 + 1
    high = (bits_of(x) >> dropped << dropped).bitcast(x.dtype)
    return high, x - high
