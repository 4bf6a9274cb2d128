"""Write small nGraph documents, and read them back through the frontend."""

import json

import numpy as np

from ngbuild.frontends import ngraph
from ngbuild.frontends.options import ImportOptions
from ngbuild.ir.interpreter import Interpreter
from ngbuild.ir.verify import verify


def node(name, op, *inputs, **attributes):
    return {"name": name, "op": op, "inputs": list(inputs), "outputs": [f"{name}_0"], **attributes}


def parameter(name, *shape, type="float"):
    return node(name, "Parameter", element_type=type, shape=list(shape))


def constant(name, values, type="float"):
    texts = list(map(str, np.ravel(values)))
    return node(name, "Constant", element_type=type, shape=list(np.shape(values)), value=texts)


def function(name, *nodes, result=None):
    parameters = [each["name"] for each in nodes if each["op"] == "Parameter"]
    result = result or [nodes[-1]["name"]]
    return {"name": name, "ops": list(nodes), "parameters": parameters, "result": result}


def binary(name, op, type="float"):
    scalars = (parameter(operand, type=type) for operand in "ab")
    return function(name, *scalars, node("y", op, "a", "b"))


def load(folder, content, **options):
    """`content` is the file's bytes, or its list of functions."""
    path = folder / "graph.json"
    path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    model = ngraph.load(path, ImportOptions(**options))
    verify(model.module)
    return model


def run(model, *inputs):
    (graph,) = model.module.graphs
    arrays = [np.asarray(x, p.dtype.numpy) for x, p in zip(inputs, graph.parameters, strict=True)]
    return [y.tolist() for y in Interpreter(model.weights).run(graph, *arrays)]
