"""nGraph's ops in terms of primitives. Each function takes the node, then its inputs."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ngbuild.frontends import arrays, layers
from ngbuild.frontends.ngraph.document import Fields
from ngbuild.frontends.ngraph.limits import require_modest
from ngbuild.ir import DType, Graph, Shape, Value, build
from ngbuild.ir.graph import apply, apply_multi
from ngbuild.ir.op import require, require_axes
from ngbuild.ir.ops.movement import Padding, dilated
from ngbuild.ir.ops.reductions import identity


class Source(Fields):
    """A node of the file. `function(key)` gives the earlier function that an attribute names."""

    def __init__(self, node: Fields, function: Callable[[str], Graph]) -> None:
        super().__init__(node._entries)
        self.function = function


Translation = Callable[..., Value | Sequence[Value]]
# Parameter, Constant and GetOutputElement concern the file's structure, and are the reader's.
OPS: dict[str, Translation] = {}


def _op(name: str) -> Callable[[Translation], Translation]:
    return partial(OPS.setdefault, name)


# Element by element


def _in_floats(function: Callable[..., Value], *operands: Value) -> Value:
    """Integers go through double, and are truncated."""
    dtype = operands[0].dtype
    if dtype.is_float:
        return function(*operands)
    result = function(*(build.convert(x, DType.F64) for x in operands))
    return build.convert(result if dtype == DType.U64 else build.convert(result, DType.I64), dtype)


def _unary(name: str, function: Callable[[Value], Value]) -> None:
    OPS[name] = lambda node, x: function(x)


def _binary(name: str, function: Callable[[Value, Value], Value]) -> None:
    def translate(node: Source, a: Value, b: Value) -> Value:
        require(a.type == b.type, f"its inputs must have one type, not {a.type} and {b.type}")
        return function(a, b)

    OPS[name] = translate


def _predicate(name: str, function: Callable[[Value, Value], Value]) -> None:
    _binary(name, lambda a, b: build.convert(function(a, b), DType.I8))


def _without_nan(x: Value, substitute: float) -> Value:
    return build.select(apply("eq", x, x), x, substitute) if x.dtype.is_float else x


def _extreme(op: str, a: Value, b: Value) -> Value:
    """If either is NaN, the answer is b."""
    return (
        build.select(a > b if op == "max" else a < b, a, b) if a.dtype.is_float else apply(op, a, b)
    )


def _sigmoid_backprop(x: Value, delta: Value) -> Value:
    y = apply("sigmoid", x)
    return delta * y * (1 - y)


_MATHS = "Acos Asin Atan Cos Cosh Exp Floor Log Sigmoid Sin Sinh Sqrt Tan Tanh"
for _name, _primitive in {"Ceiling": "ceil", **{n: n.lower() for n in _MATHS.split()}}.items():
    _unary(_name, partial(_in_floats, partial(apply, _primitive)))
_unary("Abs", partial(apply, "abs"))
_unary("Negative", operator.neg)
_unary("Sign", lambda x: apply("sign", _without_nan(x, 0)))
_unary("Relu", lambda x: _extreme("max", x, build.full(x.shape, 0, x.dtype)))
_unary("Not", lambda x: build.convert(~arrays.truth(x), x.dtype))
_unary("StopGradient", partial(apply, "stop_gradient"))
_unary("Result", lambda x: x)
_unary("AllReduce", lambda x: x)  # the sum over one process
_binary("Add", operator.add)
_binary("Subtract", operator.sub)
_binary("Multiply", operator.mul)
_binary("Divide", operator.truediv)
_binary("Remainder", partial(apply, "rem"))  # nGraph leaves it open; this one matches Divide
_binary("Power", partial(_in_floats, partial(apply, "pow")))
_binary("Maximum", partial(_extreme, "max"))
_binary("Minimum", partial(_extreme, "min"))
_binary("ReluBackprop", lambda x, delta: build.select(x > 0, delta, 0))
_binary("SigmoidBackprop", partial(_in_floats, _sigmoid_backprop))
_predicate("Equal", partial(apply, "eq"))
_predicate("NotEqual", partial(apply, "ne"))
_predicate("Less", operator.lt)
_predicate("LessEq", operator.le)
_predicate("Greater", operator.gt)
_predicate("GreaterEq", operator.ge)
_predicate("And", lambda a, b: arrays.truth(a) & arrays.truth(b))
_predicate("Or", lambda a, b: arrays.truth(a) | arrays.truth(b))


@_op("Select")
def _select(node: Source, condition: Value, a: Value, b: Value) -> Value:
    require(condition.dtype == DType.I8, f"the condition must be char, not {condition.dtype}")
    return apply("select", arrays.truth(condition), a, b)


@_op("Convert")
def _convert(node: Source, x: Value) -> Value:
    return build.convert(x, node.element_type("target_type"))


# Moving data


@_op("Broadcast")
def _broadcast(node: Source, x: Value) -> Value:
    shape, new = node.shape("shape"), node.axes("axes")
    require_axes(new, len(shape))
    return build.broadcast(x, shape, [axis for axis in range(len(shape)) if axis not in new])


@_op("Reshape")
def _reshape(node: Source, x: Value) -> Value:
    return build.reshape(build.transpose(x, node.counts("input_order")), node.shape("output_shape"))


def _box(node: Source, x: Value) -> tuple[Shape, Shape, Shape]:
    """The starts, shape and strides of a slice."""
    lower, upper, strides = map(node.counts, ("lower_bounds", "upper_bounds", "strides"))
    require(len(lower) == len(upper) == len(strides) == x.rank, f"{x.type} needs {x.rank} ranges")
    require(all(strides), "strides must be positive")
    fits = all(low <= high <= n for low, high, n in zip(lower, upper, x.shape, strict=True))
    require(fits, f"the range from {list(lower)} to {list(upper)} does not lie in {x.type}")
    return lower, tuple(map(len, map(range, lower, upper, strides))), strides


@_op("Slice")
def _slice(node: Source, x: Value) -> Value:
    return build.box(x, *_box(node, x))


@_op("ReplaceSlice")
def _replace_slice(node: Source, x: Value, patch: Value) -> Value:
    starts, shape, strides = _box(node, x)
    require(patch.shape == shape, f"the patch must have the shape {list(shape)}, not {patch.type}")
    return build.update_slice(x, patch, starts, strides)


@_op("Concat")
def _concat(node: Source, first: Value, *rest: Value) -> Value:
    require_axes([node.count("axis")], first.rank)
    return build.concat([first, *rest], node.count("axis"))


@_op("Reverse")
def _reverse(node: Source, x: Value) -> Value:
    return build.reverse(x, node.axes("reversed_axes"))


def _padding(node: Source, suffix: str = "", signed: bool = False) -> Padding:
    below, above = (node.counts(f"padding_{end}{suffix}", signed) for end in ("below", "above"))
    require(len(below) == len(above), "the padding below and above must have one length")
    return tuple(zip(below, above, strict=True))


@_op("Pad")
def _pad(node: Source, x: Value, fill: Value) -> Value:
    return apply("pad", x, fill, padding=_padding(node), interior=node.counts("padding_interior"))


@_op("ReverseSequence")
def _reverse_sequence(node: Source, x: Value, lengths: Value) -> Value:
    return arrays.reverse_sequence(x, lengths, *map(node.count, ("batch_axis", "sequence_axis")))


@_op("OneHot")
def _one_hot(node: Source, x: Value) -> Value:
    shape, axis = node.shape("shape"), node.count("one_hot_axis")
    require_axes([axis], len(shape))
    require(x.shape == shape[:axis] + shape[axis + 1 :], f"{x.type} does not fit {list(shape)}")
    return arrays.one_hot(x, shape[axis], axis, x.dtype)


# Reductions


def _reduce(combine: str, node: Source, x: Value) -> Value:
    if combine in ("max", "min"):
        x = _without_nan(x, identity(combine, x.dtype))
    return build.reduce(x, combine, node.axes("reduction_axes"))


def _position(combine: str, node: Source, x: Value) -> Value:
    dtype = node.element_type("index_element_type")
    require(dtype in (DType.I32, DType.I64), "the index type must be int32_t or int64_t")
    return build.convert(apply("argreduce", x, axis=node.count("axis"), combine=combine), dtype)


for _name, _primitive in {"Sum": "add", "Product": "mul", "Max": "max", "Min": "min"}.items():
    OPS[_name] = partial(_reduce, _primitive)
OPS["ArgMax"], OPS["ArgMin"] = partial(_position, "max"), partial(_position, "min")


@_op("Softmax")
def _softmax(node: Source, x: Value) -> Value:
    axes = node.axes("softmax_axes") or tuple(range(x.rank))
    return _in_floats(partial(arrays.softmax, axes=axes), x)


@_op("Dot")
def _dot(node: Source, a: Value, b: Value) -> Value:
    key = "reduction_axes_count"
    return arrays.tensordot(a, b, node.count(key) if key in node else min(a.rank, b.rank, 1))


# Layers


def _require_modest_padding(shape: Shape, padding: Padding, spread: Shape) -> None:
    spans = zip(map(dilated, shape[2:], spread), padding, strict=False)
    require_modest((*shape[:2], *(span + sum(map(abs, ends)) for span, ends in spans)))


def _convolution(node: Source, data: Shape, suffix: str = "") -> layers.Convolution:
    strides = node.counts(f"window_movement_strides{suffix}")
    keys = (f"{name}_dilation_strides{suffix}" for name in ("data", "image"))
    spread = next((node.counts(key) for key in keys if key in node), (1,) * len(strides))
    padding = _padding(node, suffix, signed=True)
    _require_modest_padding(data, padding, spread)
    return layers.Convolution(
        strides, padding, node.counts(f"window_dilation_strides{suffix}"), spread
    )


@_op("Convolution")
def _conv(node: Source, x: Value, filters: Value) -> Value:
    return _convolution(node, x.shape)(x, filters)


@_op("ConvolutionBackpropData")
def _conv_backprop_data(node: Source, filters: Value, delta: Value) -> Value:
    shape = node.shape("data_batch_shape")
    return _convolution(node, shape, "_forward").data_gradient(delta, filters, shape)


@_op("ConvolutionBackpropFilters")
def _conv_backprop_filters(node: Source, x: Value, delta: Value) -> Value:
    forward = _convolution(node, x.shape, "_forward")
    return forward.filters_gradient(delta, x, node.shape("filters_shape"))


def _windows(node: Source) -> tuple[Shape, Shape]:
    return node.shape("window_shape"), node.counts("window_movement_strides")


def _pooling(node: Source, data: Shape) -> layers.Pooling:
    window, strides = _windows(node)
    padded = "padding_below" in node or "padding_above" in node
    padding = _padding(node) if padded else ((0, 0),) * len(window)
    _require_modest_padding(data, padding, (1,) * len(window))
    return layers.Pooling(window, strides, padding)


def _at_least_finite(x: Value) -> Value:
    """nGraph's search for a maximum starts from the lowest finite value, and skips NaN."""
    if not x.dtype.is_float:
        return x
    return _extreme("max", x, build.full(x.shape, float(np.finfo(x.dtype.numpy).min), x.dtype))


@_op("MaxPool")
def _max_pool(node: Source, x: Value) -> Value:
    pooling = _pooling(node, x.shape)
    largest = pooling.max(_at_least_finite(x))
    return _at_least_finite(largest) if any(map(any, pooling.padding)) else largest


@_op("MaxPoolBackprop")
def _max_pool_backprop(node: Source, x: Value, delta: Value) -> Value:
    require(x.dtype == delta.dtype, f"{x.type} and {delta.type} must have one element type")
    # In floats, the padding can lose against every element.
    return _in_floats(_pooling(node, x.shape).max_gradient, delta, _at_least_finite(x))


_COUNT_PADDING = "include_padding_in_avg_computation"


@_op("AvgPool")
def _avg_pool(node: Source, x: Value) -> Value:
    return _pooling(node, x.shape).average(x, node.flag(_COUNT_PADDING))


@_op("AvgPoolBackprop")
def _avg_pool_backprop(node: Source, delta: Value) -> Value:
    shape = node.shape("forward_arg_shape")
    return _pooling(node, shape).average_gradient(delta, shape, node.flag(_COUNT_PADDING))


@_op("BatchNorm")
def _batch_norm(node: Source, gamma: Value, beta: Value, x: Value, *given: Value) -> list[Value]:
    require(len(given) in (0, 2), f"it takes 3 or 5 inputs, not {3 + len(given)}")
    require(x.dtype.is_float, "it is defined for floats")
    mean, variance = given or layers.batch_statistics(x)
    y = layers.batch_norm(x, gamma, beta, mean, variance, node.number("eps"))
    return [y] if given else [y, mean, variance]


@_op("BatchNormBackprop")
def _batch_norm_backprop(
    node: Source, gamma: Value, beta: Value, x: Value, mean: Value, variance: Value, delta: Value
) -> Sequence[Value]:
    require(x.dtype.is_float, "it is defined for floats")
    for unused in beta, mean, variance:  # as in nGraph, the statistics come from x
        layers.per_channel(unused, x)
    return layers.batch_norm_gradients(delta, x, gamma, node.number("eps"))


@_op("LRN")
def _lrn(node: Source, x: Value) -> Value:
    terms: dict[str, Any] = {key: node.number(key) for key in ("alpha", "beta", "bias")}
    return _in_floats(partial(layers.lrn, size=node.count("nsize"), **terms), x)


# Ops that name functions


@_op("FunctionCall")
def _function_call(node: Source, *arguments: Value) -> Sequence[Value]:
    return apply_multi("call", *arguments, body=node.function("function"))


@_op("Reduce")
def _fold(node: Source, x: Value, initial: Value) -> Value:
    return arrays.fold(x, initial, node.function("function"), node.axes("reduction_axes"))


@_op("ReduceWindow")
def _fold_window(node: Source, x: Value, initial: Value) -> Value:
    return arrays.fold_window(x, initial, node.function("function"), *_windows(node))


@_op("SelectAndScatter")
def _select_and_scatter(node: Source, x: Value, source: Value, initial: Value) -> Value:
    select, scatter = map(node.function, ("selection_function", "scatter_function"))
    return arrays.select_and_scatter(x, source, initial, select, scatter, *_windows(node))
