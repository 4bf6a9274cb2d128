"""Each fault in a file is one `ModelError` that names the file, and the node if there is one."""

import copy
import gzip
import json
import math
import random

import numpy as np
import pytest

from ngbuild.errors import DivisionByZeroError, IndexOutOfRangeError, ModelError
from ngbuild.frontends import ngraph
from ngbuild.frontends.ngraph import document
from ngbuild.frontends.options import ImportOptions
from ngbuild.ir.interpreter import Interpreter
from ngbuild.passes import OPTIMISATIONS
from tests.backend.compiling import run_passes
from tests.graphs import Example
from tests.ngraph.corpus import cases, needs_corpus
from tests.ngraph.documents import binary, constant, function, load, node, parameter

X, IMAGE = parameter("x", 2, 3), parameter("image", 1, 1, 4)
WINDOW = {"window_shape": [2], "window_movement_strides": [1]}
HUGE = {"padding_below": [2**31], "padding_above": [0]}


def main(*nodes, **keys):
    return [{**function("main", X, IMAGE, *nodes), **keys}]


def nested(depth, calls):
    functions = [function("f0", X)]
    for level in range(depth):
        names = ["x", *(f"y{n}" for n in range(calls))]
        nodes = [
            node(names[n + 1], "FunctionCall", names[n], function=f"f{level}") for n in range(calls)
        ]
        functions.append(function(f"f{level + 1}", X, *nodes))
    return functions


BAD = {
    "not valid JSON: Expecting value": b"",
    "not valid JSON.*line 2": b'[{"name":\n "f", "ops',
    "not valid JSON.*decode": b"[\xff\xfe\xfd\xfc]",
    "nested too deeply": b"[" * 200_000,
    "gzip data is damaged or cut off": gzip.compress(b"[]" * 99)[:20],
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n",
    "list of functions": {"ops": []},
    "function 1: expected an object": [3],
    "function 'main': it has no 'ops'": [{"name": "main"}],
    "earlier function has this name": main() * 2,
    "node 'x': an earlier node has this name": main(X),
    "'a' has the unknown op 'Tanhh' .did you mean 'Tanh'.*'b' has the unknown op 'TopK'": main(
        node("a", "Tanhh", "x"), node("b", "TopK", "a")
    ),
    "node 'y' .Abs.: there is no node 'z'": main(node("y", "Abs", "z")),
    "node 'y'.*'z' comes after it, or in a cycle": main(
        node("y", "Abs", "z"), node("z", "Abs", "y")
    ),
    "node 'y'.*'y' comes after it, or in a cycle": main(node("y", "Abs", "y")),
    "node 'y'.*no earlier function is called 'main'": main(
        node("y", "FunctionCall", function="main")
    ),
    "node 'y'.*takes 2 inputs, not 1": main(node("y", "Add", "x")),
    r"node 'y'.*f32\[2,3\] and f32\[1,1,4\]": main(node("y", "Add", "x", "image")),
    "node 'y'.*do not contract": main(node("y", "Dot", "x", "x")),
    "node 'y'.*does not fit axes": main(node("y", "Broadcast", "x", shape=[3, 2, 2], axes=[0])),
    "node 'y'.*axis 2 does not exist": main(node("y", "Sum", "x", reduction_axes=[2])),
    "node 'y'.*it has no 'axis'": main(node("y", "Concat", "x")),
    "node 'y'.*'axis' must be an integer": main(node("y", "Concat", "x", axis=0.5)),
    "node 'y'.*does not lie in": main(
        node("y", "Slice", "x", lower_bounds=[0, 0], upper_bounds=[2, 4], strides=[1, 2])
    ),
    "node 'y'.*has no 'padding_above'": main(
        node("y", "MaxPool", "image", padding_below=[0], **WINDOW)
    ),
    "node 'y'.*wholly in the padding": main(
        node("y", "AvgPool", "image", padding_below=[0], padding_above=[2], **WINDOW)
    ),
    "node 'y'.*has no output 1": main(node("y", "GetOutputElement", "x", n=1)),
    "node 'y'.*'half' is not an element type": main(parameter("y", type="half")),
    "node 'y'.*needs 2 values, not 1": main({**constant("y", [1, 2]), "value": ["1"]}),
    "node 'y'.*not a number": main(constant("y", ["one"])),
    r"node 'y'.*must map two f32\[\]": [
        binary("f", "Add", "double"),
        *main(constant("z", 0), node("y", "Reduce", "x", "z", function="f", reduction_axes=[])),
    ],
    "each Parameter once, unlike 'image'": main(parameters=["x"]),
    "'result': there is no node 'y'": main(result=["y"]),
    "mixes Result nodes": main(node("y", "Result", "x"), result=["x", "y"]),
    "node 'y'.*limit of 16 axes": main(parameter("y", *[1] * 17)),
    "node 'y'.*from 0 up to the limit": main(parameter("y", 10**30)),
    r"node 'y'.*\[0, 65536, 65536\] is beyond the limit": main(parameter("y", 0, 2**16, 2**16)),
    "node 'y' .Dot.*beyond the limit": main(
        parameter("z", 2**20), node("y", "Dot", "z", "z", reduction_axes_count=0)
    ),
    "node 'y' .MaxPool.*beyond the limit": main(
        node("y", "MaxPool", "image", window_shape=[1], window_movement_strides=[2**31], **HUGE)
    ),
    "node 'y0'.*nest beyond the limit of 32": nested(1000, calls=1),
    "node 'y.*limit of 1,000,000 nodes": nested(30, calls=2),
}


@pytest.mark.parametrize("message", BAD)
def test_a_fault_is_named(message, tmp_path):
    with pytest.raises(ModelError, match=rf"graph\.json: .*{message}"):
        load(tmp_path, BAD[message])


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ModelError, match=r"absent\.json: No such file"):
        ngraph.load(tmp_path / "absent.json", ImportOptions())


def test_decompression_stops_at_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(document, "MAX_TEXT_BYTES", 2**20)
    with pytest.raises(ModelError, match="limit of 1 MiB"):
        load(tmp_path, gzip.compress(b" " * 2**21) + b"reading this far would raise another error")


def test_nesting_up_to_the_limit_works(tmp_path):
    (graph,) = run_passes(load(tmp_path, nested(31, calls=1)).module, OPTIMISATIONS).graphs
    assert graph.outputs == graph.parameters


JUNK = [
    None,
    True,
    -1,
    0,
    1,
    2,
    3,
    2**31,
    10**400,
    0.5,
    math.nan,
    "",
    "char",
    "double",
    [],
    [0],
    {},
]


def places(container):
    for key in range(len(container)) if isinstance(container, list) else container:
        if key not in ("outputs", "cacheable", "value"):
            yield container, key
            if isinstance(container[key], list | dict):
                yield from places(container[key])


def mutate(functions, rng):
    choices = list(places(functions))
    container, key = rng.choice(choices)
    other, other_key = rng.choice(choices)
    kind = rng.randrange(5)
    if kind == 0:
        del container[key]
    elif kind == 1:
        container[key] = copy.deepcopy(rng.choice([*JUNK, other[other_key]]))
    elif kind == 2 and isinstance(container, list):
        container.insert(key, copy.deepcopy(container[key]))
    elif numbers := [(c, k) for c, k in choices if type(c[k]) is int]:
        container, key = rng.choice(numbers)
        container[key] += rng.choice([-2, -1, 1, 2])


def is_modest(graph):
    return all(math.prod(filter(None, x.shape)) < 10**5 for x in graph.numbering)


@needs_corpus
@pytest.mark.parametrize("rounds", [1, pytest.param(8, marks=pytest.mark.slow)])
def test_a_mutated_graph_is_refused_or_runs(rounds, tmp_path):
    rng, ran = random.Random(rounds), 0
    texts = [
        text for case in cases("ops", "edges").values() if len(text := case.graph_text()) < 9000
    ]
    for text in texts * rounds:
        functions = json.loads(text)
        mutate(functions, rng)
        try:
            model = load(tmp_path, functions)
        except ModelError:
            continue
        if is_modest(model.module.graphs[0]):
            (graph,) = run_passes(model.module, OPTIMISATIONS).graphs
            inputs = [np.asarray(Example().random(x.shape, x.dtype)) for x in graph.parameters]
            try:
                outputs = Interpreter(model.weights).run(graph, *inputs)
            except (DivisionByZeroError, IndexOutOfRangeError):
                continue
            assert [y.shape for y in outputs] == [y.shape for y in graph.outputs]
            ran += 1
    assert ran > 20 * rounds
