"""Graphs with results recorded from nGraph. They are third-party data, kept outside the project."""

import importlib.util
import sys
from functools import cache
from pathlib import Path

import pytest

FOLDER = Path(__file__).resolve().parents[3] / "shared" / "ngraph"
needs_corpus = pytest.mark.skipif(not FOLDER.is_dir(), reason=f"no nGraph corpus at {FOLDER}")


@cache
def _loader():
    spec = importlib.util.spec_from_file_location("ngraph_corpus", FOLDER / "cases.py")
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    exec(compile((FOLDER / "cases.py").read_text(), spec.origin, "exec"), vars(module))
    return module


def cases(*groups):
    """The cases of some groups, by name. There are none where the corpus is absent."""
    return {case.name: case for case in _loader().cases(*groups)} if FOLDER.is_dir() else {}
