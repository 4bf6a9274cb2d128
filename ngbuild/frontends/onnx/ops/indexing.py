"""Gathers and scatters."""

from ngbuild.frontends.onnx.converter import Call, converts
from ngbuild.ir import Value, build


@converts("Gather")
def gather(call: Call, x: Value, indices: Value, *, axis: int = 0) -> Value:
    axis = build.normal_axis(axis, x.rank)
    if indices.op == "constant" and indices.type.size == 1:
        index, length = call.integer(indices, "index"), x.shape[axis]
        if -length <= index < length:
            row = build.slice_axis(x, axis, index % length, index % length + 1)
            return build.reshape(row, x.shape[:axis] + indices.shape + x.shape[axis + 1 :])
    return build.gather(x, indices, axis)
