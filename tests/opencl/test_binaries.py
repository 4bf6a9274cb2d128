"""The cache of device binaries."""

import numpy as np
import pytest

from ngbuild.ir import build
from ngbuild.runtime import load
from ngbuild.runtime.opencl import binaries, programs
from tests.graphs import Example
from tests.tasks.projects import contents

X = np.arange(6, dtype=np.int32)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NGBUILD_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "opencl-1"


@pytest.fixture
def compiled(gpu, cache, tmp_path, monkeypatch):
    """Loads and checks a model with a kernel for each addend. Returns how many it compiled here."""
    real, counts = programs.Programs._compile, []

    def counting(self, sources):
        counts.append(len(sources))
        real(self, sources)

    def compiled(*addends, threads=1):
        e, folder = Example(), tmp_path / f"artifact{addends}"
        x = e.given(X)
        folder.mkdir(exist_ok=True)
        gpu.write(folder, e.module([build.reverse(x, [0]) + n for n in addends]))
        before, _ = contents(folder), counts.clear()
        np.testing.assert_array_equal(load(folder, threads)(X), [X[::-1] + n for n in addends])
        assert contents(folder) == before
        return sum(counts)

    monkeypatch.setattr(programs.Programs, "_compile", counting)
    return compiled


def test_only_new_kernels_are_compiled(compiled):
    assert [compiled(1, 2), compiled(1, 2), compiled(2, 3), compiled(3, 1)] == [2, 0, 1, 0]


def test_other_options_or_another_driver_compile_again(compiled, monkeypatch):
    assert compiled(1) == 1
    monkeypatch.setattr(programs, "options_for", lambda device: ["-w"])
    assert [compiled(1), compiled(1)] == [1, 0]
    monkeypatch.setattr(programs.Device.open().cl.Device, "driver_version", "the next")
    assert [compiled(1), compiled(1)] == [1, 0]


@pytest.mark.parametrize("suffix", ["bin", "key"])
@pytest.mark.parametrize("damage", [lambda x: x[: len(x) // 2], lambda x: x[:-9] + b"0" * 9, None])
def test_a_damaged_entry_is_replaced(compiled, cache, suffix, damage):
    compiled(1)
    (path,) = cache.glob(f"*.{suffix}")
    path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    assert [compiled(1), compiled(1)] == [1, 0]


def test_a_binary_that_the_driver_refuses_is_replaced(compiled, monkeypatch):
    real = binaries.Binaries.put
    with monkeypatch.context() as patch:
        patch.setattr(binaries.Binaries, "put", lambda self, keys, _: real(self, keys, b"junk" * 9))
        compiled(1)
    assert [compiled(1), compiled(1)] == [1, 0]


def test_a_cache_that_cannot_be_written_only_costs_time(compiled, cache):
    cache.parent.write_text("a file in the way")
    assert [compiled(1), compiled(1)] == [1, 1]


def test_a_failed_write_leaves_nothing(compiled, cache, monkeypatch):
    def full(*paths):
        raise OSError("no space left")

    monkeypatch.setattr(binaries.os, "replace", full)
    assert compiled(1) == 1
    assert not list(cache.iterdir())


def test_the_binaries_that_were_used_last_are_kept(compiled, cache, monkeypatch):
    compiled(1)
    monkeypatch.setattr(binaries, "_MOST_BYTES", sum(map(len, contents(cache).values())) * 1.5)
    assert [compiled(2), compiled(2), compiled(1)] == [1, 0, 1]


def test_other_processes_share_the_work_and_may_fail(compiled, monkeypatch):
    monkeypatch.setattr(programs, "_WORTH_A_PROCESS", 1)
    assert compiled(1, 2, threads=2) == 1
    monkeypatch.setattr("sys.executable", "/no/such/python")
    assert compiled(3, 4, threads=2) == 2
