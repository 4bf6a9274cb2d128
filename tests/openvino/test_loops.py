"""Bodies that OpenVINO's Loop gets wrong when it lets results share memory with parameters."""

import pytest

from ngbuild.ir import DType, build
from ngbuild.ir.graph import apply
from tests.graphs import Example, assert_same
from tests.openvino.harness import needs_openvino, run

pytestmark = needs_openvino

# Each takes two states, a row of a sequence and an invariant.
BODIES = {
    "in place of the row": lambda a, b, x, c: [apply("tanh", x + a), b],
    "in place of the invariant": lambda a, b, x, c: [build.softmax(c, 1) * a, b],
    "recurrent": lambda a, b, x, c: [apply("tanh", x + build.matmul(a, c)), b, a],
    "swap": lambda a, b, x, c: [b, a, a * x],
    "fibonacci": lambda a, b, x, c: [a + b, a],
    "delay": lambda a, b, x, c: [x, a, b],
    "one state twice": lambda a, b, x, c: [y := a + b * x, y, y],
    "shift": lambda a, b, x, c: [
        build.concat([build.slice_axis(a, 0, 1, 4), build.slice_axis(x, 0, 0, 1)], 0),
        c,
        b,
    ],
    "constants": lambda a, b, x, c: [build.full((4, 4), 2, a.dtype), a, build.iota([3]), b],
    "other types": lambda a, b, x, c: [a + x, b, a < x, build.convert(a * 9, DType.I8)],
    "reads nothing": lambda a, b, x, c: [build.full((4, 4), n, a.dtype) for n in (1, 2, 3)],
    "nothing": lambda a, b, x, c: [a + x, b, build.slice_axis(a, 0, 0, 0)],
}


@pytest.mark.parametrize("name", BODIES)
@pytest.mark.parametrize("reverse", [False, True])
def test_body(name, reverse):
    e = Example()
    operands = [e.input(4, 4), e.input(4, 4)], [e.input(5, 4, 4)], [e.input(4, 4)]
    module = e.module(build.scan(BODIES[name], *operands, reverse=reverse))
    assert_same(run(e, module, optimisations=()), e.interpret(module))


def test_a_loop_over_weights_with_scalar_and_empty_states():
    e = Example()
    states = [e.input(), e.input(0), e.input(dtype=DType.BOOL)]
    results = build.scan(lambda s, none, on, w: [s * w, none, ~on, on], states, [e.weight(3)])
    module = e.module(results)
    assert_same(run(e, module), e.interpret(module))
