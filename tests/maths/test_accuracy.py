"""The error bounds that docs/numbers.md states."""

import math

import numpy as np
import pytest

from ngbuild.emit.maths import elementwise, exp_nonpositive
from ngbuild.ir import DType
from ngbuild.ir.ops import OPS
from tests.maths import samples
from tests.maths.accuracy import BOUNDS, FUNCTIONS, ulps, worst_error
from tests.maths.kernels import RUNNABLE, run
from tests.maths.samples import assert_identical

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
on_each_target = pytest.mark.parametrize("target", RUNNABLE.values(), ids=RUNNABLE)


@on_each_target
@pytest.mark.parametrize("dtype", [DType.F32, DType.F64], ids=str)
@pytest.mark.parametrize("op", FUNCTIONS)
def test_error_bounds(op, dtype, target):
    error, operands = worst_error(op, dtype, 1 << 13, target=target)
    assert error <= BOUNDS[op][dtype is DType.F64], operands


@pytest.mark.parametrize("op", FUNCTIONS)
def test_float16_is_off_by_little_more_than_its_rounding(op):
    error, operands = worst_error(op, DType.F16, 1 << 13, lanes=3)
    assert error <= 0.501, operands


@pytest.mark.parametrize("dtype", [DType.F32, DType.F64], ids=str)
def test_a_lane_does_not_depend_on_its_neighbours(dtype):
    def function(x):
        return [elementwise(op, x) for op in ("exp", "log", "tanh", "erf", "sin")]

    (x,) = samples.operands(dtype, 1)
    for scalar, vector in zip(run(function, x, lanes=1), run(function, x, lanes=7), strict=True):
        assert_identical(vector, scalar, x)


@on_each_target
@pytest.mark.parametrize("dtype", [DType.F32, DType.F64], ids=str)
def test_powers_that_fit_are_exact(dtype, target):
    top = 2 / np.finfo(dtype.numpy).eps
    cases = [(x, y, x**y) for x in range(-99, 1000) for y in range(54) if abs(x**y) < int(top)]
    cases += [(x * x, 0.5, x) for x in range(4096)] + [(2, y, 2.0**y) for y in range(-149, 128)]
    x, y, expected = np.array(cases, dtype.numpy).T
    (actual,) = run(lambda x, y: [elementwise("pow", x, y)], x, y, target=target)
    assert_identical(actual, expected, x, y)


@pytest.mark.parametrize("y", [0, 1, 3, -3, 7, 16, 17, 0.5, -0.5, 0.75, -2.25, 0.1, math.inf])
def test_constant_exponents(y):
    (x,) = samples.operands(DType.F32, 1)
    (actual,) = run(lambda x: [elementwise("pow", x, x.builder.constant(y, x.dtype))], x)
    assert ulps(actual, x.astype(np.longdouble) ** np.float32(y)).max() <= BOUNDS["pow"][0]


@on_each_target
def test_saturating_functions_reach_their_limits_and_stay_within_them(target):
    x = np.append(np.linspace(3, 20, 1 << 20), [1e30, math.inf]).astype(np.float32)
    ops = ("tanh", "erf", "sigmoid")
    results = run(lambda x: [elementwise(op, y) for op in ops for y in (x, -x)], x, target=target)
    assert [result[-2:].tolist() for result in results] == [[n, n] for n in (1, -1, 1, -1, 1, 0)]
    assert all(abs(result).max() <= 1 for result in results)


@on_each_target
def test_exp_nonpositive(target):
    x = -abs(samples.operands(DType.F32, 1, 1 << 15)[0])
    (actual,) = run(lambda x: [exp_nonpositive(x)], x, target=target)
    exact = np.exp(x.astype(np.float64))
    exactly = np.isnan(x) | (x == 0) | (x < -88)
    assert_identical(actual[exactly], np.rint(exact[exactly]).astype(np.float32))
    normal = x > -87
    assert (abs(actual / exact - 1) <= 2.5e-7 + 6e-8 * abs(x))[normal].all()


@on_each_target
@pytest.mark.parametrize("approximate", [False, True])
@pytest.mark.parametrize("dtype", [DType.F16, DType.F32, DType.F64], ids=str)
def test_gelu(dtype, approximate, target):
    (x,) = samples.operands(dtype, 1, 1 << 15)
    (actual,) = run(lambda x: [elementwise("gelu", x, approximate=approximate)], x, target=target)
    wide, info = x.astype(np.longdouble), np.finfo(dtype.numpy)
    if approximate:
        exact = wide * 0.5 * (1 + np.tanh(math.sqrt(2 / math.pi) * (wide + 0.044715 * wide**3)))
    else:
        exact = wide * 0.5 * (1 + OPS["erf"].evaluate(wide * math.sqrt(0.5)))
    exactly = np.isnan(x) | (x == 0) | (abs(x) > 30)
    assert_identical(actual[exactly], exact[exactly].astype(x.dtype), x[exactly])
    bound = 1.5 * info.eps * abs(wide) + info.smallest_subnormal
    assert (abs(actual - exact) <= bound)[~exactly].all()
