"""Kernels on Oclgrind, a simulated device that reports races, divergent barriers and bad accesses.

PoCL runs the items of a work-group one after another, so it would hide those.
"""

import re
from pathlib import Path

import pytest

from tests.gpu.test_suite import CASES
from tests.opencl.harness import python, sampled

pytestmark = pytest.mark.slow

LIBRARY = Path("/usr/lib/oclgrind/liboclgrind-rt-icd.so")
QUICK = ("linear-ragged", "attention-padded", "vector_rows", "contended_scatter", "unaligned_steps")
CASE = """
from tests.gpu.test_suite import write
from tests.graphs import assert_same
from tests.opencl import harness
example, module = write(sys.argv[1])
assert_same(harness.run(example, module), example.interpret(module))
print("right")
"""


@pytest.fixture
def simulated(gpu, tmp_path):
    if not LIBRARY.exists():
        pytest.skip("Oclgrind is not installed: apt install oclgrind")
    (tmp_path / "oclgrind.icd").write_text(f"{LIBRARY}\n")
    checks = dict.fromkeys(["OCLGRIND_DATA_RACES", "OCLGRIND_UNIFORM_WRITES"], "1")
    return {"OCL_ICD_VENDORS": str(tmp_path), "NGBUILD_OPENCL_DEVICE": "oclgrind", **checks}


@pytest.mark.parametrize("name", sampled(CASES, len(CASES), QUICK))
def test_case(simulated, name):
    output = python(CASE, name, **simulated)
    assert re.sub(r"\d+ warnings? generated.\n", "", output) == "right\n"  # it ignores -w


def test_it_finds_a_missing_barrier(simulated):
    broken = "from tests.opencl import harness\nharness.PRELUDE += '#define barrier(x)\\n'"
    assert "data race" in python(broken + CASE, "linear-ragged", **simulated)


def test_a_plain_build_fits_a_device_with_little_local_memory(simulated):
    script = """
import ngbuild, ngbuild.api as ng
graph = ng.Graph()
a = graph.input("a", (40, 40))
graph.output("y", a @ a)
print(ngbuild.compile(graph, "opencl")(np.ones((40, 40)))[0].mean())
"""
    assert python(script, OCLGRIND_LOCAL_MEM_SIZE="1024", **simulated) == "40.0\n"
