"""Write a float64 of any size as a multiple of pi / 2 plus a small rest."""

import math

from ngbuild.emit.loop import Register
from ngbuild.emit.maths.coefficients import HALF_PI, TWO_OVER_PI
from ngbuild.emit.maths.floats import bits_of, exact_sum, is_finite, like, nearest_integer
from ngbuild.emit.maths.lanes import any_lane
from ngbuild.ir import DType

_LOW_HALF = (1 << 32) - 1


def quadrant_and_rest(x: Register) -> tuple[Register, Register]:
    """x is not negative. Only the quadrant's two lowest bits count, and |rest| <= pi / 4."""
    builder = x.builder
    n, whole = nearest_integer(x, 2 / math.pi)
    first, second, third, fourth = HALF_PI
    head, error = exact_sum(n.fma(-first, x), n * -second)
    quadrant = builder.accumulator(whole)
    rest = builder.accumulator(n.fma(-third, head) + n.fma(-fourth, error))

    huge = (x > 2.0**20) & is_finite(x)
    with builder.when(any_lane(huge)):
        for accumulator, value in zip((quadrant, rest), _reduce_huge(x), strict=True):
            accumulator.set(huge.select(value, accumulator.get()))
    return quadrant.get(), rest.get()


def _reduce_huge(x: Register) -> tuple[Register, Register]:
    """Payne and Hanek's way: multiply by just those bits of 2 / pi that matter modulo 4."""
    significand = bits_of(x) & (1 << 52) - 1 | 1 << 52
    exponent = (bits_of(x) >> 52) - 1075  # x is significand * 2^exponent
    high, middle, low = _window(exponent + 62)

    # x * 2 / pi modulo 4, as 128 bits of which two come before the point.
    bottom = significand * middle + _high_product(significand, low)
    carry = (bottom < significand * middle).convert(DType.U64)
    top = significand * high + _high_product(significand, middle) + carry
    quadrant = top + (1 << 61) >> 62
    top = (top - (quadrant << 62)).bitcast(DType.I64)

    # Each piece converts exactly, and the sums are exact for as long as they cancel.
    fraction, error = like(x, 0), like(x, 0)
    for place, piece in enumerate((top >> 32, top & _LOW_HALF, bottom >> 32, bottom & _LOW_HALF)):
        fraction, lost = exact_sum(fraction, piece.convert(DType.F64) * 2.0 ** (-30 - 32 * place))
        error = error + lost
    return quadrant, fraction.fma(math.pi / 2, error * (math.pi / 2))


def _window(start: Register) -> list[Register]:
    """Three words of 2 / pi from a bit on. A barrel shifter needs no table in memory."""
    words = [like(start, word) for word in TWO_OVER_PI]
    for step in (16, 8, 4, 2, 1):
        moves = (start & 64 * step).ne(0)
        words = [
            moves.select(words[i + step], word) if i + step < len(words) else word
            for i, word in enumerate(words[: step + 3])
        ]
    shift = start & 63
    return [words[i] << shift | words[i + 1] >> 1 >> 63 - shift for i in range(3)]


def _high_product(a: Register, b: Register) -> Register:
    """The upper 64 bits of a * b."""
    a_high, a_low, b_high, b_low = a >> 32, a & _LOW_HALF, b >> 32, b & _LOW_HALF
    first = a_high * b_low + (a_low * b_low >> 32)
    second = a_low * b_high + (first & _LOW_HALF)
    return a_high * b_high + (first >> 32) + (second >> 32)
