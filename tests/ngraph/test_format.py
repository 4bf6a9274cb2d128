"""What the recorded corpus does not show, and what must hold where it is absent."""

import gzip
import json

import pytest

import ngbuild
from ngbuild.frontends.ngraph.reader import SUPPORTED
from ngbuild.passes import OPTIMISATIONS
from tests.backend.compiling import run_passes
from tests.ngraph.documents import binary, constant, function, load, node, parameter, run
from tests.passes.rewrites import ops

X = parameter("x", 3)
SCALED = [function("main", X, constant("w", [1, 2, 3]), node("y", "Multiply", "x", "w"))]


def test_there_are_77_ops():
    assert len(SUPPORTED) == 77


OBJECT = {"bitwidth": 32, "c_type_string": "float", "is_real": True, "is_signed": True}


@pytest.mark.parametrize(
    "spelling",
    [
        {"element_type": OBJECT, "shape": [3]},
        {"value_type": {"element_type": OBJECT, "shape": [3]}},
        {"value_type": {"element_type": "float", "shape": [3]}},
    ],
)
def test_older_ages_give_the_same_graph(spelling, tmp_path):
    nodes = [
        node("w", "Constant", value=["1.000000", "2", "3e0"], **spelling),
        node("x", "Parameter", **spelling),
        node("y", "Multiply", "x", "w", value_type="ignored"),
    ]
    assert load(tmp_path, [function("old", *nodes)]).module == load(tmp_path, SCALED).module


@pytest.mark.parametrize(
    "encode", [lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"), gzip.compress]
)
def test_encodings(encode, tmp_path):
    model = load(tmp_path, encode(json.dumps(SCALED, indent=1).encode()))
    assert run(model, [2, 2, 2]) == [[2, 4, 6]]


def test_a_compressed_file_builds(tmp_path):
    path = tmp_path / "scaled.json.gz"
    path.write_bytes(gzip.compress(json.dumps(SCALED).encode()))
    assert ngbuild.compile(path).run({"x": [2.0, 2.0, 2.0]})["y"].tolist() == [2, 4, 6]


def test_scalars_are_literals_and_other_constants_weights(tmp_path):
    nodes = constant("one", 1), constant("small", [1]), constant("unused", [1])
    model = load(tmp_path, [function("main", *nodes, result=["one", "small", "one"])])
    assert ops(model.module.graphs[0]) == ["constant", "weight"]
    assert (model.names.weights, model.names.outputs) == (("small",), ("one", "small", "one.2"))


def test_integer_constants_are_read_as_doubles(tmp_path):
    nodes = constant("a", ["9007199254740993", "-2.9"], "int64_t"), constant("b", [-1], "uint8_t")
    assert run(load(tmp_path, [function("main", *nodes, result=["a", "b"])])) == [
        [2**53, -2],
        [255],
    ]


def test_options_reach_inner_nodes_and_constants(tmp_path):
    nodes = X, node("y", "FunctionCall", "x", function="main"), node("z", "Negative", "y")
    model = load(tmp_path, [*SCALED, function("outer", *nodes)], inputs=("main/w",), outputs=("y",))
    assert (model.names.inputs, model.weights) == (("x", "main/w"), ())
    assert run(model, [1, 2, 3], [5, 5, 5]) == [[5, 10, 15]]


def test_ops_that_ngraph_could_not_run(tmp_path):
    nodes = [
        *(parameter(name, 2, type="int32_t") for name in "ab"),
        node("rest", "Remainder", "a", "b"),
        node("sum", "AllReduce", "rest"),
        node("y", "StopGradient", "sum"),
    ]
    assert run(load(tmp_path, [function("main", *nodes)]), [-7, 7], [2, -4]) == [[-1, 3]]


def test_ngraphs_own_bugs_are_not_copied(tmp_path):
    window = {"window_shape": [2], "window_movement_strides": [1]}
    nodes = [
        parameter("x", 1, 1, 3, type="int8_t"),
        node("mean", "AvgPool", "x", **window),
        node("floats", "Convert", "x", target_type="double"),
        node("place", "ArgMax", "floats", axis=2, index_element_type="int32_t"),
    ]
    model = load(tmp_path, [function("main", *nodes, result=["mean", "place"])])
    assert run(model, [[[-4, -1, -9]]]) == [[[[-2, -5]]], [[1]]]


def spelt_out_batch_norm():
    vectors = [
        node(f"all {name}", "Broadcast", name, shape=[1, 2, 4], axes=[0, 2]) for name in "gbmv"
    ]
    return [
        *vectors,
        constant("eps", 0.5),
        node("all eps", "Broadcast", "eps", shape=[1, 2, 4], axes=[0, 1, 2]),
        node("padded", "Add", "all v", "all eps"),
        node("deviation", "Sqrt", "padded"),
        node("centred", "Subtract", "conv", "all m"),
        node("normal", "Divide", "centred", "deviation"),
        node("scaled", "Multiply", "all g", "normal"),
        node("norm", "Add", "scaled", "all b"),
    ]


@pytest.mark.parametrize(
    "norm",
    [[node("norm", "BatchNorm", "g", "b", "conv", "m", "v", eps=0.5)], spelt_out_batch_norm()],
)
def test_a_batch_norm_folds_into_its_convolution_however_it_is_spelt(norm, tmp_path):
    steps = {"window_movement_strides": [1], "window_dilation_strides": [1]}
    nodes = [
        parameter("x", 1, 3, 4),
        constant("w", [[[1], [2], [3]], [[4], [5], [6]]]),
        *(constant(name, [1, 2]) for name in "gbmv"),
        node("conv", "Convolution", "x", "w", padding_below=[0], padding_above=[0], **steps),
        *norm,
    ]
    module = load(tmp_path, [function("main", *nodes)]).module
    (graph,) = run_passes(module, (*OPTIMISATIONS, "split-weights")).graphs
    assert [op for op in ops(graph) if op not in ("weight", "transpose", "broadcast")] == [
        "conv",
        "add",
    ]


def folding(*functions, type="float"):
    nodes = parameter("x", 3, type=type), constant("initial", 10, type)
    fold = node("y", "Reduce", "x", "initial", function="f", reduction_axes=[0])
    return [*functions, function("main", *nodes, fold)]


@pytest.mark.parametrize(
    ("op", "type", "primitive", "expected"),
    [
        ("Add", "float", "reduce", 16),
        ("Multiply", "float", "reduce", 60),
        ("Minimum", "int32_t", "reduce", 1),
        ("Minimum", "float", "fold_window", 1),  # a NaN restarts nGraph's, so order matters
        ("Subtract", "float", "fold_window", 4),
    ],
)
def test_only_folds_in_any_order_become_reductions(op, type, primitive, expected, tmp_path):
    model = load(tmp_path, folding(binary("f", op, type), type=type))
    assert primitive in ops(model.module.graphs[0])
    assert run(model, [1, 2, 3]) == [expected]


def test_a_fold_may_call_functions_and_use_tensors(tmp_path):
    nodes = [
        *map(parameter, "ab"),
        node("pair", "Broadcast", "b", shape=[2], axes=[0]),
        constant("factors", [1, 2]),
        node("thrice", "Dot", "pair", "factors"),
        node("y", "FunctionCall", "a", "thrice", function="minus"),
    ]
    model = load(tmp_path, folding(binary("minus", "Subtract"), function("f", *nodes)))
    assert run(model, [1, 2, 3]) == [-8]
    assert ngbuild.compile(tmp_path / "graph.json")([1.0, 2.0, 3.0]) == (-8,)
