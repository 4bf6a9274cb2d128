"""The hot functions on all 2^32 inputs, against their float64 versions."""

import numpy as np
import pytest

from ngbuild.emit.maths import elementwise
from ngbuild.emit.maths.floats import at_least, bits_of, clamp
from ngbuild.ir import DType
from tests.maths.accuracy import BOUNDS
from tests.maths.kernels import HOST, run

STARTS = np.arange(0, 1 << 32, 1 << 16, dtype=np.uint32)


def error_in_ulps(op, x):
    """As `accuracy.ulps`, but compiled: numpy would take an hour."""
    actual, exact = elementwise(op, x).convert(DType.F64), elementwise(op, x.convert(DType.F64))
    actual, exact = (clamp(y, -(2.0**128), 2.0**128) for y in (actual, exact))
    binade = (bits_of(at_least(abs(exact), 2.0**-126)) >> 52 << 52).bitcast(DType.F64)
    error = abs(actual - exact) / binade * 2**23
    if op == "sigmoid":  # it may flush subnormal results
        error = (actual.eq(0) & (exact < 2.0**-126)).select(0, error)
    return (actual.ne(actual) & exact.ne(exact)).select(0, error)


def worst_error(op, target=HOST):
    def sweep(start):
        builder = start.builder
        worst = builder.accumulator(builder.constant(0, DType.F64), start.lanes)
        for step in builder.loop(0, 1 << 16):
            x = (start + builder.value(step).convert(DType.U32)).bitcast(DType.F32)
            worst.set(elementwise("max", worst.get(), error_in_ulps(op, x)))
        return [worst.get()]

    return run(sweep, STARTS, lanes=16, target=target)[0].max()


@pytest.mark.slow
@pytest.mark.parametrize("op", ["exp", "sigmoid", "tanh", "erf", "log"])
def test_every_float32(op):
    assert 0.5 < worst_error(op) <= BOUNDS[op][0]
