"""DequantizePacked: GGUF's block formats. A decoder maps [blocks, bytes] to [blocks, elements]."""

import math
from collections.abc import Callable
from functools import partial

from ngbuild.frontends.onnx.converter import Call, Ints, choose, converts, require
from ngbuild.frontends.onnx.ops.shapes import expand_dims, repeat
from ngbuild.frontends.onnx.tensors import element_type
from ngbuild.ir import DType, Value, build
from ngbuild.ir.build import elementwise
from ngbuild.ir.graph import apply

_NONLINEAR = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_DOUBLED_FP4 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)


def bit_fields(data: Value, bits: int, group: int = 1) -> Value:
    """Unpack the last axis. Each `group` of bytes gives its lowest fields, then the next."""
    *outer, count = data.shape
    groups = expand_dims(build.reshape(data, (*outer, count // group, group)), -2)
    shifts = build.iota((8 // bits, 1), 0, DType.U8) * bits
    fields = elementwise("shr", groups, shifts) & ((1 << bits) - 1)
    return build.reshape(fields, (*outer, count * 8 // bits))


def _real(x: Value) -> Value:
    return build.convert(x, DType.F32)


def _signed(data: Value) -> Value:
    return _real(apply("bitcast", data, dtype=DType.I8))


def _half(data: Value) -> Value:
    low, high = build.split(build.convert(data, DType.U16), [1, 1], 1)
    return _real(apply("bitcast", high * 256 + low, dtype=DType.F16))


def _spread(scales: Value, count: int) -> Value:
    return repeat(scales, [1, count], whole=False)


def _looked_up(table: Ints, codes: Value) -> Value:
    return build.gather(build.constant(table, DType.F32), bit_fields(codes, 4, 16))


def _five_bits(high: Value, low: Value) -> Value:
    return _real(bit_fields(high, 1) * 16 + bit_fields(low, 4, 16))


def _mxfp4(exponent: Value, codes: Value) -> Value:
    biased = build.convert(exponent, DType.U32)
    pattern = build.select(biased < 2, (biased + 1) * (1 << 21), (biased - 1) * (1 << 23))
    return apply("bitcast", pattern, dtype=DType.F32) * _looked_up(_DOUBLED_FP4, codes)


def _q2_k(scales: Value, codes: Value, d: Value, m: Value) -> Value:
    factors, offsets = build.split(_real(bit_fields(scales, 4, 16)), [16, 16], 1)
    values = _real(bit_fields(codes, 2, 32))
    return _spread(_half(d) * factors, 16) * values - _spread(_half(m) * offsets, 16)


def _q3_k(high: Value, low: Value, scales_low: Value, scales_high: Value, d: Value) -> Value:
    scales = _real(bit_fields(scales_high, 2, 4) * 16 + bit_fields(scales_low, 4, 8)) - 32
    values = _real(bit_fields(high, 1, 32) * 4 + bit_fields(low, 2, 32)) - 4
    return _spread(_half(d) * scales, 16) * values


def _q4_k(d: Value, m: Value, scales: Value, *codes: Value) -> Value:
    """With two runs of codes, the first holds a fifth bit."""
    *firsts, shared = build.split(scales, [4, 4, 4], 1)
    factors, offsets = (
        _real(build.concat([first & 63, first / 64 * 16 + low], 1))
        for first, low in zip(firsts, (shared & 15, shared / 16), strict=True)
    )
    values = sum((bit_fields(x, 1, 32) * 16 for x in codes[:-1]), bit_fields(codes[-1], 4, 32))
    return _spread(_half(d) * factors, 32) * _real(values) - _spread(_half(m) * offsets, 32)


def _q6_k(low: Value, high: Value, scales: Value, d: Value) -> Value:
    values = _real(bit_fields(high, 2, 32) * 16 + bit_fields(low, 4, 64)) - 32
    return _spread(_half(d) * _signed(scales), 16) * values


_nibbles = partial(bit_fields, bits=4, group=16)
# The byte counts of each format's fields, and its decoder.
FORMATS: dict[str, tuple[Ints, Callable[..., Value]]] = {
    "gguf:q4_0": ((2, 16), lambda d, q: _half(d) * (_real(_nibbles(q)) - 8)),
    "gguf:q4_1": ((2, 2, 16), lambda d, m, q: _half(d) * _real(_nibbles(q)) + _half(m)),
    "gguf:q5_0": ((2, 4, 16), lambda d, *q: _half(d) * (_five_bits(*q) - 16)),
    "gguf:q5_1": ((2, 2, 4, 16), lambda d, m, *q: _half(d) * _five_bits(*q) + _half(m)),
    "gguf:q8_0": ((2, 32), lambda d, q: _half(d) * _signed(q)),
    "gguf:q8_1": ((2, 2, 32), lambda d, total, q: _half(d) * _signed(q)),
    "gguf:q2_k": ((16, 64, 2, 2), _q2_k),
    "gguf:q3_k": ((32, 64, 8, 4, 2), _q3_k),
    "gguf:q4_k": ((2, 2, 12, 128), _q4_k),
    "gguf:q5_k": ((2, 2, 12, 32, 128), _q4_k),
    "gguf:q6_k": ((128, 64, 16, 2), _q6_k),
    "gguf:iq4_nl": ((2, 16), lambda d, q: _half(d) * _looked_up(_NONLINEAR, q)),
    "gguf:mxfp4": ((1, 16), _mxfp4),
}


@converts("DequantizePacked", note=", ".join(name.removeprefix("gguf:") for name in FORMATS))
def dequantise_packed(
    call: Call, x: Value, *, format: str, shape: Ints, output_dtype: int = 1
) -> Value:
    fields, decode = choose("format", format, FORMATS)
    count, rest = divmod(x.type.size, sum(fields))
    require(x.dtype is DType.U8 and not rest, f"{x.type} does not hold whole blocks of {format}")
    y = decode(*build.split(build.reshape(x, (count, sum(fields))), fields, 1))
    require(y.type.size == math.prod(shape), f"{count} blocks do not fill the shape {list(shape)}")
    return build.convert(build.reshape(y, shape), element_type(output_dtype))
