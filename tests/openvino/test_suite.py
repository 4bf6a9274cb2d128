"""The suite of every backend, and random graphs, against the interpreter."""

import pytest

from tests.backend.cases import CASES
from tests.graphs import Example, assert_same
from tests.openvino.harness import Refused, needs_openvino, run

pytestmark = needs_openvino


@pytest.mark.parametrize("name", CASES)
def test_case(name):
    example = Example()
    module = example.module(CASES[name](example))
    if name.endswith("-f64"):
        with pytest.raises(Refused, match="float64"):
            run(example, module)
    else:
        assert_same(run(example, module), example.interpret(module))
