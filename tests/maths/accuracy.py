"""Measure errors against extended precision. `python -m tests.maths.accuracy` prints a table."""

import numpy as np

from ngbuild.emit.maths import elementwise
from ngbuild.ir import DType
from ngbuild.ir.ops import OPS
from ngbuild.ir.ops.elementwise import TRANSCENDENTALS
from tests.maths import samples
from tests.maths.kernels import RUNNABLE, run

FUNCTIONS = [*TRANSCENDENTALS, "erf", "pow"]

# In ulps, for float32 and float64.
BOUNDS = {
    "exp": (1.5, 1.5),
    "expm1": (2.5, 2.5),
    "log": (1.5, 1.5),
    "log1p": (2, 2),
    "sigmoid": (3, 3),
    "tanh": (3.5, 3.5),
    "erf": (3.5, 3),
    "pow": (0.51, 1),
    "sin": (0.51, 2.5),
    "cos": (0.51, 2.5),
    "tan": (0.51, 4.5),
    **dict.fromkeys(("asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh"), (0.51, 3)),
}


def ulps(actual, exact):
    """Errors in units of the last place. A wrong NaN or sign of zero is infinitely far off."""
    info = np.finfo(actual.dtype)
    beyond = np.ldexp(np.longdouble(1), info.maxexp)  # stands in for infinity
    near, true = (np.clip(x.astype(np.longdouble), -beyond, beyond) for x in (actual, exact))
    exponent = np.frexp(np.clip(abs(true), info.smallest_normal, info.max))[1]
    errors = abs(near - true) / np.ldexp(np.longdouble(info.epsneg), exponent)
    errors[np.isnan(errors) | (np.signbit(near) != np.signbit(true))] = np.inf
    errors[np.isnan(near) & np.isnan(true)] = 0
    return errors


def hard_operands(op, dtype, count):
    operands = samples.operands(dtype, 2 if op == "pow" else 1, count)
    random = np.random.default_rng(1)
    if op == "pow":  # results of every size, from bases that may be close to 1, or negative
        base = abs(samples.ordinary(dtype, count, random))
        reach = np.log(np.finfo(dtype.numpy).max) * random.uniform(-1.1, 1.1, len(base))
        more = [np.append(base, -base), np.append(reach / np.log(base), np.rint(reach / 4))]
    elif op in ("sin", "cos", "tan"):  # the floats nearest to the zeros and poles
        turns = np.rint(2 ** random.uniform(0, 40, count))
        more = [np.append(turns * np.arccos(np.longdouble(0)), 6381956970095103 * 2.0**797)]
    else:
        return operands
    return [np.append(x, y.astype(x.dtype)) for x, y in zip(operands, more, strict=True)]


@np.errstate(all="ignore")
def worst_error(op, dtype, count, **options):
    """The largest error in ulps, and the operands that gave it."""
    operands = hard_operands(op, dtype, count)
    (actual,) = run(lambda *xs: [elementwise(op, *xs)], *operands, **options)
    exact = OPS[op].evaluate(*(x.astype(np.longdouble) for x in operands))
    if op == "sigmoid":  # it may flush subnormal results
        exact[(actual == 0) & (exact < np.finfo(dtype.numpy).smallest_normal)] = 0
    errors = ulps(actual, exact)
    return float(errors.max()), [x[errors.argmax()] for x in operands]


if __name__ == "__main__":
    for op in FUNCTIONS:
        worst = [
            max(worst_error(op, dtype, 1 << 18, target=target)[0] for target in RUNNABLE.values())
            for dtype in (DType.F32, DType.F64)
        ]
        print(f"| {op} | {worst[0]:.2f} | {worst[1]:.2f} |", flush=True)
