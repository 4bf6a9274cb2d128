import pytest

from tests.passes.rewrites import assert_becomes, assert_stays


def quotient(numerator="%one", inner="neg(%x)", added="%one", outputs="%y"):
    return f"""graph(%x: f32[], %z: f32[]) {{
        %one = constant(value=f32[]{{1}}) %minus = constant(value=f32[]{{-1}})
        %n = {inner} %e = exp(%n) %d = add({added}, %e) %y = div({numerator}, %d)
        return {outputs} }}"""


@pytest.mark.parametrize("inner", ["neg(%x)", "mul(%minus, %x)"])
def test_the_definition_becomes_the_op(inner):
    after = "graph(%x: f32[], %z: f32[]) { %y = sigmoid(%x) return %y }"
    assert_becomes("sigmoid", quotient(inner=inner), after)


def test_a_gated_input_becomes_a_product():
    after = "graph(%x: f32[], %z: f32[]) { %s = sigmoid(%x) %y = mul(%x, %s) return %y }"
    assert_becomes("sigmoid", quotient(numerator="%x"), after)


@pytest.mark.parametrize(
    "change",
    [{"inner": "abs(%x)"}, {"added": "%minus"}, {"numerator": "%z"}, {"outputs": "%y, %e"}],
)
def test_near_misses(change):
    assert_stays("sigmoid", quotient(**change))
