"""LSTM cell recovery, and the rolling of steps."""

import pytest

from ngbuild.ir import DType, build
from ngbuild.ir.graph import apply
from ngbuild.passes import OPTIMISATIONS
from tests.backend.compiling import run_passes
from tests.graphs import Example, assert_same
from tests.passes.rewrites import assert_becomes, assert_stays, ops

STATES = "%h: f32[1,2], %c: f32[1,2], %r: f32[2,8]"


def cell(columns=(0, 2, 4, 6), squash="tanh", recurrent="matmul(%h, %r)", outputs="%hidden, %cell"):
    gates = zip("iofg", columns, ("sigmoid", "sigmoid", "sigmoid", "tanh"), strict=True)
    activations = " ".join(
        f"%s = slice(%gates, starts=[0,{column}], strides=[1,1], shape=[1,2]) %{name} = {op}(%s)"
        for name, column, op in gates
    )
    return f"""graph(%x: f32[1,8], {STATES}) {{
        %p = {recurrent} %gates = add(%x, %p) {activations}
        %kept = mul(%c, %f) %admitted = mul(%i, %g) %cell = add(%admitted, %kept)
        %squashed = {squash}(%cell) %hidden = mul(%o, %squashed) return {outputs} }}"""


def test_a_cell_becomes_one_step():
    after = f"""graph(%x: f32[1,8], {STATES}) {{
        %step = reshape(%x, shape=[1,1,8])
        %hidden, %cell, %all = lstm(%step, %h, %c, %r, reverse=false) return %hidden, %cell }}"""
    assert_becomes("lstm-cells", cell(), after)


@pytest.mark.parametrize(
    "change",
    [
        {"columns": (0, 2, 2, 6)},
        {"columns": (0, 1, 4, 6)},
        {"squash": "sigmoid"},
        {"recurrent": "neg(%x)"},
        {"outputs": "%hidden, %f"},
        {"outputs": "%hidden, %gates"},
    ],
)
def test_what_is_nearly_a_cell_stays(change):
    assert_stays("lstm-cells", cell(**change))


def two_steps(second="%y, %h1, %c1, %r, reverse=false", outputs="%all1, %c2"):
    return f"""graph(%x: f32[1,1,8], %y: f32[1,1,8], {STATES}, %other: f32[2,8]) {{
        %h1, %c1, %all1 = lstm(%x, %h, %c, %r, reverse=false)
        %fed = matmul(%all1, %other)
        %h2, %c2, %all2 = lstm({second}) return {outputs} }}"""


def test_steps_become_one_op():
    after = f"""graph(%x: f32[1,1,8], %y: f32[1,1,8], {STATES}, %other: f32[2,8]) {{
        %both = concat(%x, %y, axis=0) %h2, %c2, %all = lstm(%both, %h, %c, %r, reverse=false)
        %first = slice(%all, starts=[0,0,0], strides=[1,1,1], shape=[1,1,2])
        return %first, %c2 }}"""
    assert_becomes("roll-steps", two_steps(), after)


@pytest.mark.parametrize(
    "change",
    [
        {"second": "%y, %h1, %c1, %other, reverse=false"},
        {"second": "%y, %h1, %c, %r, reverse=false"},
        {"second": "%y, %c1, %h1, %r, reverse=false"},
        {"second": "%y, %h1, %c1, %r, reverse=true"},
        {"second": "%fed, %h1, %c1, %r, reverse=false"},
        {"outputs": "%c1, %c2"},
    ],
)
def test_steps_that_do_not_simply_follow_stay(change):
    assert_stays("roll-steps", two_steps(**change))


def row_products(second="matmul(%b, %w)", outputs="%y"):
    return f"""graph(%x: f32[4,3], %w: f32[3,5], %v: f32[3,5]) {{
        %a = slice(%x, starts=[0,0], strides=[1,1], shape=[2,3]) %p = matmul(%a, %w)
        %b = slice(%x, starts=[2,0], strides=[1,1], shape=[2,3]) %q = {second}
        %y = concat(%p, %q, axis=0) return {outputs} }}"""


def test_products_of_slices_become_one():
    after = """graph(%x: f32[4,3], %w: f32[3,5], %v: f32[3,5]) {
        %s = reshape(%x, shape=[2,2,3]) %p = matmul(%s, %w) %y = reshape(%p, shape=[4,5])
        return %y }"""
    assert_becomes("roll-steps", row_products(), after)


@pytest.mark.parametrize("change", [{"second": "matmul(%b, %v)"}, {"outputs": "%y, %p"}])
def test_products_that_would_cost_more_together_stay(change):
    assert_stays("roll-steps", row_products(**change))


def layer(example, joined, cell=None):
    """A stateful step as MXNet spells it, or if `joined`, TensorFlow. All vectors are 3 long."""
    first, second, both = example.weight(3, 12), example.weight(3, 12), example.weight(6, 12)
    bias, states = example.weight(12), [example.input(2, 3), cell or example.input(2, 3)]

    def step(x):
        if joined:
            gates = build.matmul(build.concat([x, states[0]], 1), both) + bias
        else:
            gates = build.matmul(states[0], second) + bias + build.matmul(x, first)
        admit, candidate, keep, emit = build.split(gates, [3] * 4, 1)
        keep = keep + 1 if joined else keep
        admit, keep, emit = (1 / (1 + apply("exp", -gate)) for gate in (admit, keep, emit))
        states[1] = keep * states[1] + admit * apply("tanh", candidate)
        states[0] = emit * apply("tanh", states[1])
        return states[0]

    return step


def optimised(example, outputs):
    before = example.module(outputs)
    after = run_passes(before, OPTIMISATIONS)
    assert_same(example.interpret(after), example.interpret(before))
    return ops(after.graphs[0])


def rows(example, steps):
    return [
        build.reshape(x, (2, 3)) for x in build.split(example.input(2, steps, 3), [1] * steps, 1)
    ]


@pytest.mark.parametrize("joined", [False, True])
@pytest.mark.parametrize("direction", [1, -1])
def test_each_layer_becomes_one_product_and_one_op(joined, direction):
    example = Example()
    lower, upper = layer(example, joined), layer(example, joined, build.full((2, 3), 1, DType.F32))
    outputs = [upper(lower(x)) for x in rows(example, 4)[::direction]]
    found = optimised(example, build.stack(outputs, 1))
    assert [op for op in found if op in ("matmul", "lstm", "tanh")] == ["matmul", "lstm"] * 2


def test_layers_that_feed_each_other_make_no_cycle():
    example = Example()
    left, right = layer(example, False), layer(example, False)
    a, b = rows(example, 2)
    for _ in range(3):
        a, b = right(b), left(a)
    assert 2 < optimised(example, [a, b]).count("lstm") < 6
