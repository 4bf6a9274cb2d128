"""Seeded chains of element-wise ops of mixed types, behind the layers that OpenVINO fuses them to.

Numbers are whole, halves, NaN or infinite, so float32 is exact and any difference is a fault.
"""

import random

import numpy as np

from ngbuild.ir import DType, build
from ngbuild.ir.graph import apply
from tests.backend.random_graphs import Whole

F32, BOOL = DType.F32, DType.BOOL
TYPES = [F32, F32, F32, DType.F16, DType.I32, DType.I64, DType.I8, DType.U8, BOOL]


class Chains:
    def __init__(self, seed):
        self.rng, self.example, self.values = random.Random(seed), Whole(seed), []
        self.pick = self.rng.choice

    def operand(self, x):
        shape = [self.pick([n, n, 1]) for n in x.shape]
        per_channel = [1] * (x.rank - 1) + [x.shape[-1]]
        choices = [
            lambda: self.example.input(*shape, dtype=x.dtype),
            lambda: self.example.weight(*self.pick([shape, per_channel]), dtype=x.dtype),
            lambda: build.constant(self.pick([0, 1, 2, 3]), x.dtype),
            lambda: self.pick([y for y in self.values if y.type == x.type] or [x]),
        ]
        return self.pick(choices)()

    def pair(self, x):
        return self.rng.sample([x, self.operand(x)], 2)

    def unary(self, x):
        ops = ["neg", "abs", "sign", *["floor", "ceil", "round"] * x.dtype.is_float]
        return apply("not" if x.dtype is BOOL else self.pick(ops), x)

    def binary(self, x):
        ops = ["max", "min"] + ["add", "sub", "mul"] * (x.dtype is not BOOL)
        ops += ["and", "or", "xor"] * (not x.dtype.is_float)
        return build.elementwise(self.pick(ops), *self.pair(x))

    def divide(self, x):
        if x.dtype is BOOL:
            return x
        a, b = self.pair(x)
        b = build.select(build.elementwise("eq", b, 0), 7, b)  # either zero may win a `max`
        return apply("floor", a / b * 2) if x.dtype.is_float else a / b

    def compare(self, x):
        return build.elementwise(self.pick(["eq", "ne", "lt", "le"]), *self.pair(x))

    def select(self, x):
        return build.select(self.compare(x), *self.pair(x))

    def convert(self, x):
        return build.convert(x, self.pick(TYPES))

    def anchor(self, x):
        x, weight = build.convert(x, F32), self.example.weight
        depth, out = x.shape[-1], self.pick([1, 8, 19])
        choices = [
            lambda: build.matmul(x, weight(depth, out)),
            lambda: build.matmul(x, self.example.input(*x.shape[:-2], depth, out)),
            lambda: build.conv(x, weight(1, 2, depth, out), padding=[(0, 0), (1, 0)]),
            lambda: build.conv(x, weight(1, 1, 1, depth), groups=depth),
            lambda: build.reduce(x, self.pick(["add", "max"]), [self.rng.randrange(4)], True),
            lambda: build.reduce_window(
                x, "max", (1, 2, 1, 1), None, [(0, 0), (1, 0)] + [(0, 0)] * 2
            ),
            lambda: build.transpose(x, self.rng.sample(range(4), 4)),
        ]
        return self.pick(choices)()


def chain(seed):
    """An example, and a module over its inputs and weights."""
    writer = Chains(seed)
    e, pick = writer.example, writer.pick
    x = e.input(pick([1, 2]), pick([1, 3]), 5, pick([3, 8, 19]))
    if seed % 3 == 0:
        e.inputs[0].flat[:: pick([7, 23])] = pick([np.nan, np.inf, -np.inf])
    steps = [writer.unary, writer.divide, writer.compare, writer.select, writer.convert]
    steps += [writer.binary, writer.anchor] * 2
    writer.values.append(x)
    for _ in range(14):
        y = pick(steps)(writer.values[-1])
        (array,) = e.interpret(e.module(y))
        if y.shape[2:] and np.abs(array[np.isfinite(array)].astype("d")).max(initial=0) < 2000:
            writer.values.append(y)
    return e, e.module([writer.values[-1], pick(writer.values)])
