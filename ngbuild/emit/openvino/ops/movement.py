"""Ops that move elements. Indices are known to be in range by now."""

import math
from collections.abc import Collection

from ngbuild.emit.openvino import layers
from ngbuild.emit.openvino.layers import integers, layer, stored
from ngbuild.emit.openvino.table import Views, converts
from ngbuild.emit.openvino.views import View, common_order
from ngbuild.ir import Node, TensorType, build

_REDUCTIONS = {"replace": "none", "add": "sum", "mul": "prod", "max": "max", "min": "min"}


def _in_order(type: TensorType, order: Collection[int]) -> TensorType:
    return type.with_shape([type.shape[axis] for axis in order])


@converts("reshape")
def _reshape(node: Node, views: Views) -> View:
    return views[node.operands[0]].reshaped(node["shape"])


@converts("transpose")
def _transpose(node: Node, views: Views) -> View:
    return views[node.operands[0]].transposed(node["perm"])


@converts("broadcast")
def _broadcast(node: Node, views: Views) -> View:
    return views[node.operands[0]].broadcast(node["shape"], node["axes"])


def _sliced(x: View, ranges: dict[int, range]) -> View:
    """A range that runs back to the start of its axis stops at -1."""
    if not ranges:
        return x
    port = x.whole(x.order)
    starts, steps = ([getattr(r, key) for r in ranges.values()] for key in ("start", "step"))
    stops = [r.stop if r.stop >= 0 else -x.shape[axis] - 1 for axis, r in ranges.items()]
    arguments = map(integers, (starts, stops, steps, list(map(x.order.index, ranges))))
    shape = [len(ranges[axis]) if axis in ranges else x.shape[axis] for axis in x.order]
    return View.of(layer("Slice-8", [port, *arguments], port.type.with_shape(shape)), x.order)


def reversed_along(x: View, axes: Collection[int]) -> View:
    if static := x.whole().static:
        return View.of(stored(build.reverse(static, axes)))
    return _sliced(x, {axis: range(x.shape[axis])[::-1] for axis in axes})


@converts("reverse")
def _reverse(node: Node, views: Views) -> View:
    return reversed_along(views[node.operands[0]], node["axes"])


@converts("slice")
def _slice(node: Node, views: Views) -> View:
    x = views[node.operands[0]]
    axes = enumerate(zip(node["starts"], node["strides"], node["shape"], strict=True))
    ranges = {
        axis: range(start, start + (count - 1) * stride + 1, stride)
        for axis, (start, stride, count) in axes
        if count < x.shape[axis]
    }
    return _sliced(x, ranges)


@converts("concat")
def _concat(node: Node, views: Views) -> View:
    parts = [views[part] for part in node.operands]
    order = common_order(parts)
    inputs, type = (part.whole(order) for part in parts), _in_order(node.result.type, order)
    return View.of(layer("Concat-1", inputs, type, axis=order.index(node["axis"])), order)


@converts("gather")
def _gather(node: Node, views: Views) -> View:
    (x, indices), axis = (views[operand] for operand in node.operands), node["axis"]
    source = tuple(range(len(x.shape))) if x.port.static else x.order
    added, position = len(indices.shape), source.index(axis)
    order = [other if other < axis else other + added - 1 for other in source]
    order[position : position + 1] = range(axis, axis + added)
    inputs = x.whole(source), indices.whole(), integers(position)
    return View.of(
        layer("Gather-8", inputs, _in_order(node.result.type, order), batch_dims=0), order
    )


@converts("scatter")
def _scatter(node: Node, views: Views) -> View:
    """Of OpenVINO's scatters, only this one takes the updates of one place in order."""
    (x, indices, updates), axis = (views[operand] for operand in node.operands), node["axis"]
    outer, inner = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
    count = math.prod(indices.shape)
    target = layers.reshape(x.whole(), (outer, x.shape[axis], inner))
    places = layers.broadcast(layers.reshape(indices.whole(), (1, count, 1)), (outer, count, inner))
    inputs = target, places, layers.reshape(updates.whole(), places.shape), integers(1)
    how = {"reduction": _REDUCTIONS[node["combine"]], "use_init_val": True}
    return View.of(layer("ScatterElementsUpdate-12", inputs, target.type, **how)).reshaped(x.shape)
