"""Derivatives of element-wise ops."""

import math
from collections.abc import Callable

from ngbuild.errors import GraphError
from ngbuild.ir import DType, Value, build
from ngbuild.ir.graph import apply
from ngbuild.ir.pattern import filled_with
from ngbuild.passes.autodiff.rule import RULES, Gradients, Step, equal, rule

# The gradient for x, given the gradient `d` of the result y.
_UNARY: dict[str, Callable[[Value, Value, Value], Value]] = {
    "neg": lambda d, x, y: -d,
    "abs": lambda d, x, y: d * apply("sign", x),
    "sqrt": lambda d, x, y: d / (y * 2),
    "exp": lambda d, x, y: d * y,
    "expm1": lambda d, x, y: d * apply("exp", x),
    "log": lambda d, x, y: d / x,
    "log1p": lambda d, x, y: d / (x + 1),
    "sigmoid": lambda d, x, y: d * (y * (1 - y)),
    "erf": lambda d, x, y: d * (apply("exp", -(x * x)) * (2 / math.sqrt(math.pi))),
    "sin": lambda d, x, y: d * apply("cos", x),
    "cos": lambda d, x, y: d * -apply("sin", x),
    "tan": lambda d, x, y: d * (y * y + 1),
    "asin": lambda d, x, y: d / apply("sqrt", (1 - x) * (1 + x)),
    "acos": lambda d, x, y: -d / apply("sqrt", (1 - x) * (1 + x)),
    "atan": lambda d, x, y: d / (x * x + 1),
    "sinh": lambda d, x, y: d * apply("cosh", x),
    "cosh": lambda d, x, y: d * apply("sinh", x),
    "tanh": lambda d, x, y: d * (1 - y * y),
    "asinh": lambda d, x, y: d / apply("sqrt", x * x + 1),
    "acosh": lambda d, x, y: d / apply("sqrt", (x - 1) * (x + 1)),
    "atanh": lambda d, x, y: d / ((1 - x) * (1 + x)),
}


@rule(*_UNARY)
def _unary(step: Step, x: Value) -> Gradients:
    return [_UNARY[step.node.op.name](step.delta, x, step.result)]


@rule("floor", "ceil", "round", "sign", "stop_gradient")
def _flat(step: Step, x: Value) -> Gradients:
    return [None]


RULES["add"] = lambda step, a, b: [step.delta, step.delta]
RULES["sub"] = lambda step, a, b: [step.delta, -step.delta]
RULES["mul"] = lambda step, a, b: [step.delta * b, step.delta * a]
RULES["div"] = lambda step, a, b: [step.delta / b, -(step.delta / b) * step.result]
RULES["rem"] = lambda step, a, b: [step.delta, step.delta * apply("round", (step.result - a) / b)]


@rule("pow")
def _pow(step: Step, base: Value, exponent: Value) -> Gradients:
    # The guards give the limits at zero, where the formulas give 0 * infinity.
    lowered = build.select(equal(exponent, 0), 1, exponent - 1)
    logarithm = apply("log", build.select(equal(base, 0), 1, base))
    if filled_with(exponent) == 2:
        return [step.delta * (base * 2), step.delta * (step.result * logarithm)]
    slope = exponent * apply("pow", base, lowered)
    return [step.delta * slope, step.delta * (step.result * logarithm)]


@rule("max", "min")
def _extreme(step: Step, a: Value, b: Value) -> Gradients:
    """A tie is shared, unless it is with a constant: relu's gradient at zero is zero."""

    def share(other: Value, wanted: bool) -> Value:
        # The result stands in for the winning operand, which then need not be kept.
        wins = other < step.result if step.node.op.name == "max" else step.result < other
        fixed = filled_with(other) is not None and not wanted
        tie = 0 if fixed else build.select(equal(a, b), step.delta * 0.5, 0)
        return build.select(wins, step.delta, tie)

    return [share(b, step.wanted[1]), share(a, step.wanted[0])]


@rule("select")
def _select(step: Step, condition: Value, a: Value, b: Value) -> Gradients:
    return [None, build.select(condition, step.delta, 0), build.select(condition, 0, step.delta)]


@rule("convert")
def _convert(step: Step, x: Value, *, dtype: DType) -> Gradients:
    return [build.convert(step.delta, x.dtype) if x.dtype.is_float else None]


@rule("bitcast")
def _bitcast(step: Step, x: Value, *, dtype: DType) -> Gradients:
    if x.dtype != dtype:  # calling the bits constant would give a wrong answer, not a flat one
        raise GraphError(f"a bitcast from {x.dtype} to {dtype} has no gradient")
    return [step.delta]
