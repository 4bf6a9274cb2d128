"""Derivatives of reductions and contractions."""

import math
from functools import partial
from typing import Any

from ngbuild.ir import Shape, Value, adjoints, build, sequential
from ngbuild.ir.graph import apply
from ngbuild.ir.ops.movement import Padding
from ngbuild.ir.ops.reductions import identity
from ngbuild.passes.autodiff.backward import through
from ngbuild.passes.autodiff.movement import product_of_others
from ngbuild.passes.autodiff.rule import Gradients, Step, equal, rule, zeros_like


@rule("reduce")
def _reduce(step: Step, x: Value, *, axes: Shape, combine: str) -> Gradients:
    def spread(reduced: Value) -> Value:
        return build.broadcast(reduced, x.shape, [n for n in range(x.rank) if n not in axes])

    if combine == "add":
        return [spread(step.delta)]
    if combine == "mul":
        is_zero = build.convert(equal(x, 0), x.dtype)
        product, zeros = build.reduce(x + is_zero, "mul", axes), build.reduce(is_zero, "add", axes)
        return [spread(step.delta) * product_of_others(x, spread(product), spread(zeros))]
    wins = build.convert(equal(x, spread(step.result)), x.dtype)
    return [wins * spread(step.delta / build.reduce(wins, "add", axes))]  # ties share


@rule("cumulate")
def _cumulate(step: Step, x: Value, *, axis: int, combine: str) -> Gradients:
    if combine == "add":
        sums = apply("cumulate", build.reverse(step.delta, [axis]), axis=axis, combine="add")
        return [build.reverse(sums, [axis])]

    def by_steps(x: Value) -> Value:
        rows = build.moveaxis(x, axis, 0)
        start = build.full(rows.shape[1:], identity(combine, x.dtype), x.dtype)
        _, totals = build.scan(lambda a, b: [apply(combine, a, b)] * 2, [start], [rows])
        return build.moveaxis(totals, 0, axis)

    return through(step, by_steps)


@rule("reduce_window")
def _reduce_window(
    step: Step, x: Value, *, combine: str, padding: Padding, dilations: Shape, **windows: Any
) -> Gradients:
    if 0 in (*x.shape, *step.result.shape, *windows["window"]):
        return [zeros_like(x)]
    if combine == "add":
        return [
            adjoints.window_sum(
                step.delta, x.shape, padding=padding, dilations=dilations, **windows
            )
        ]
    if combine != "mul" and set(dilations) <= {1}:
        return [adjoints.window_extreme(step.delta, x, combine=combine, padding=padding, **windows)]

    def by_gathering(x: Value) -> Value:
        padded = build.pad(x, padding, identity(combine, x.dtype))
        places = sequential.window_places(padded.shape, dilations=dilations, **windows)
        elements = build.gather(sequential.flat(padded), places)
        if combine == "mul":
            return build.reduce(elements, "mul", [0])
        first = apply("argreduce", elements, axis=0, combine=combine)
        chosen = equal(build.iota(elements.shape), first)
        return build.reduce(build.select(chosen, elements, 0), "add", [0])

    return through(step, by_gathering)


@rule("fold_window")
def _fold_window(step: Step, *operands: Value, **attrs: Any) -> Gradients:
    return through(step, partial(sequential.fold_window, **attrs))


@rule("select_and_scatter")
def _select_and_scatter(step: Step, *operands: Value, **attrs: Any) -> Gradients:
    return through(step, partial(sequential.select_and_scatter, **attrs))


@rule("matmul")
def _matmul(step: Step, a: Value, b: Value) -> Gradients:
    for_a = build.matmul(step.delta, build.moveaxis(b, -1, -2))
    delta = step.delta
    if b.rank < a.rank:  # one matrix served the whole batch, so the batch is just more rows
        rows = math.prod(a.shape[:-1])
        a, delta = (build.reshape(x, (rows, x.shape[-1])) for x in (a, delta))
    return [for_a, build.matmul(build.moveaxis(a, -1, -2), delta)]


@rule("conv")
def _conv(step: Step, x: Value, filters: Value, **attrs: Any) -> Gradients:
    return [
        adjoints.conv_data(step.delta, filters, x.shape, **attrs),
        adjoints.conv_filters(step.delta, x, filters.shape, **attrs),
    ]
