"""Seeded operands that reach every corner of an element type."""

import math

import numpy as np

from ngbuild.ir import DType
from ngbuild.ir.ops.elementwise import convert


def special(dtype):
    if dtype is DType.BOOL:
        return np.array([False, True])
    if dtype.is_integer:
        numbers = [0, 1, 2, 3, 7, dtype.bits - 1, dtype.bits, dtype.bits + 1, dtype.highest]
        numbers += [-1, -2, -7, dtype.lowest, dtype.lowest + 1, dtype.highest - 1]
        return np.array([number % 2**64 for number in numbers], np.uint64).astype(dtype.numpy)
    info = np.finfo(dtype.numpy)
    numbers = [0, 0.5, 1, 1.5, 2, 2.5, 3, 100, 1 + info.eps, 1 - info.epsneg, 1 / info.eps + 1]
    numbers += [info.smallest_subnormal, info.smallest_normal, info.max, math.inf, math.nan]
    positive = np.array(numbers, dtype.numpy)
    return np.concatenate([positive, -positive])


def any_bits(dtype, count, random):
    if dtype is DType.BOOL:
        return random.random(count) < 0.5
    values = np.frombuffer(random.bytes(count * dtype.itemsize), dtype.numpy)
    # C's pow treats a signalling NaN apart; the graph does not.
    return np.where(np.isnan(values), np.nan, values) if dtype.is_float else values


def ordinary(dtype, count, random):
    """Every scale at which a function changes its method, and the neighbours of 1 and -1."""
    size = count // 8
    parts = [random.uniform(-scale, scale, size) for scale in (0.1, 1, 2, 6, 20, 110, 760)]
    parts.append(random.choice([-1, 1], size) + random.normal(0, 10 ** random.uniform(-9, 0, size)))
    return convert(np.concatenate(parts), dtype=dtype)


def operands(dtype, arity, count=4096, seed=0):
    """Every combination of special values, then random ones."""
    random = np.random.default_rng(seed)
    return [
        np.concatenate(
            [
                grid.ravel(),
                any_bits(dtype, count, random),
                ordinary(dtype, count, random),
                random.permutation(ordinary(dtype, count, random)),
            ]
        )
        for grid in np.meshgrid(*[special(dtype)] * arity)
    ]


def assert_identical(actual, expected, *inputs, what=""):
    """Bit for bit, except that one NaN is as good as another."""
    assert actual.dtype == expected.dtype
    same = actual == expected
    if actual.dtype.kind == "f":
        same &= np.signbit(actual) == np.signbit(expected)
        same |= np.isnan(actual) & np.isnan(expected)
    assert same.all(), (what, [array[~same][:5] for array in (*inputs, actual, expected)])
