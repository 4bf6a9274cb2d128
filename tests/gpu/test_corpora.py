"""Graphs from outside this project on a GPU: the ONNX pitfalls, and those recorded from nGraph."""

import os

import numpy as np
import pytest

from ngbuild.frontends import ngraph, onnx
from ngbuild.frontends.options import ImportOptions
from tests.ngraph.corpus import cases, needs_corpus
from tests.onnx.models import PITFALLS, assert_same

pytestmark = pytest.mark.slow

RECORDED = cases("ops", "edges")
STRIDE = 1 if os.environ.get("NGBUILD_REQUIRE_GPU") else 3  # the stand-in compiles each kernel too


@pytest.mark.parametrize("folder", PITFALLS, ids=lambda folder: folder.name)
def test_pitfall(gpu, folder):
    with np.load(folder / "data.npz") as data:
        fed = tuple(key[3:] for key in data if key.startswith("in:"))
        model = onnx.load(folder / "model.onnx", ImportOptions(inputs=fed))
        inputs = [data[f"in:{name}"] for name in model.names.inputs]
        expected = [data[f"out:{name}"] for name in model.names.outputs]
    assert_same(gpu.compile(model.module, model.weights)(*inputs), expected, rtol=1e-3, atol=1e-4)


@needs_corpus
@pytest.mark.parametrize("name", list(RECORDED)[::STRIDE])
def test_recorded(gpu, name):
    case = RECORDED[name]
    model = ngraph.load(case.graph_path, ImportOptions())
    case.compare(list(gpu.compile(model.module, model.weights)(*case.inputs().values())))
