"""The fused operators that onnxruntime's optimiser and quantiser leave in published models."""

from ngbuild.frontends.onnx.converter import Call, converts, require
from ngbuild.frontends.onnx.ops import activations, norms, products, quantised
from ngbuild.frontends.onnx.ops.packed import bit_fields
from ngbuild.frontends.onnx.ops.shapes import expand_dims
from ngbuild.ir import DType, Value, build
from ngbuild.ir.graph import apply


def _biased(x: Value, bias: Value | None) -> Value:
    return x + bias if bias else x


@converts("com.microsoft.Gelu", "com.microsoft.BiasGelu", "com.microsoft.FastGelu", widen=True)
def gelu(call: Call, x: Value, bias: Value | None = None) -> Value:
    return apply("gelu", _biased(x, bias), approximate=call.op == "FastGelu")


@converts("com.microsoft.QuickGelu", widen=True)
def quick_gelu(call: Call, x: Value, *, alpha: float = 1.702) -> Value:
    return activations.swish(call, x, alpha=alpha)


def _layer_norm(x: Value, scale: Value, shift: Value | None, epsilon: float) -> Value:
    return _biased(norms.normalised("layer_norm", x, -1, epsilon) * scale, shift)


@converts("com.microsoft.SkipLayerNormalization", widen=True)
def skip_layer_norm(
    call: Call,
    x: Value,
    skip: Value,
    scale: Value,
    shift: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Value | None]:
    total = _biased(x, bias) + skip
    return [_layer_norm(total, scale, shift, epsilon), None, None, total]


@converts("com.microsoft.SkipSimplifiedLayerNormalization", widen=True)
def skip_rms_norm(
    call: Call,
    x: Value,
    skip: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Value | None]:
    total = _biased(x, bias) + skip
    return [norms.rms_norm(call, total, scale, epsilon=epsilon), None, None, total]


@converts("com.microsoft.EmbedLayerNormalization")
def embed_layer_norm(
    call: Call,
    tokens: Value,
    segments: Value | None,
    words: Value,
    places: Value,
    kinds: Value | None,
    scale: Value,
    shift: Value,
    mask: Value | None = None,
    positions: Value | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> list[Value]:
    positions = positions or build.iota((1, tokens.shape[1]), 1)
    lookups = [(words, tokens), (places, positions)]
    if kinds and segments:
        lookups.append((kinds, segments))
    first, *rest = (norms.widened(build.gather(*lookup)) for lookup in lookups)
    total = sum(rest, first)
    y = _layer_norm(total, norms.widened(scale), norms.widened(shift), epsilon)
    flags = build.elementwise("eq", mask, 1) if mask else build.full(tokens.shape, 0, DType.BOOL)
    lengths = build.reduce(build.convert(flags, DType.I32), "add", [1])
    return [build.convert(y, words.dtype), lengths, build.convert(total, words.dtype)]


@converts("com.microsoft.FusedMatMul", widen=True)
def fused_matmul(
    call: Call,
    a: Value,
    b: Value,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    a = build.moveaxis(a, 0, -2) if transBatchA else a
    b = build.moveaxis(b, 0, -2) if transBatchB else b
    return products.scaled_product(a, b, alpha, transA, transB)


@converts("com.microsoft.MatMulNBits", widen=True, note="of 2, 4 or 8 bits, without g_idx")
def matmul_n_bits(
    call: Call,
    a: Value,
    codes: Value,
    scales: Value,
    zeros: Value | None = None,
    groups: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Value:
    require(bits in (2, 4, 8) and not groups, "it needs 2, 4 or 8 bits, and no g_idx")
    blocks = -(-K // block_size)
    values = build.reshape(bit_fields(codes, bits), (N, blocks, block_size))
    centre: Value | int = 1 << (bits - 1)
    if zeros:
        zeros = build.reshape(zeros, (N, -1))
        zeros = bit_fields(zeros, bits) if zeros.dtype is DType.U8 else zeros
        centre = expand_dims(build.convert(build.slice_axis(zeros, 1, 0, blocks), a.dtype), 2)
    weights = (build.convert(values, a.dtype) - centre) * build.reshape(scales, (N, blocks, 1))
    rows = build.slice_axis(build.reshape(weights, (N, blocks * block_size)), 1, 0, K)
    return _biased(build.matmul(a, build.transpose(rows, (1, 0))), bias)


@converts("com.microsoft.MatMulIntegerToFloat")
def matmul_integer_to_float(
    call: Call,
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero: Value | None = None,
    b_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    sums = quantised.matmul_integer(call, a, b, a_zero, b_zero)
    first, second = (quantised.parameter(call, s, sums, -1, DType.F32) for s in (a_scale, b_scale))
    y = build.convert(sums, DType.F32) * (first * second)
    return _biased(build.convert(y, a_scale.dtype), bias)


@converts("com.microsoft.DynamicQuantizeMatMul")
def dynamic_quantise_matmul(
    call: Call,
    a: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    a, a_scale, a_zero = quantised.dynamic_quantise(call, a)
    return matmul_integer_to_float(call, a, b, a_scale, b_scale, a_zero, b_zero, bias)


@converts("com.microsoft.QGemm")
def quantised_gemm(
    call: Call,
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    bias: Value | None = None,
    y_scale: Value | None = None,
    y_zero: Value | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    a, b = (build.transpose(x, (1, 0)) if flip else x for x, flip in ((a, transA), (b, transB)))
    sums = _biased(quantised.matmul_integer(call, a, b, a_zero, b_zero), bias)
    a_scale = call.constants.as_weight(a_scale) * alpha
    if y_scale and y_zero:
        return quantised.requantised(call, sums, [(a_scale, 0), (b_scale, 1)], y_scale, y_zero)
    return quantised.dequantise(call, sums, a_scale * call.constants.as_weight(b_scale))


@converts("com.microsoft.QLinearAdd", "com.microsoft.QLinearMul")
def quantised_arithmetic(
    call: Call,
    a: Value,
    a_scale: Value,
    a_zero: Value | None,
    b: Value,
    b_scale: Value,
    b_zero: Value | None,
    y_scale: Value,
    y_zero: Value | None = None,
) -> Value:
    y_zero = y_zero or build.constant(0, a.dtype)
    a = quantised.dequantise(call, a, a_scale, a_zero)
    b = quantised.dequantise(call, b, b_scale, b_zero)
    return quantised.quantise(call, a + b if call.op == "QLinearAdd" else a * b, y_scale, y_zero)


@converts("com.microsoft.QLinearGlobalAveragePool")
def quantised_global_average_pool(
    call: Call,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    y_scale: Value,
    y_zero: Value,
    *,
    channels_last: int = 0,
) -> Value:
    axes = range(1, x.rank - 1) if channels_last else range(2, x.rank)
    mean = build.mean(quantised.dequantise(call, x, x_scale, x_zero), axes, keepdims=True)
    return quantised.quantise(call, mean, y_scale, y_zero)
