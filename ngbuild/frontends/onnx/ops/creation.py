"""Operators that make a tensor from attributes or from a shape."""

import math
from typing import Any

import numpy as np

from ngbuild.frontends.onnx import tensors
from ngbuild.frontends.onnx.converter import Call, converts, require
from ngbuild.frontends.onnx.tensors import Tensor, element_type
from ngbuild.ir import DType, Value, build
from ngbuild.ir.build import elementwise


@converts("Constant")
def constant(call: Call, **forms: Any) -> Value:
    require(len(forms) == 1, "it must have exactly one value")
    ((form, tensor),) = forms.items()
    if not isinstance(tensor, Tensor):
        tensor = tensors.of_numbers(call.node.label, form, tensor)  # a function's attribute
    return build.constant(tensor.array) if call.in_definition else call.constants.stored(tensor)


@converts("ConstantOfShape")
def constant_of_shape(call: Call, shape: Value, *, value: Tensor | None = None) -> Value:
    fill = np.float32(0) if value is None else value.array.reshape(())
    return build.broadcast(build.constant(fill), call.ints(shape, "shape"), ())


@converts("Shape")
def shape(call: Call, x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return call.constants.measurement(np.array(x.shape[start:end], np.int64))


@converts("Size")
def size(call: Call, x: Value) -> Value:
    return call.constants.measurement(np.array(x.type.size, np.int64))


@converts("Range")
def arange(call: Call, start: Value, limit: Value, delta: Value, *, stash_type: int = 1) -> Value:
    first, last, step = (call.array(x, "range").item() for x in (start, limit, delta))
    require(step, "its step is zero")
    dtype = DType.F32 if start.dtype is DType.F16 else start.dtype
    count = math.ceil((last - first) / step) if dtype.is_float else -((first - last) // step)
    values = build.iota([max(count, 0)], dtype=dtype)
    values = values if step == 1 else values * step
    return build.convert(values + first if first else values, start.dtype)


@converts("EyeLike")
def eye_like(call: Call, x: Value, *, dtype: int | None = None, k: int = 0) -> Value:
    require(x.rank == 2, "it needs a matrix")
    ones = elementwise("eq", build.iota(x.shape, 1) - build.iota(x.shape, 0), k)
    return build.convert(ones, x.dtype if dtype is None else element_type(dtype))


@converts("Trilu")
def trilu(call: Call, x: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    diagonal = build.iota(x.shape[-2:], 1) - build.iota(x.shape[-2:], 0)
    offset = 0 if k is None else build.reshape(k, ())
    return build.select(diagonal >= offset if upper else diagonal <= offset, x, 0)


@converts("OneHot")
def one_hot(call: Call, indices: Value, depth: Value, values: Value, *, axis: int = -1) -> Value:
    count, axis = call.integer(depth, "depth"), build.normal_axis(axis, indices.rank + 1)
    before, after = indices.shape[:axis], indices.shape[axis:]
    places = build.reshape(build.convert(indices, DType.I64), (*before, 1, *after))
    if call.opset >= 11:
        places = build.select(places < 0, places + count, places)
    off, on = (build.reshape(x, ()) for x in build.split(build.reshape(values, [2]), [1, 1], 0))
    hit = elementwise("eq", build.iota((*before, count, *after), axis), places)
    return build.select(hit, on, off)
