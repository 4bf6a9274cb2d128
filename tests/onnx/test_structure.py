"""What reaches the structure, and so rebuilds code when it changes, and what does not."""

import numpy as np

from ngbuild.ir.serial import dump_module
from tests.onnx.models import floats, imported, parse

LAYER = """
g (float[2, 4] x) => (uint8[8] y) {
  [product] a = MatMul(x, w)
  b = Add(a, bias)
  c = Relu(x)
  d = Mul(b, c)
  e = Reshape(d, shape)
  y = QuantizeLinear(e, scale, zero)
}"""


def _layer(seed=0, shape=(8,)):
    weights = {"w": floats(4, 4, seed=seed), "bias": floats(4, seed=seed) * seed}
    calibration = {"scale": np.array(0.1 + seed, np.float32), "zero": np.array(seed, np.uint8)}
    return parse(LAYER, shape=np.array(shape), **weights, **calibration)


def _structure(model):
    return dump_module(imported(model).module)


def test_weights_and_calibration_stay_out_of_it():
    assert _structure(_layer(seed=0)) == _structure(_layer(seed=1))
    assert imported(_layer()).names.weights == ("w", "bias", "scale", "zero")


def test_a_shape_is_part_of_it():
    assert _structure(_layer(shape=(8,))) != _structure(_layer(shape=(4, 2)))


def test_names_and_order_stay_out_of_it():
    model = _layer()
    graph = model.graph
    for value in (*graph.input, *graph.output, *graph.initializer, *graph.node):
        value.name = f"{value.name} é\n"
    for names in (names for node in graph.node for names in (node.input, node.output)):
        names[:] = [f"{name} é\n" for name in names]
    graph.node.reverse()
    graph.initializer.reverse()
    assert _structure(model) == _structure(_layer())


def test_nodes_remember_where_they_came_from():
    model = imported(_layer())
    (matmul,) = (node for node in model.module.graphs[0].nodes if node.op.name == "matmul")
    assert model.names.nodes[matmul.origin] == "product"


def test_shape_arithmetic_becomes_a_literal():
    model = imported(
        parse("""
        g (float[2, 16] x) => (float[2, 16] y) <int64[1] last = {-1}> {
          shape = Shape(x)
          depth = Gather(shape, last)
          real = Cast<to = 1>(depth)
          root = Sqrt(real)
          y = Div(x, root)
        }""")
    )
    literals = [node["value"] for node in model.module.graphs[0].nodes if "value" in node.attrs]
    assert [literal.array.tolist() for literal in literals] == [[4.0]]
    assert model.weights == ()


def test_a_long_chain_needs_no_recursion():
    steps = "\n".join(f"v{step + 1} = Neg(v{step})" for step in range(3000))
    model = imported(parse(f"g (float[2] v0) => (float[2] v3000) {{ {steps} }}"))
    assert len(model.module.graphs[0].nodes) == 3000
