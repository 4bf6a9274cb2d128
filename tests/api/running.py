"""Run a function on tensors through the interpreter."""

import numpy as np

import ngbuild.api as ng
from ngbuild.frontends.options import ImportOptions
from ngbuild.ir.interpreter import Interpreter
from ngbuild.ir.verify import verify


def interpret(graph, *arrays):
    model = graph.to_model(ImportOptions())
    verify(model.module)
    return Interpreter(model.weights).run(model.module.graphs[0], *arrays)


def evaluate(function, *arrays):
    """Its result, or a list of them if it returns one."""
    graph, arrays = ng.Graph(), list(map(np.asarray, arrays))
    results = function(*(graph.input(f"x{n}", x.shape, x.dtype) for n, x in enumerate(arrays)))
    single = isinstance(results, ng.Tensor)
    for n, result in enumerate([results] if single else results):
        graph.output(f"y{n}", result)
    outputs = interpret(graph, *arrays)
    return outputs[0] if single else outputs
