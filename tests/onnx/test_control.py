"""Branches, loops and local functions."""

import numpy as np
import pytest

from ngbuild.errors import IndexOutOfRangeError, ModelError
from tests.onnx.models import assert_agrees, floats, imported, interpret, parse

GUARDED_LOOKUP = """
g (float[3] x, int64 i) => (float y) <int64 three = {3}> {
  inside = Less(i, three)
  y = If(inside) <
    then_branch = t () => (float a) { a = Gather(x, i) },
    else_branch = e () => (float b) { b = ReduceSum<keepdims = 0>(x) }>
}"""


def _ops(model):
    return [node.op.name for node in imported(model).module.graphs[0].walk()]


@pytest.mark.parametrize("index", [1, 7])
def test_a_branch_not_taken_raises_nothing(index):
    assert_agrees(parse(GUARDED_LOOKUP), {"x": floats(3), "i": np.array(index)})


def test_a_branch_taken_still_raises():
    with pytest.raises(IndexOutOfRangeError):
        interpret(imported(parse(GUARDED_LOOKUP)), {"x": floats(3), "i": np.array(-7)})


def test_a_known_condition_skips_a_branch_that_could_not_be_built():
    model = parse("""
    g (float[3] x) => (float[3] y) <int64 three = {3}> {
      size = Size(x)
      fits = Equal(size, three)
      y = If(fits) <
        then_branch = t () => (float[3] a) { a = Neg(x) },
        else_branch = e () => (float[N] b) { b = Unique(x) }>
    }""")
    assert_agrees(model, {"x": floats(3)})


def _loop(trip_count, body, scanned=""):
    return parse(f"""
    g (float[2] x) => (float[N] y {scanned and ", float[T, 2] ys"})
      <int64 count = {{{trip_count}}}, bool start = {{1}}, int64 four = {{4}}, float top = {{9}}> {{
      y {scanned and ", ys"} = Loop(count, start, x) <body = b (int64 i, bool on, float[M] v)
        => (bool more, float[K] next {scanned and f", float[2] {scanned}"}) {{ {body} }}>
    }}""")


def test_a_counted_loop_is_one_scan():
    model = _loop(1000, "more = Identity(on)\n next = Add(v, x)\n row = Neg(v)", "row")
    assert _ops(model).count("add") == 1
    assert_agrees(model, {"x": floats(2)})


def test_a_loop_that_counts_in_its_condition_is_one_scan():
    model = _loop(2**63 - 1, "more = Less(i, four)\n next = Add(v, x)\n row = Neg(v)", "row")
    assert _ops(model).count("add") == 1
    assert_agrees(model, {"x": floats(2)})


def test_a_loop_whose_state_grows_is_unrolled():
    assert_agrees(_loop(3, "more = Identity(on)\n next = Concat<axis = 0>(v, x)"), {"x": floats(2)})


DOUBLING = "next = Add(v, v)\n peak = ReduceMax<keepdims = 0>(next)\n more = Less(peak, top)"


@pytest.mark.parametrize("first", [1e-9, 0.3, 50])
def test_the_data_may_end_a_bounded_loop(first):
    assert_agrees(_loop(12, DOUBLING), {"x": np.array([first, 0], np.float32)})


def test_the_data_may_not_decide_a_length_or_end_an_unbounded_loop():
    with pytest.raises(ModelError, match="the data decides the length"):
        imported(_loop(12, f"{DOUBLING}\n row = Neg(v)", "row"))
    with pytest.raises(ModelError, match="bounded trip count"):
        imported(_loop(2**63 - 1, DOUBLING))


def test_scan_axes_and_directions():
    model = parse("""
    g (float[2] s, float[2, 5] x, float[2] bias) => (float[2] last, float[2, 5] ys) {
      last, ys = Scan(s, x) <num_scan_inputs = 1, scan_input_axes = [-1], scan_output_axes = [1],
        scan_input_directions = [1], scan_output_directions = [1],
        body = b (float[2] a, float[2] row) => (float[2] next, float[2] y) {
          product = Mul(a, row)
          next = Add(product, bias)
          y = Neg(next)
        }>
    }""")
    assert_agrees(model, {"s": floats(2), "x": floats(2, 5), "bias": floats(2, seed=1)})


def test_functions_pass_on_attributes_defaults_and_omitted_inputs():
    model = parse("""
    g (float[4] x) => (float[4] y) <float low = {-0.1}> {
      a = local.leak<slope = 0.5>(x, low)
      y = local.leak(a)
    }
    <domain: "local", opset_import: ["": 21]>
    leak <slope: float = 0.25> (x, low) => (y) {
      shift = Constant<value_float: float = @slope>()
      a = LeakyRelu<alpha: float = @slope>(x)
      b = Sub(a, shift)
      y = Clip(b, low)
    }""")
    assert_agrees(model, {"x": floats(4)})


def test_a_recursive_function_is_refused():
    model = parse("""
    g (float[4] x) => (float[4] y) { y = local.again(x) }
    <domain: "local", opset_import: ["": 21, "local": 1]>
    again (x) => (y) { y = local.again(x) }""")
    with pytest.raises(ModelError, match="recursive"):
        imported(model)
