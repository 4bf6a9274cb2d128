"""The corpus on each backend. A sample runs by default, and the whole as a slow suite."""

import pytest

import ngbuild
from ngbuild.errors import DivisionByZeroError, IndexOutOfRangeError
from ngbuild.frontends import ngraph
from ngbuild.frontends.options import ImportOptions
from ngbuild.ir.interpreter import Interpreter
from ngbuild.passes import OPTIMISATIONS
from tests.backend.compiling import run_passes
from tests.ngraph.corpus import cases, needs_corpus
from tests.passes.rewrites import ops

pytestmark = needs_corpus

# For each backend, the cases that it fails, with the reason. A listed case that passes fails.
SKIPS = {"interpreter": {}, "cpu": {}}

SMALL = cases("ops", "edges")
CASES = {**SMALL, **cases("models")}
SAMPLE = {*list(SMALL)[::40], "models/mxnet.2rnn_layer_3lstm_cell"}
ERRORS = cases("errors")


def on_each_backend(names, quick):
    for backend, skips in SKIPS.items():
        for name in names:
            marks = [] if name in quick else [pytest.mark.slow]
            if name in skips:
                marks.append(pytest.mark.xfail(reason=skips[name], strict=True))
            yield pytest.param(backend, name, marks=marks)


def load(case):
    return ngraph.load(case.graph_path, ImportOptions())


def test_the_corpus_is_whole_and_the_skip_lists_name_its_cases():
    assert (len(CASES), len(ERRORS)) == (549 + 31, 8)
    assert all(name in CASES | ERRORS for skips in SKIPS.values() for name in skips)


@pytest.mark.parametrize("name", SMALL)
def test_as_imported(name):
    case, model = CASES[name], load(CASES[name])
    assert list(model.names.inputs) == list(case.inputs())
    case.compare(Interpreter(model.weights).run(model.module.graphs[0], *case.inputs().values()))


@pytest.mark.parametrize(("backend", "name"), list(on_each_backend(CASES, SAMPLE)))
def test_as_built(backend, name):
    case = CASES[name]
    case.compare(list(ngbuild.compile(case.graph_path, backend).run(case.inputs()).values()))


FAULTS = {
    "divide": (DivisionByZeroError, "division by zero"),
    "nonint": (IndexOutOfRangeError, "not a whole number"),
    "negative": (IndexOutOfRangeError, "index -1 is out of range"),
    "": (IndexOutOfRangeError, "index 30* is out of range for an axis of length 3"),
}


@pytest.mark.parametrize(("backend", "name"), list(on_each_backend(ERRORS, ERRORS)))
def test_errors_are_raised_at_run_time(backend, name):
    kind, message = next(fault for word, fault in FAULTS.items() if word in name)
    model = ngbuild.compile(ERRORS[name].graph_path, backend)
    with pytest.raises(kind, match=message):
        model.run(ERRORS[name].inputs())


@pytest.mark.parametrize(
    ("name", "steps", "products"),
    [
        ("1_lstm_cell_forward", [1], 1),
        ("3_lstm_cell_forward", [3, 3], 2),
        ("2rnn_layer_3lstm_cell", [3, 3], 2),
        ("rnn-10-step-fusion-test", [10, 10], 3),
        ("10_bucket_LSTM", [10, 10], 3),
        ("Seq2Seq_forward", [25], 1),
        ("batch_dot_3", [], 1),
    ],
)
def test_unrolled_exports_come_out_as_one_op_and_one_product_per_layer(name, steps, products):
    (graph,) = run_passes(load(CASES[f"models/mxnet.{name}"]).module, OPTIMISATIONS).graphs
    layers = [node for node in graph.nodes if node.op.name == "lstm"]
    assert [layer.operands[0].shape[0] for layer in layers] == steps
    assert ops(graph).count("matmul") == products
    assert not {"exp", "sigmoid", "tanh"}.intersection(ops(graph))
    for lower in layers[:-1]:
        assert [user.op.name for user in graph.users[lower.results[2]]] == ["matmul"]
