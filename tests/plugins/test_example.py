"""The example plugin, on the suite that every backend must pass."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import ngbuild
from ngbuild.errors import BuildError, InputError
from tests.backend.building import as_model
from tests.backend.cases import CASES
from tests.graphs import Example, assert_same
from tests.tasks.projects import Net

pytestmark = pytest.mark.usefixtures("example_plugin")

# The ops that it may refuse. A case that has one runs with the interpreter as its fallback.
SKIPS = {
    *(
        "argreduce",
        "argsort",
        "cumulate",
        "erf",
        "gather",
        "pad",
        "scan",
        "scatter",
        "update_slice",
    ),
    *("conv", "fold_window", "reduce_window", "select_and_scatter"),
}


@pytest.mark.parametrize(
    "name",
    [pytest.param(x, marks=pytest.mark.slow if n % 6 else []) for n, x in enumerate(CASES)],
)
def test_case(name):
    example = Example()
    module = example.module(CASES[name](example))
    try:
        model = ngbuild.compile(as_model(example, module), "numpy")
    except BuildError as error:
        refused = set(re.findall(r"^the (\w+).* cannot run: numpy: ", str(error), re.MULTILINE))
        assert refused and refused <= SKIPS, error
        model = ngbuild.compile(as_model(example, module), "numpy+interpreter")
    assert_same(model(*example.inputs), example.interpret(module))


def test_its_artifact_moves_and_has_the_usual_checks(project, tmp_path):
    project.save(Net(batch="n"))
    project.pipeline("targets: numpy, dims: {n: [2, 5]}, verify: true")
    project.build()
    moved = shutil.move(project.artifact("net", "numpy"), tmp_path / "moved")
    shutil.rmtree(project.store)
    model = ngbuild.runtime.load(moved, verify=True)
    Net().check(model, 2)
    Net().check(model, 5)
    with pytest.raises(InputError, match=r"'x' has shape \(3, 6\)"):
        model(np.ones((3, 6), np.float32))


def test_new_weights_generate_nothing(project):
    assert project.build("-t", "numpy").ran("compile")
    assert not project.build("-t", "numpy").ran()
    net = project.save(Net(seed=1))
    assert project.build("-t", "numpy").stages == {"import", "weights", "package"}
    net.check(project.load("net", "numpy"))


def test_results_belong_to_the_caller():
    e = Example()
    x, w = e.input(3), e.weight(3)
    outputs = ngbuild.compile(as_model(e, e.module([x, w, x])), "numpy")(*e.inputs)
    assert all(y.flags.writeable and y.flags.owndata for y in outputs)
    assert not np.shares_memory(outputs[0], e.inputs[0])


def test_a_split_artifact_of_format_1_with_a_plugin_still_runs():
    """It was built for numpy+interpreter, from `weights[ids] * 2 + x` with weights 0, 10, 20."""
    model = ngbuild.runtime.load(Path(__file__).with_name("split-format-1"), verify=True)
    assert model([2, 0], [1, 2])[0].tolist() == [41, 2]
