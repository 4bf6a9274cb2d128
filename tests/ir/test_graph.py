import numpy as np
import pytest

from ngbuild.errors import GraphError
from ngbuild.ir import DType, Graph, Kind, Module, TensorType, build
from ngbuild.ir.graph import apply, originating
from ngbuild.ir.interpreter import Interpreter
from ngbuild.ir.model import Model
from ngbuild.ir.ops import OPS
from ngbuild.ir.pattern import Rules, op
from ngbuild.ir.rewrite import rewrite
from ngbuild.ir.serial import dump_module
from ngbuild.ir.verify import verify, verify_rewrite

VECTOR = TensorType(DType.F32, (2,))


def test_every_op_has_exactly_one_meaning():
    for record in OPS.values():
        if record.name not in ("parameter", "weight"):
            assert (record.evaluate is None) == (record.kind is Kind.COMPOSITE), record
            assert (record.decompose is None) != (record.evaluate is None), record


def test_structure_ignores_the_order_of_the_source():
    def assemble(order):
        x, terms = build.parameter(VECTOR), {}
        for position, name in enumerate(order):
            with originating(position):
                terms[name] = x * build.weight(position, VECTOR)
        weights = [(name, np.full(2, ord(name), "f")) for name in order]
        return Model.assemble([Graph([x], [terms["a"], terms["b"]])], "x", "yz", weights, order)

    first, second = assemble("ab"), assemble("cba")
    assert dump_module(first.module) == dump_module(second.module)
    assert first.names == second.names
    assert [weight[0] for weight in second.weights] == [ord("a"), ord("b")]


def test_the_verifier_finds_what_type_rules_cannot():
    x = build.parameter(VECTOR)
    with pytest.raises(GraphError, match="parameter of another graph"):
        verify(Module((Graph([], [-x]),)))
    with pytest.raises(GraphError, match="weight 0 is"):
        verify(
            Module((Graph([], [build.weight(0, VECTOR), build.weight(0, VECTOR.with_shape([3]))]),))
        )
    with pytest.raises(GraphError, match="outputs changed"):
        verify_rewrite(Module((Graph([x], [x]),)), Module((Graph([x], [x < 0]),)))


def test_rules_also_see_what_rules_made_however_deep_the_graph():
    rules = Rules()
    rules.on(op("abs", "x"))(lambda match: apply("neg", apply("neg", match["x"])))
    rules.on(op("neg", op("neg", "x")))(lambda match: match["x"])
    y = x = build.parameter(VECTOR)
    for _ in range(5000):
        y = apply("abs", y)
    assert rewrite(Graph([x], [y]), rules).outputs == (x,)


def test_a_name_used_twice_matches_one_value_in_either_order():
    x, y = build.parameter(VECTOR), build.parameter(VECTOR)
    pattern = op("add", "a", op("neg", "a"))
    assert list(pattern.match(-x + x, {})) == [{"a": x}]
    assert not list(pattern.match(-x + y, {}))


def run(function, *arrays):
    arrays = [np.asarray(array) for array in arrays]
    return Interpreter().run(Graph.trace(function, map(TensorType.of, arrays)), *arrays)[0].tolist()


def test_meanings_that_differ_from_numpy():
    assert run(lambda a, b: a / b, [-7, 7], [2, -2]) == [-3, -3]
    assert run(lambda a, b: apply("rem", a, b), [-7, 7], [2, -2]) == [-1, 1]
    assert run(lambda x: build.convert(x, DType.I8), [-1.9, 300.0, np.nan]) == [-1, 127, 0]
    assert run(lambda x: build.pad(x, [(-1, 1)], 9, [1]), [1, 2, 3]) == [9, 2, 9, 3, 9]
    assert run(lambda x: apply("argsort", x, descending=True), [1, 2, 1, 2]) == [1, 3, 0, 2]
