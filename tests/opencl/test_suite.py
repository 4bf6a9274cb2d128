"""The backend suite and graphs from outside this project, on OpenCL. No case is excused."""

import pytest
from hypothesis import given

from ngbuild.ir import DType
from tests.backend.random_graphs import graphs
from tests.backend.test_random_graphs import examples
from tests.gpu import test_corpora, test_elementwise, test_suite
from tests.gpu.test_suite import CASES, write
from tests.graphs import assert_same
from tests.ngraph.corpus import needs_corpus
from tests.onnx.models import EXHAUSTIVE, PITFALLS
from tests.opencl.harness import sampled

QUICK = ("linear-ragged", "conv-first_layer", "attention-padded", "rows-ragged", "nested_scans")
TARGETS = {
    # Test-sized tensors get the schedules of large ones.
    "one-unit": {"multiprocessors": 1},
    "64-items": {"block_threads": 64},
    "16-items": {"block_threads": 16, "multiprocessors": 1},
    "1-item": {"block_threads": 1},
    "4K": {"block_memory": 4096},
}

test_bad_index = test_suite.test_an_index_out_of_range_is_an_error_and_the_model_stays_usable
test_division_by_zero = test_suite.test_an_integer_division_by_zero_is_an_error


@pytest.mark.parametrize("name", sampled(CASES, 5, QUICK))
def test_case(gpu, name):
    example, module = write(name)
    assert_same(gpu.run(example, module), example.interpret(module))


@pytest.mark.parametrize(
    "pair", sampled([f"{target}:{name}" for name in CASES for target in TARGETS], 29)
)
def test_case_on_another_device(gpu, pair):
    target, name = pair.split(":")
    example, module = write(name)
    assert_same(gpu.run(example, module, **TARGETS[target]), example.interpret(module))


@pytest.mark.slow
@examples(300 if EXHAUSTIVE else 25)
@given(case=graphs())
def test_random_graphs(gpu, case):
    test_suite.check_exactly(gpu, *case)


@pytest.mark.parametrize("dtype", sampled(DType, 3), ids=str)
def test_every_op(gpu, dtype):
    test_elementwise.test_every_op(gpu, dtype)


@pytest.mark.parametrize("folder", sampled(PITFALLS, 3), ids=lambda folder: folder.name)
def test_pitfall(gpu, folder):
    test_corpora.test_pitfall(gpu, folder)


@needs_corpus
@pytest.mark.parametrize("name", sampled(test_corpora.RECORDED, 12))
def test_recorded(gpu, name):
    test_corpora.test_recorded(gpu, name)
