"""Exact ops that mean more in the graph than a machine instruction does."""

import math

from ngbuild.emit.loop import Fault, Index, Register
from ngbuild.emit.maths.floats import (
    BIAS,
    FRACTION_BITS,
    at_least,
    at_most,
    bits_of,
    from_exponent,
    is_finite,
    signed,
    times_sign,
    unsigned,
)
from ngbuild.emit.maths.lanes import any_lane, first_where, fold
from ngbuild.ir import DType


def maximum(a: Register, b: Register) -> Register:
    for x, other in ((a, b), (b, a)):
        if (bound := _bound(other)) is not None:
            return at_least(x, bound)
    return _or_nan(a, (a > b).select(a, b))


def minimum(a: Register, b: Register) -> Register:
    for x, other in ((a, b), (b, a)):
        if (bound := _bound(other)) is not None:
            return at_most(x, bound)
    return _or_nan(a, (a < b).select(a, b))


def _bound(x: Register) -> float | None:
    number = x.builder.constants.get(x)
    return None if number is None or math.isnan(number) else number


def _or_nan(a: Register, result: Register) -> Register:
    return a.ne(a).select(a, result) if a.dtype.is_float else result


def sign(x: Register) -> Register:
    result = (x > 0).select(1, x)
    return (x < 0).select(-1, result) if x.dtype.is_signed else result


def divide(a: Register, b: Register) -> Register:
    if a.dtype.is_float:
        return a / b
    quotient = a / _safe_divisor(b)
    return b.eq(-1).select(-a, quotient) if a.dtype.is_signed else quotient


def remainder(a: Register, b: Register) -> Register:
    return _fmod(a, b) if a.dtype.is_float else a.builder.op("rem", a, _safe_divisor(b))


def _fmod(a: Register, b: Register) -> Register:
    """Long division of the significands, as many bits at a time as 64 leave room for."""
    builder, dtype, fraction = a.builder, a.dtype, FRACTION_BITS[a.dtype]
    divides = is_finite(a) & b.ne(0) & (abs(a) >= abs(b))
    dividend, high = _significand_and_exponent(divides.select(abs(a), 1))
    divisor, low = _significand_and_exponent(divides.select(abs(b), 1))

    room = 63 - fraction
    rest, gap = builder.accumulator(dividend), builder.accumulator(high - low)
    steps = (fold(maximum, high - low) / room + 1).convert(DType.I64)
    for _ in builder.loop(0, Index.variable(steps, 1, 2 * BIAS[dtype] // room + 1)):
        shift = at_most(gap.get(), room)
        rest.set(builder.op("rem", rest.get() << shift, divisor))
        gap.set(gap.get() - shift)

    significand = rest.get().convert(signed(dtype)).convert(dtype) * 2.0**-fraction
    result = times_sign(significand * from_exponent(low.convert(unsigned(dtype))), a)
    return divides.select(result, (abs(a) < abs(b)).select(a, math.nan))


def _significand_and_exponent(x: Register) -> tuple[Register, Register]:
    """Both are u64. The exponent is biased, and a subnormal has that of the smallest normal."""
    bits, fraction = bits_of(x).convert(DType.U64), FRACTION_BITS[x.dtype]
    exponent = at_least(bits >> fraction, 1)
    return bits - (exponent - 1 << fraction), exponent


def _safe_divisor(b: Register) -> Register:
    """Report 0, and put 1 in its place and in that of -1, which can overflow."""
    builder, zero = b.builder, b.eq(0)
    with builder.when(any_lane(zero)):
        builder.report(Fault.DIVISION_BY_ZERO)
    return (zero | b.eq(-1) if b.dtype.is_signed else zero).select(1, b)


def shift_left(x: Register, count: Register) -> Register:
    return _fits(count).select(x << (count & x.dtype.bits - 1), 0)


def shift_right(x: Register, count: Register) -> Register:
    if x.dtype.is_signed:
        return x >> _fits(count).select(count, x.dtype.bits - 1)
    return _fits(count).select(x >> (count & x.dtype.bits - 1), 0)


def _fits(count: Register) -> Register:
    return bits_of(count) < count.dtype.bits


def check_index(index: Register, *, size: int) -> Register:
    """An index that misses the axis is reported, and replaced by 0."""
    builder, given = index.builder, index.convert(DType.I64)
    counted = (given < 0).select(given + size, given) if index.dtype.is_signed else given
    missed = bits_of(counted) >= size
    with builder.when(any_lane(missed)):
        builder.report(Fault.INDEX_OUT_OF_RANGE, first_where(missed, given), size)
    return missed.select(0, counted)
