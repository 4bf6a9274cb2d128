import importlib
import subprocess
import sys

import pytest

from tests.tasks.projects import ROOT


@pytest.fixture(scope="session")
def _example_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugins")
    options = ["--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--target", folder]
    command = [sys.executable, "-m", "pip", "install", *options, ROOT / "examples/numpy-backend"]
    subprocess.run(command, check=True)
    return folder


@pytest.fixture
def example_plugin(_example_folder, monkeypatch):
    """The example, installed by pip where this process and those that it starts find it."""
    monkeypatch.syspath_prepend(_example_folder)
    monkeypatch.setenv("PYTHONPATH", str(_example_folder), prepend=":")
    importlib.invalidate_caches()
    return _example_folder
