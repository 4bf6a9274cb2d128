"""Floats as float32, with the NaNs and infinities that OpenVINO's layers would lose.

A rule keeps the plain op, which OpenVINO can fuse, wherever its operands are known to be finite.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ngbuild.emit.openvino.facts import Facts
from ngbuild.emit.openvino.integers import positions
from ngbuild.ir import DType, Node, Value, build
from ngbuild.ir.build import elementwise, select
from ngbuild.ir.graph import apply

_LARGEST = float(np.finfo(np.float32).max)
_HALF = np.finfo(np.float16)
_HALF_EXPONENTS = range(_HALF.minexp, _HALF.maxexp)


def _is_nan(x: Value) -> Value:
    return apply("ne", x, x)


def to_half(x: Value) -> Value:
    """Round to float16. OpenVINO would drop a conversion there and back.

    The logarithm can be wrong next to a power of two, but there either spacing gives that power.
    """
    exponent = apply("floor", apply("log", apply("abs", x)) * (1 / math.log(2))) - _HALF.minexp
    place = elementwise("min", elementwise("max", exponent, 0), len(_HALF_EXPONENTS) - 1)
    spacings = build.constant([2.0 ** (e - _HALF.nmant) for e in _HALF_EXPONENTS], DType.F32)
    spacing = build.gather(spacings, build.convert(place, DType.I32))
    rounded = apply("round", x / spacing) * spacing
    return select(apply("abs", rounded) > float(_HALF.max), rounded * math.inf, rounded)


def _exp(x: Value) -> Value:
    """OpenVINO's gives infinity for NaN, and already from 88.4."""
    is_plain = x < 88
    power = apply("exp", select(is_plain, x, x - 1))
    return select(is_plain, power, power * math.e + x)


def _expm1(x: Value) -> Value:
    half = apply("tanh", x * 0.5)
    return select(apply("abs", x) < 0.5, half * 2 / (1 - half), _exp(x) - 1)


def _log1p(x: Value) -> Value:
    ratio = x / (x + 2)
    square = ratio * ratio
    series = (((square * (2 / 9) + 2 / 7) * square + 2 / 5) * square + 2 / 3) * square + 2
    return select(apply("abs", x) < 0.25, ratio * series, apply("log", x + 1))


def _extreme(facts: Facts, node: Node, a: Value, b: Value) -> Value:
    result = node.with_operands([a, b]).result
    for x in (a, b):
        result = result if facts.is_finite(x) else select(_is_nan(x), x, result)
    return result


def reduction(facts: Facts, node: Node, *operands: Value) -> Value:
    """`max` and `min` skip NaN, and may start from a finite number. So reduce a rank as well."""
    result, combine = node.with_operands(operands).result, node["combine"]
    if combine not in ("max", "min") or all(map(facts.is_finite, operands)):
        return result
    neutral = -math.inf if combine == "max" else math.inf

    def rank(x: Value) -> Value:
        return select(_is_nan(x), 2, build.convert(elementwise("ne", x, neutral), DType.F32))

    ranked = (rank(x) if x.dtype.is_float else x for x in operands)
    highest = node.with_operands(ranked, combine="max").result
    return select(highest > 1, math.nan, select(highest < 1, neutral, result))


def _softmax(facts: Facts, node: Node, x: Value) -> Value:
    """OpenVINO's leaves a NaN in its place, and zeros in the rest of its row."""
    shares = node.with_operands([x]).result
    if facts.is_finite(x):
        return shares
    totals = build.reduce(shares, "add", [node["axis"]], keepdims=True)
    return select(_is_nan(totals), math.nan, shares)


def _sort(facts: Facts, node: Node, x: Value) -> Value:
    """NaN is the largest. To sort it as infinity, move the positive numbers down by one place."""
    if not facts.is_finite(x):
        lower = select(x <= _LARGEST, x - x * 2.0**-24, _LARGEST)
        x = select(_is_nan(x), math.inf, select(x > 0, lower, x))
    return positions(facts, node, x)


RULES: dict[str, Callable[..., Value]] = {
    "max": _extreme,
    "min": _extreme,
    "reduce": reduction,
    "reduce_window": reduction,
    "argsort": _sort,
    "top_k": _sort,
    "softmax": _softmax,
    "exp": lambda facts, node, x: _exp(x),
    "expm1": lambda facts, node, x: _expm1(x),
    "log1p": lambda facts, node, x: _log1p(x),
}
