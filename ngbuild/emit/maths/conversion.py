"""Conversion between element types. float16 takes integer arithmetic, which every machine has."""

from ngbuild.emit.loop import Register
from ngbuild.emit.maths.floats import BIAS, FRACTION_BITS, at_most, bits_of, like
from ngbuild.ir import DType, Literal

_HALF_SIGN, _HALF_INFINITY, _HALF_NAN, _HALF_SMALLEST_NORMAL = 0x8000, 0x7C00, 0x7E00, 0x0400


def convert(x: Register, *, dtype: DType) -> Register:
    if x.dtype is dtype:
        return x
    if x.dtype is DType.F16:
        return convert(_from_half(x), dtype=dtype)
    if dtype is DType.F16:
        # An integer that float32 would round overflows float16 anyway.
        return _to_half(x if x.dtype.is_float else x.convert(DType.F32))
    if x.dtype.is_float and dtype.is_integer:
        return _saturate(x, dtype)
    return x.convert(dtype)


def _saturate(x: Register, dtype: DType) -> Register:
    fits = (x > dtype.lowest) & (x < dtype.highest)
    result = fits.select(x, 0).convert(dtype)
    result = (x <= dtype.lowest).select(dtype.lowest, result)
    return (x >= dtype.highest).select(dtype.highest, result)


def _from_half(x: Register) -> Register:
    if (number := x.builder.constants.get(x)) is not None:
        return x.builder.constant(Literal.of(number, DType.F16).array.item(), DType.F32, x.lanes)
    if x.builder.converts_float16:
        return x.convert(DType.F32)
    bits = bits_of(x).convert(DType.U32)
    magnitude = bits & _HALF_SIGN - 1
    rebias = BIAS[DType.F32] - BIAS[DType.F16] << FRACTION_BITS[DType.F32]
    normal = (magnitude << FRACTION_BITS[DType.F32] - FRACTION_BITS[DType.F16]) + rebias
    normal = (magnitude >= _HALF_INFINITY).select(normal + rebias, normal)
    subnormal = bits_of(magnitude.bitcast(DType.I32).convert(DType.F32) * 2.0**-24)
    result = (magnitude < _HALF_SMALLEST_NORMAL).select(subnormal, normal)
    return (result | (bits & _HALF_SIGN) << 16).bitcast(DType.F32)


def _to_half(x: Register) -> Register:
    if x.builder.converts_float16 and x.dtype is DType.F32:
        return x.convert(DType.F16)
    fraction = FRACTION_BITS[x.dtype]
    dropped = fraction - FRACTION_BITS[DType.F16]
    magnitude = abs(x)
    bits = bits_of(magnitude)

    # Adding just under a half, and one more to an odd number, rounds ties to even.
    rounding = (bits >> dropped & 1) + ((1 << dropped - 1) - 1)
    rebias = BIAS[x.dtype] - BIAS[DType.F16] << fraction
    normal = at_most(bits - rebias + rounding >> dropped, _HALF_INFINITY)

    # Floats of this size are as far apart as float16's subnormals, so the addition rounds.
    shift = like(x, 2.0 ** (fraction - 24))
    subnormal = bits_of(magnitude + shift) - bits_of(shift)

    result = x.ne(x).select(_HALF_NAN, (magnitude < 2.0**-14).select(subnormal, normal))
    sign = bits_of(x) >> x.dtype.bits - 16 & _HALF_SIGN
    return (result | sign).convert(DType.U16).bitcast(DType.F16)
