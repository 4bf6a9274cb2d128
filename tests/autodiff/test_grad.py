"""The `grad` pass and function: their conventions, and what they refuse."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import ngbuild
import ngbuild.api as ng
from ngbuild.errors import GraphError, NgbuildError
from ngbuild.ir import Module
from ngbuild.ir.interpreter import Interpreter
from ngbuild.ir.text import format_graph, parse_graph
from ngbuild.ir.verify import verify_rewrite
from ngbuild.passes.autodiff import Grad
from tests.api.running import evaluate
from tests.passes.rewrites import ops


def differentiated(text, *wrt, of=0):
    before = Module((parse_graph(text),))
    after = Grad(of, wrt)(before)
    verify_rewrite(before, after)
    return after.graphs[0]


def test_the_pass_appends_one_output_per_entry():
    product = "graph(%x: f32[2]) { %w = weight(slot=3, type=f32[2]) %y = mul(%x, %w)"
    after = f"""{product}
        %one = constant(value=f32[]{{1}}) %d = broadcast(%one, axes=[], shape=[2])
        %dw = mul(%d, %x) %dx = mul(%d, %w) return %y, %dw, %dx }}"""
    graph = differentiated(f"{product} return %y }}", ("weight", 3), ("input", 0))
    assert format_graph(graph) == format_graph(parse_graph(after))


def test_a_weight_collects_its_uses_inside_and_outside_of_bodies():
    graph = differentiated(
        """graph(%x: f64[]) {
            %w = weight(slot=0, type=f64[])
            %y = scan(%w, carries=1, sequences=0, length=3, reverse=false, body=graph(%s: f64[]) {
                %v = weight(slot=0, type=f64[]) %n = mul(%s, %v) return %n })
            return %y }""",
        ("weight", 0),
    )
    assert Interpreter([np.array(2.0)]).run(graph, np.array(0.0)) == [2**4, 4 * 2**3]


@pytest.mark.parametrize("wrt", [("input", 1), ("weight", 0), ("output", 0)])
def test_the_pass_refuses_what_is_not_there(wrt):
    with pytest.raises(GraphError, match=f"no {wrt[0]} {wrt[1]}"):
        differentiated("graph(%x: f32[2]) { return %x }", wrt)


def test_a_bitcast_is_refused_even_beside_a_smooth_path():
    bits = "%i = bitcast(%x, dtype=i32) %f = bitcast(%i, dtype=f32) %y = add(%x, %f)"
    with pytest.raises(GraphError, match="bitcast"):
        differentiated(f"graph(%x: f32[2]) {{ {bits} return %y }}", ("input", 0))


def test_products_and_convolutions_have_their_own_kind_as_gradients():
    conv = "strides=[2], padding=[[1,1]], dilations=[1], input_dilations=[1], groups=2"
    graph = differentiated(
        f"""graph(%x: f32[2,9,4], %w: f32[3,2,6], %m: f32[6,5]) {{
            %c = conv(%x, %w, {conv}) %y = matmul(%c, %m) return %y }}""",
        *(("input", n) for n in range(3)),
    )
    views = {"constant", "broadcast", "reshape", "transpose", "reverse"}
    assert sorted(op for op in ops(graph) if op not in views) == ["conv"] * 3 + ["matmul"] * 3


def test_the_gradient_of_a_split_is_a_concat():
    graph = differentiated(
        """graph(%x: f32[4]) {
            %a = slice(%x, starts=[0], strides=[1], shape=[2])
            %b = slice(%x, starts=[2], strides=[1], shape=[2]) %y = mul(%a, %b) return %y }""",
        ("input", 0),
    )
    assert graph.outputs[1].op == "concat"


X = np.array([0.0, 2.0, 2.0, -1.0])
CONVENTIONS = {
    "stop_gradient": (lambda x: x * ng.stop_gradient(x), X),
    "nothing but stop_gradient": (lambda x: ng.argmax(ng.stop_gradient(x)) * 1.0, [0, 0, 0, 0]),
    "relu at zero": (ng.relu, [0, 1, 1, 0]),
    "max shares ties": (ng.max, [0, 0.5, 0.5, 0]),
    "max_pool favours the first": (lambda x: ng.max_pool(x[None, None], 4), [0, 1, 0, 0]),
    "steps are flat": (lambda x: ng.floor(x) + ng.sign(x), [0, 0, 0, 0]),
    "indices are constants": (lambda x: x[ng.argmin(x)], [0, 0, 0, 1]),
    "through float32": (lambda x: x.astype("float32") * 3, [3, 3, 3, 3]),
}


@pytest.mark.parametrize(("function", "expected"), CONVENTIONS.values(), ids=CONVENTIONS)
def test_conventions(function, expected):
    np.testing.assert_array_equal(evaluate(lambda x: ng.grad(function(x), x), X), expected)


def test_an_intermediate_and_a_delta():
    def function(x):
        hidden = x * 3
        (total,) = ng.scan(lambda total, row: total + row * hidden, [x * 0], [np.ones((2, 4))])
        return ng.grad(total, [hidden, x], delta=X)

    np.testing.assert_array_equal(evaluate(function, X), [X * 2, X * 6])


REFUSED = {
    "argmax": lambda x: ng.argmax(x).astype("float32"),
    "conversion to i32": lambda x: x.astype("int32") * 0.5,
    "comparison": lambda x: ng.where(x > 0, 1.0, 2.0),
    "argmin": lambda x: ng.scan(lambda row: ng.argmin(row) * 1.0, [], [x[None]])[0],
}


@pytest.mark.parametrize("culprit", REFUSED)
def test_a_gradient_through_something_that_has_none_is_refused_by_name(culprit):
    x = ng.Graph().input("pixels", 4)
    with pytest.raises(GraphError, match=f"'pixels' .*{culprit}"):
        ng.grad(REFUSED[culprit](x), x)


def test_integers_are_refused_on_either_side():
    graph = ng.Graph()
    x, ids = graph.input("x", 4), graph.input("ids", 2, "int64")
    with pytest.raises(GraphError, match=r"'ids' is i64\[2\]"):
        ng.grad(x[ids], ids)
    with pytest.raises(GraphError, match="argmax gives i64"):
        ng.grad(ng.argmax(x), x)


def onnx_model(weight):
    nodes = [
        helper.make_node("MatMul", ["x", "fc.weight"], ["y"]),
        helper.make_node("ReduceSumSquare", ["y"], ["loss"], keepdims=0),
        helper.make_node("ArgMax", ["y"], ["label"], axis=1, keepdims=0),
    ]
    graph = helper.make_graph(
        nodes,
        "with_loss",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [2, 3])],
        [
            helper.make_tensor_value_info("loss", TensorProto.FLOAT, []),
            helper.make_tensor_value_info("label", TensorProto.INT64, [2]),
        ],
        [numpy_helper.from_array(weight, "fc.weight")],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])


@pytest.mark.parametrize("at_run_time", [[], ["fc.weight"]])
def test_an_onnx_model_is_differentiated_in_a_build(at_run_time):
    rng = np.random.default_rng(0)
    x, w = rng.standard_normal((2, 3), np.float32), rng.standard_normal((3, 4), np.float32)
    grad = {"of": "loss", "wrt": ["x", "fc.weight"]}
    model = ngbuild.compile(onnx_model(w), inputs=at_run_time, grad=grad)
    results = model.run({"x": x, **dict.fromkeys(at_run_time, w)})
    np.testing.assert_allclose(results["grad/x"], 2 * x @ w @ w.T, atol=1e-5)
    np.testing.assert_allclose(results["grad/fc.weight"], 2 * x.T @ x @ w, atol=1e-5)


def test_a_build_refuses_the_gradient_of_a_label():
    with pytest.raises(NgbuildError, match="argmax"):
        ngbuild.compile(onnx_model(np.ones((3, 4), "f")), grad={"of": "label", "wrt": ["x"]})
