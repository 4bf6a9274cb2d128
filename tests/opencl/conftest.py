import pytest

from tests.opencl import harness


@pytest.fixture(scope="session")
def gpu():
    """In this folder, tests that are shared with CUDA run on OpenCL."""
    harness.require_device()
    return harness
