"""ngbuild's tasks among a user's own, under the real `doit` command."""

import re

import numpy as np
import pytest

from ngbuild.runtime import load
from tests.tasks.projects import ROOT, Net, disguised

OURS = "import ngbuild\nglobals().update(ngbuild.doit_tasks())\n"
MINE = """
def task_{name}():
    actions = ["echo said; echo > {name}.txt"]
    return dict(actions=actions, targets=["{name}.txt"], uptodate=[True], clean=True)
"""
EXPORT = """
import sys, numpy as np, ngbuild
graph = ngbuild.Graph()
graph.output("y", graph.input("x", (1,)) * graph.weight("w", np.float32([{}])))
graph.save("net.ngb")
"""


def executed(run):
    assert run.status == 0, run.output
    return re.findall(r"^\.  (\S+)$", run.output, re.M)


def statuses(project):
    return {line.split()[1]: line[0] for line in project.doit("list", "-s").output.splitlines()}


@pytest.mark.parametrize(
    "options",
    [
        (),
        pytest.param(("-n", "2"), marks=pytest.mark.slow),
        pytest.param(("-n", "2", "-P", "thread"), marks=pytest.mark.slow),
    ],
    ids=" ".join,
)
def test_the_manuals_chain_ships_what_was_exported(built, options):
    (dodo,) = re.findall(
        r"```python\n(# dodo.py\n.*?)```", (ROOT / "docs/start.md").read_text(), re.S
    )
    built.write("dodo.py", dodo.replace("net.onnx", "net.ngb"))
    built.pipeline(source="net.ngb")
    for weight in (1, 2):
        built.write("export.py", EXPORT.format(weight))
        assert executed(built.doit(*options, "ship")) == ["export", "build:net:cpu", "ship"]
        assert load(built / "release")(np.float32([1]))[0] == weight
    assert executed(built.doit(*options, "ship")) == []


def test_the_users_tasks_keep_their_names_database_and_clean(built):
    names = ["package", "import", "link", "weights", "compile"]
    built.write("dodo.py", OURS + "".join(MINE.format(name=name) for name in names))
    assert executed(built.doit(*names)) == names
    assert statuses(built) == dict.fromkeys([*names, "build", "build:net:cpu"], "U")
    assert executed(built.doit("clean")) == []
    assert not list(built.folder.glob("*.txt")) and not built.artifact().exists()


def test_doit_warns_of_the_artifact_of_a_renamed_model(built):
    built.write("dodo.py", OURS)
    assert "warning" not in built.doit().output
    built.write("pipeline.yaml", "models: {renamed: net.onnx}")
    assert "artifacts/net/cpu is left over" in built.doit("list").output
    built.doit()
    assert "warning" not in built.doit("list").output


@pytest.mark.parametrize("layout", ["{config}{ours}", "{ours}{config}"])
def test_the_users_config_holds(built, layout):
    config = "DOIT_CONFIG = dict(default_tasks=['mine'], verbosity=2)\n"
    built.write("dodo.py", layout.format(config=config, ours=OURS) + MINE.format(name="mine"))
    assert built.doit().output == ".  mine\nsaid\n"


def test_the_users_failure_is_shown(built):
    built.write("dodo.py", OURS + "def task_link(): return dict(actions=['echo why >&2; false'])")
    run = built.doit("link")
    assert run.status == 1 and "TaskFailed - taskid:link" in run.output and "why" in run.output


def test_list_and_info_follow_the_store_and_not_time_stamps(built):
    built.write("dodo.py", OURS + "DOIT_CONFIG['verbosity'] = 2\n" + MINE.format(name="mine"))
    assert executed(built.doit()) == []
    with disguised(built / "net.onnx"):
        net = built.save(Net(seed=1))
    assert statuses(built) == {"build": "R", "build:net:cpu": "R", "mine": "R"}
    info = built.doit("info", "build:net:cpu")
    assert info.status == 1 and " - net.onnx\n" in info.output
    assert " - artifacts/net/cpu/manifest.json\n" in info.output
    assert executed(built.doit()) == ["build:net:cpu"]
    net.check(built.load())


def test_two_pipelines_share_a_dodo_file_and_paths_may_be_absolute(built):
    (built / "b").mkdir()
    built.write("b/pipeline.yaml", "models: {net: made.onnx, other: made.onnx}")
    net = built.save(Net(seed=1), "new.onnx")
    dodo = """
import os, ngbuild
globals().update(ngbuild.doit_tasks("pipeline.yaml"))
globals().update(ngbuild.doit_tasks("b/pipeline.yaml"))
def task_make():
    return dict(actions=["cp new.onnx b/made.onnx"], targets=[os.path.abspath("b/made.onnx")])
"""
    built.write("dodo.py", dodo)
    assert sorted(executed(built.doit())) == ["build:net:cpu", "build:other:cpu", "make"]
    Net().check(built.load())
    for model in ("net", "other"):
        net.check(load(built / f"b/artifacts/{model}/cpu"))


@pytest.mark.slow
def test_a_function_waits_for_the_files_that_it_needs(built):
    maker = EXPORT.format("open('k.txt').read()").replace(
        'graph.save("net.ngb")', "make = lambda: graph"
    )
    built.write("maker.py", maker)
    built.pipeline("needs: k.txt, targets: interpreter", source="maker:make")
    task = "dict(actions=['cp given k.txt'], file_dep=['given'], targets=['k.txt'])"
    built.write("dodo.py", f"{OURS}def task_train(): return {task}")
    for weight in (1, 20):
        built.write("given", str(weight))
        assert executed(built.doit()) == ["train", "build:net:interpreter"]
        assert built.load("net", "interpreter")(np.float32([1]))[0] == weight


def test_tasks_may_make_a_models_external_data_and_its_pass(built):
    net = built.save(Net(seed=1, external=True))
    (built / "net.onnx.data").rename(built / "trained")
    built.write("template", "def same(module): return module")
    built.pipeline("passes: {add: 'mine:same'}")
    dodo = """
import ngbuild
task_ngbuild = ngbuild.doit_tasks()["task_ngbuild"]  # all that a released dodo.py had to take
def task_train(): return dict(actions=["cp trained net.onnx.data"], targets=["net.onnx.data"])
def task_write(): return dict(actions=["cp template mine.py"], targets=["mine.py"])
"""
    built.write("dodo.py", dodo)
    assert sorted(executed(built.doit("build"))) == ["build:net:cpu", "train", "write"]
    net.check(built.load())
