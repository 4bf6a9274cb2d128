"""The reference page is whole and true."""

import inspect
import re
from pathlib import Path

import ngbuild.api as ng

PAGE = (Path(__file__).parents[2] / "docs" / "python-api.md").read_text()


def test_its_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    assert examples
    exec(compile("\n".join(examples), "the examples", "exec"), {})


def test_it_names_everything_public():
    members = [name for kind in (ng.Graph, ng.Tensor) for name in vars(kind) if name[0] != "_"]
    named = set(re.findall(r"`(?:Graph\.)?(\w+)[`(]", PAGE))
    assert {*ng.__all__, *members} - named == {"to_model"}


def test_its_signatures_are_the_real_ones():
    stated = re.findall(r"`(\w+)\(([^`]*)\)`", "\n".join(re.findall(r"^\| `.*? \|", PAGE, re.M)))
    for name, parameters in stated:
        actual = inspect.signature(getattr(ng, name, None) or getattr(ng.Graph(), name))
        expected = inspect.signature(eval(f"lambda {parameters}: None"))
        assert [(p.name, p.default) for p in actual.parameters.values()] == [
            (p.name, p.default) for p in expected.parameters.values()
        ]
    assert len(stated) > 25
