"""Resize, one axis at a time, by tables of indices and weights that are computed here."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ngbuild.frontends.onnx.converter import Call, Ints, choose, converts, require
from ngbuild.frontends.onnx.limits import require_table
from ngbuild.frontends.onnx.ops.shapes import along, distinct_axes, repeat
from ngbuild.ir import Array, DType, Value, build
from ngbuild.ir.graph import apply

_TIE = 1e-6  # a coordinate this near to a half would be one, but for rounding
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5 - _TIE),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5 + _TIE),
    "floor": np.floor,
    "ceil": np.ceil,
}


@dataclass(frozen=True)
class _Axis:
    number: int
    length: int
    resized: int
    scale: float
    roi: tuple[float, float]

    def sources(self, mode: str, dtype: type[np.floating[Any]]) -> Array:
        """Where each element of the result lies in the input."""
        require_table(self.resized, "a resized axis")
        x, scale = np.arange(self.resized, dtype=dtype), dtype(self.scale)
        centres = (x + 0.5) / scale - 0.5
        offset = dtype(self.length / 2) * (1 - self.resized / (scale * self.length))
        corners = x * (self.length - 1) / max(1, self.resized - 1)
        (start, end), last, single = self.roi, self.length - 1, self.resized == 1
        sources: dict[str, Array] = {
            "half_pixel": centres,
            "half_pixel_symmetric": (offset + (x.astype(np.float64) + 0.5) / scale - 0.5).astype(
                dtype
            ),
            "pytorch_half_pixel": x if single else centres,
            "align_corners": corners,
            "asymmetric": x / scale,
            "tf_half_pixel_for_nn": (x + 0.5) / scale,
            "tf_crop_and_resize": start * last
            + (end - start) * (x + last / 2 if single else corners),
        }
        return choose("coordinate_transformation_mode", mode, sources)


def _nearest(x: Value, axis: _Axis, sources: Array, rounding: str | None) -> Value:
    rounding = rounding or ("ceil" if axis.scale < 1 else "floor")  # the rule before opset 11
    places = choose("nearest_mode", rounding, _ROUNDINGS)(sources.astype(np.float64))
    places = np.clip(places, 0, axis.length - 1).astype(np.int64)
    factor, rest = divmod(axis.resized, axis.length)
    if factor and not rest and np.array_equal(places, np.arange(axis.resized) // factor):
        return repeat(x, [factor if i == axis.number else 1 for i in range(x.rank)], whole=False)
    return build.gather(x, build.constant(places), axis.number)


def _cubic(distance: Array, a: float) -> Array:
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


def _interpolate(
    x: Value,
    axis: _Axis,
    sources: Array,
    kernel: Callable[[Array], Array],
    radius: int,
    antialias: int,
    exclude_outside: int,
) -> Value:
    squeeze = min(axis.scale, 1) if antialias else 1
    reach = math.ceil(radius / squeeze)
    require_table(2 * reach * axis.resized, "its filter")
    places = np.floor(sources) + np.arange(1 - reach, reach + 1)[:, None]  # [taps, resized]
    weights = kernel(np.abs(places - sources) * squeeze)
    if exclude_outside:
        weights = weights * ((places >= 0) & (places < axis.length))
    totals = sum(weights, np.zeros(axis.resized))
    weights = weights / np.where(totals == 0, 1, totals)
    places = np.clip(places, 0, axis.length - 1).astype(np.int64)
    if reach > 2:
        seen = build.gather(x, build.constant(places), axis.number)
        spanned = [axis.number, axis.number + 1]
        factors = build.broadcast(build.constant(weights, x.dtype), seen.shape, spanned)
        return build.reduce(seen * factors, "add", [axis.number])
    terms = []
    for tap_places, tap_weights in zip(places, weights, strict=True):
        seen = build.gather(x, build.constant(tap_places), axis.number)
        terms.append(seen * along(build.constant(tap_weights, x.dtype), seen, axis.number))
    return sum(terms[1:], terms[0])


def _targets(
    lengths: Ints, scales: list[float], sizes: list[int], policy: str
) -> tuple[list[int], list[float]]:
    """The resized lengths and the scales, from whichever of them is given."""
    require(len(scales) + len(sizes) == len(lengths), "it needs one scale or one size per axis")
    if not sizes:
        require(all(0 < scale < math.inf for scale in scales), "its scales must be positive")
        # In float32, as exporters and runtimes compute it: 10 * 0.7 is then 7, not 6.
        return [int(np.float32(s) * n) for s, n in zip(scales, lengths, strict=True)], scales
    require(min(sizes) >= 0, "its sizes cannot be negative")
    scales = [size / n if n else 1.0 for size, n in zip(sizes, lengths, strict=True)]
    policies = {"stretch": None, "not_larger": min(scales), "not_smaller": max(scales)}
    common = choose("keep_aspect_ratio_policy", policy, policies)
    if common is None:
        return sizes, scales
    return [int(common * n + 0.5) for n in lengths], [common] * len(lengths)


@converts("Upsample")
def upsample(call: Call, x: Value, scales: Value, *, mode: str = "nearest") -> Value:
    return _resize(
        call,
        x,
        scales=scales,
        mode="linear" if mode == "bilinear" else mode,
        coordinate_transformation_mode="asymmetric",
        nearest_mode=None,
    )


@converts("Resize")
def resize(
    call: Call,
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    **attributes: Any,
) -> Value:
    if call.opset < 11 and roi:  # it is then Upsample, and the second input holds the scales
        return upsample(call, x, roi, **attributes)
    return _resize(call, x, roi, scales, sizes, **attributes)


def _resize(
    call: Call,
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    antialias: int = 0,
    axes: Ints = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str | None = "round_prefer_floor",
) -> Value:
    kernels: dict[str, tuple[Callable[[Array], Array], int] | None] = {
        "nearest": None,
        "linear": (lambda distance: np.maximum(1 - distance, 0), 1),
        "cubic": (partial(_cubic, a=cubic_coeff_a), 2),
    }
    kernel = choose("mode", mode, kernels)
    numbers = distinct_axes(axes or range(x.rank), x.rank)
    lengths = [x.shape[number] for number in numbers]
    wanted = call.ints(sizes or (), "sizes")
    factors = [] if wanted else call.array(scales or (), "scales").tolist()
    resized, factors = _targets(lengths, factors, wanted, keep_aspect_ratio_policy)
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    rois = [(0.0, 1.0)] * len(numbers)
    if crops and roi and roi.type.size:
        rois = list(map(tuple, call.array(roi, "roi").reshape(2, len(numbers)).T.tolist()))
        require((np.abs(rois) < 1e6).all(), "its roi must be in fractions of the input")
    plan = list(map(_Axis, numbers, lengths, resized, factors, rois))
    if not x.type.size or not all(resized):
        shape = dict(enumerate(x.shape)) | dict(zip(numbers, resized, strict=True))
        return build.full(shape.values(), 0, x.dtype)

    real = DType.F64 if x.dtype.bits > 16 and x.dtype is not DType.F32 else DType.F32
    y = build.convert(x, real) if kernel else x
    # Inner axes are the dearest to gather along, so they go first, while the tensor is small.
    for axis in sorted(plan, key=lambda axis: (axis.scale > 1, -axis.number)):
        if axis.scale == 1 and axis.roi == (0, 1):
            continue
        # Which neighbour is nearest can hang on the last bit, and runtimes use float32.
        sources = axis.sources(coordinate_transformation_mode, np.float64 if kernel else np.float32)
        if kernel:
            y = _interpolate(y, axis, sources, *kernel, antialias, exclude_outside)
        else:
            y = _nearest(y, axis, sources, nearest_mode)
        if crops:
            outside = build.constant((sources < 0) | (sources > axis.length - 1))
            y = build.select(along(outside, y, axis.number), extrapolation_value, y)
    return build.convert(apply("round", y) if kernel and x.dtype.is_integer else y, x.dtype)
