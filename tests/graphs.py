"""Write small graphs with their data, and compare results."""

from dataclasses import dataclass, field

import numpy as np

from ngbuild.ir import DType, Graph, Module, TensorType, Value, build
from ngbuild.ir.interpreter import Interpreter


@dataclass
class Example:
    """Hands out inputs and weights, and keeps a seeded array for each."""

    seed: int = 0
    parameters: list = field(default_factory=list)
    inputs: list = field(default_factory=list)
    weights: list = field(default_factory=list)

    def __post_init__(self):
        self.rng = np.random.default_rng(self.seed)

    def random(self, shape, dtype):
        if dtype.is_float:
            return self.rng.standard_normal(shape).astype(dtype.numpy)
        low = -9 if dtype.is_signed else 0
        return self.rng.integers(low, 2 if dtype is DType.BOOL else 10, shape).astype(dtype.numpy)

    def given(self, array):
        self.inputs.append(np.asarray(array))
        self.parameters.append(build.parameter(TensorType.of(self.inputs[-1])))
        return self.parameters[-1]

    def input(self, *shape, dtype=DType.F32):
        return self.given(self.random(shape, dtype))

    def weight(self, *shape, dtype=DType.F32):
        self.weights.append(self.random(shape, dtype))
        return build.weight(len(self.weights) - 1, TensorType(dtype, shape))

    def module(self, outputs):
        return Module(
            (Graph(self.parameters, [outputs] if isinstance(outputs, Value) else outputs),)
        )

    def interpret(self, module):
        weights = self.weights
        if module.weights_program:
            weights = Interpreter(weights).run(module.weights_program)
        return Interpreter(weights).run(module.graphs[0], *self.inputs)


TOLERANCES = {"float16": 4e-3, "float32": 2e-5, "float64": 1e-12}


def assert_same(actual, expected):
    """Integers exactly; floats relative to the largest finite magnitude, with NaN in its place."""
    for got, wanted in zip(actual, expected, strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        if wanted.dtype.kind != "f":
            np.testing.assert_array_equal(got, wanted)
            continue
        largest = float(np.abs(wanted[np.isfinite(wanted)]).max(initial=0))
        np.testing.assert_allclose(got, wanted, 0, TOLERANCES[wanted.dtype.name] * largest)
