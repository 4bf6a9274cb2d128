"""Pad, and Col2Im, which is a sum of pads."""

import math
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from ngbuild.frontends.onnx.converter import Call, StaticInts, choose, converts, require
from ngbuild.frontends.onnx.limits import require_table, unrolled
from ngbuild.frontends.onnx.ops.shapes import distinct_axes, take
from ngbuild.frontends.onnx.ops.windows import Window, pairs
from ngbuild.ir import Value, build
from ngbuild.ir.ops.movement import dilated
from ngbuild.ir.ops.windows import window_counts

_NUMPY_MODES: dict[str, Any] = {mode: mode for mode in ("constant", "edge", "reflect", "wrap")}


@converts("Pad")
def pad(
    call: Call,
    x: Value,
    pads: StaticInts,
    value: Value | float | None = None,
    axes: Value | None = None,
    *,
    mode: str = "constant",
) -> Value:
    padded = distinct_axes(call.ints(axes, "axes") if axes else range(x.rank), x.rank)
    amounts = call.ints(pads, "padding")
    require(len(amounts) == 2 * len(padded), f"it needs {2 * len(padded)} pads, not {len(amounts)}")
    ends = dict(zip(padded, pairs(amounts), strict=True))
    if mode == "constant":
        if isinstance(value, Value):
            value = build.reshape(value, ()) if value.type.size else 0
        return build.pad(x, [ends.get(axis, (0, 0)) for axis in range(x.rank)], value or 0)
    numpy_mode = choose("mode", mode, _NUMPY_MODES)
    for axis, (before, after) in ends.items():
        x = build.slice_axis(x, axis, max(0, -before), after if after < 0 else None)
        grown = max(0, before), max(0, after)
        if any(grown):
            require_table(x.shape[axis] + sum(grown), "a padded axis")
            sources = np.pad(np.arange(x.shape[axis]), grown, numpy_mode)
            x = build.gather(x, build.constant(sources), axis)
    return x


@converts("Col2Im", widen=True)
def col2im(
    call: Call, x: Value, image_shape: Value, block_shape: Value, **attributes: Any
) -> Value:
    space = tuple(call.ints(image_shape, "image shape"))
    window = Window.of(space, call.ints(block_shape, "block shape"), **attributes)
    counts = window_counts(space, window.size, window.strides, window.padding, window.dilations)
    area = len(unrolled(math.prod(window.size)))
    blocks = build.reshape(x, (x.shape[0], x.shape[1] // area, area, *counts))
    gaps = (0, 0, *(stride - 1 for stride in window.strides))
    slack = np.subtract(space, list(map(dilated, counts, window.strides)))
    layers = []
    for number, tap in enumerate(np.ndindex(window.size)):
        before = np.multiply(tap, window.dilations) - [ends[0] for ends in window.padding]
        padding = [(0, 0), (0, 0), *zip(before, slack - before, strict=True)]
        layers.append(build.pad(take(blocks, number, 2), padding, 0, gaps))
    return reduce(add, layers)
