"""Neural network layers. Data is [batch, channels, space...], as in PyTorch, ONNX and nGraph."""

from functools import partial
from typing import NamedTuple

from numpy.typing import ArrayLike

from ngbuild.api import reductions
from ngbuild.api.elementwise import exp, log
from ngbuild.api.functional import stop_gradient
from ngbuild.api.movement import axes_of, ends_per_axis, per_axis
from ngbuild.api.tensor import Ints, Operand, Tensor, ints, lifted
from ngbuild.frontends import arrays, layers
from ngbuild.ir import Value
from ngbuild.ir.op import require
from ngbuild.ir.ops.movement import dilated


def _spatial_rank(x: Value) -> int:
    require(x.rank >= 3, f"{x.type} lacks a batch, channel or spatial axis")
    return x.rank - 2


def _convolution(
    x: Value, stride: Ints, padding: ArrayLike, dilation: Ints, input_dilation: Ints, groups: int
) -> layers.Convolution:
    rank = _spatial_rank(x)
    return layers.Convolution(
        per_axis(stride, rank, "stride"),
        _padding(padding, rank),
        per_axis(dilation, rank, "dilation"),
        per_axis(input_dilation, rank, "input_dilation"),
        *ints(groups),
    )


def _padding(padding: ArrayLike, rank: int) -> tuple[tuple[int, int], ...]:
    """As in PyTorch, and unlike in `numpy.pad`, a flat list has one amount for each axis."""
    if isinstance(padding, list | tuple):
        padding = [ends if isinstance(ends, list | tuple) else (ends, ends) for ends in padding]
    return ends_per_axis(padding, rank)


def conv(
    x: Operand,
    filters: Operand,
    *,
    stride: Ints = 1,
    padding: ArrayLike = 0,
    dilation: Ints = 1,
    input_dilation: Ints = 1,
    groups: int = 1,
) -> Tensor:
    """Convolve with filters of [out, channels / groups, window...], which are not flipped."""

    def convolve(x: Value, filters: Value) -> Value:
        return _convolution(x, stride, padding, dilation, input_dilation, groups)(x, filters)

    return lifted(convolve, x, filters)


def conv_transpose(
    x: Operand,
    filters: Operand,
    *,
    stride: Ints = 1,
    padding: ArrayLike = 0,
    output_padding: Ints = 0,
    dilation: Ints = 1,
    groups: int = 1,
) -> Tensor:
    """The gradient of `conv` for its data. The filters are [channels, out / groups, window...]."""

    def convolve(x: Value, filters: Value) -> Value:
        require(x.rank == filters.rank, f"{x.type} and {filters.type} must have one rank")
        forward = _convolution(x, stride, padding, dilation, 1, groups)
        axes = zip(
            map(dilated, x.shape[2:], forward.strides),
            map(dilated, filters.shape[2:], forward.dilations),
            per_axis(output_padding, x.rank - 2, "output_padding"),
            forward.padding,
            strict=True,
        )
        space = [span + reach - 1 + extra - sum(ends) for span, reach, extra, ends in axes]
        return forward.data_gradient(x, filters, (x.shape[0], filters.shape[1] * groups, *space))

    return lifted(convolve, x, filters)


def _pooling(x: Value, window: Ints, stride: Ints | None, padding: ArrayLike) -> layers.Pooling:
    rank = _spatial_rank(x)
    sizes = per_axis(window, rank, "window")
    strides = sizes if stride is None else per_axis(stride, rank, "stride")
    return layers.Pooling(sizes, strides, _padding(padding, rank))


def max_pool(
    x: Tensor, window: Ints, *, stride: Ints | None = None, padding: ArrayLike = 0
) -> Tensor:
    """The largest element of each window. The stride is the window's size unless given."""
    return lifted(lambda x: _pooling(x, window, stride, padding).max(x), x)


def avg_pool(
    x: Tensor,
    window: Ints,
    *,
    stride: Ints | None = None,
    padding: ArrayLike = 0,
    count_padding: bool = True,
) -> Tensor:
    """The average of each window. The stride is the window's size unless given."""

    def pool(x: Value) -> Value:
        return _pooling(x, window, stride, padding).average(x, count_padding)

    return lifted(pool, x, floats=True)


def batch_norm(
    x: Tensor,
    scale: Operand,
    bias: Operand,
    mean: Operand,
    variance: Operand,
    *,
    epsilon: float = 1e-5,
) -> Tensor:
    """Normalise each channel by given statistics. In training, pass `*batch_statistics(x)`."""

    normalise = partial(layers.batch_norm, epsilon=float(epsilon))
    return lifted(normalise, x, scale, bias, mean, variance, floats=True)


class Statistics(NamedTuple):
    mean: Tensor
    variance: Tensor


def batch_statistics(x: Tensor) -> Statistics:
    """Each channel's mean and biased variance, over the batch and all spatial axes."""
    x = lifted(lambda x: x, x, floats=True)
    return Statistics(*(Tensor(x._graph, value) for value in layers.batch_statistics(x._value)))


def lrn(
    x: Tensor, size: int, *, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    """Divide by `(bias + alpha / size * S) ** beta`, where S adds squares over `size` channels."""
    return lifted(lambda x: layers.lrn(x, ints(size)[0], alpha, beta, bias), x, floats=True)


def softmax(x: Tensor, axis: Ints | None = -1) -> Tensor:
    """Exponentials that add up to 1 over one axis, or jointly over several."""
    return lifted(lambda x: arrays.softmax(x, axes_of(x, axis)), x, floats=True)


def log_softmax(x: Tensor, axis: Ints | None = -1) -> Tensor:
    """The logarithm of `softmax`, without its underflow."""
    x = lifted(lambda x: x, x, floats=True)
    shifted = x - stop_gradient(reductions.max(x, axis, keepdims=True))
    return shifted - log(reductions.sum(exp(shifted), axis, keepdims=True))
