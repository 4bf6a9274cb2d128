"""Changes that neither import statements nor time stamps show."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest

from ngbuild.engine.store import Store
from tests.tasks.projects import Net, Project, disguised

SCALE = """
import importlib, importlib.util, os, pathlib, runpy, subprocess, sys
from ngbuild.ir import Graph
{}

def scale(module):
    return module.map(lambda g: Graph(g.parameters, [y * float(K) for y in g.outputs]))
"""
BY_PATH = 'sys.path.insert(0, "lib"); from helper import K'
# How a pass comes by K, and the file that holds it.
WAYS = {
    "importlib": ('K = importlib.import_module("hel" + "per").K', "helper.py"),
    "star": ("from lib import *\nK = helper.K", "lib/helper.py"),
    "data": ('K = pathlib.Path(__file__).with_name("k.txt").read_text()[2:]', "k.txt"),
    "location": (
        's = importlib.util.spec_from_file_location("h", "lib/helper.py")\n'
        "s.loader.exec_module(h := importlib.util.module_from_spec(s)); K = h.K",
        "lib/helper.py",
    ),
    "c": (
        "import ctypes\nlibc, text = ctypes.CDLL(None), ctypes.create_string_buffer(4)\n"
        'libc.read(libc.open(os.fsencode("k.txt"), 0), text, 3); K = text.value[2:]\n'
        'print("called", file=open("log.txt", "a"))',
        "k.txt",
    ),
    "c, in parts": (
        "import ctypes\nlibc, text = ctypes.CDLL(None), ctypes.create_string_buffer(4)\n"
        'path = pathlib.Path(__file__).parent / "lib" / "k.txt"\n'
        "libc.read(libc.open(os.fsencode(path), 0), text, 3); K = text.value[2:]",
        "lib/k.txt",
    ),
    "program": ('K = subprocess.getoutput("cat k.txt")[2:]', "k.txt"),
}


def with_pass(project, code):
    (project / "lib").mkdir()
    project.write("lib/__init__.py", "__all__ = ['helper']")
    project.write("mine.py", SCALE.format(code))
    project.pipeline("targets: interpreter, passes: ['mine:scale']")
    return project


def factor(project):
    project.build()
    x = np.ones((2, 6), np.float32)
    return round(float((project.load("net", "interpreter")(x)[0] / Net().expected(x))[0, 0]))


def test_a_module_off_the_path_is_followed_in_each_project(built, tmp_path):
    with_pass(built, BY_PATH).write("lib/helper.py", "K = 2")
    assert factor(built) == 2
    built.write("lib/unrelated.py", "")
    assert not built.build().ran()
    built.write("lib/helper.py", "K = 30")
    assert "out of date" in built.command("build", "--check").output
    assert built.build().ran()["pass:net:interpreter:mine:scale"] == "lib/helper.py changed"
    assert factor(built) == 30

    other = with_pass(Project(tmp_path / "other", built.store), BY_PATH)
    other.save(Net())
    other.write("lib/helper.py", "K = 400")
    assert factor(other) == 400
    assert not built.build().ran()


def test_a_module_may_hide_one_of_its_name_in_the_project(built):
    with_pass(built, BY_PATH).write("helper.py", "K = 1")
    for k in (2, 3):
        built.write("lib/helper.py", f"K = {k}")
        assert factor(built) == k and not built.build().ran()


@pytest.mark.parametrize("needs", ["lib/7.txt", "lib"])
def test_what_a_model_needs_counts_as_read(built, needs):
    with_pass(
        built,
        "import ctypes\nlibc, text = ctypes.CDLL(None), ctypes.create_string_buffer(4)\n"
        'libc.read(libc.open(b"lib/%d.txt" % len("unknown"), 0), text, 1); K = text.value',
    ).pipeline(f"targets: interpreter, passes: ['mine:scale'], needs: [{needs}]")
    for k in (2, 3):
        built.write("lib/7.txt", str(k))
        assert factor(built) == k and not built.build().ran()


@pytest.mark.parametrize("way", WAYS)
def test_what_a_pass_reads_is_followed(built, way):
    code, file = WAYS[way]
    with_pass(built, code).write(file, "K=2")
    subprocess.run([sys.executable, "-m", "compileall", "-q", built.folder], check=True)
    assert factor(built) == 2
    assert bool(built.build().ran()) == (way == "program")
    with disguised(built / file):
        built.write(file, "K=3")
    assert factor(built) == 3
    assert way == "program" or not built.build().ran()


@pytest.mark.slow
@pytest.mark.parametrize(
    "code",
    [
        'K = 3 if os.path.exists("lib/extra.py") else 2',
        'K = 2 + len(list(pathlib.Path("lib").glob("e*.py")))',
        'K = os.environ.get("FACTOR", 2)',
        'sys.path.append("lib")\ntry: from extra import K\nexcept ImportError: K = 2',
    ],
    ids=["exists", "glob", "variable", "import"],
)
def test_what_a_pass_found_missing_is_followed(built, code):
    assert factor(with_pass(built, code)) == 2 and not built.build().ran()
    built.write("lib/extra.py", "K = 3")
    built.environment["FACTOR"] = "3"
    assert factor(built) == 3


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """Install a package as pip does from a folder, always as version 1."""
    (folder := tmp_path / "site-packages").mkdir()
    monkeypatch.syspath_prepend(folder)

    def install(name, files):
        record = {"RECORD": repr(files), "direct_url.json": "{}"}
        for inner, texts in {name: files, f"{name}-1.dist-info": record}.items():
            (folder / inner).mkdir(exist_ok=True)
            for file, text in texts.items():
                (folder / inner / file).write_text(text)

    return install


@pytest.mark.slow
def test_an_installed_package_of_the_users_may_change_under_one_version(built, installed):
    code = "from helper import K\nK *= int(pathlib.Path(__file__).with_name('k.txt').read_text())"
    built.pipeline("targets: interpreter, passes: ['ours:scale']")
    for own, other in ((2, 1), (3, 1), (3, 10)):
        installed("ours", {"__init__.py": SCALE.format(code), "k.txt": str(own)})
        installed("helper", {"__init__.py": f"K = {other}"})
        assert factor(built) == own * other
    assert not built.build().ran()


@pytest.mark.slow
@pytest.mark.parametrize(
    "code",
    [
        "import shell; K = shell.run('cat k' + os.extsep + 'txt')",
        "import multiprocessing as m\n"
        "with m.get_context('spawn').Pool(1) as p:\n"
        "    K = p.apply(pathlib.Path('k').with_suffix('.txt').read_text)",
    ],
    ids=["library", "multiprocessing"],
)
def test_a_pass_that_has_a_process_started_runs_in_every_build(built, installed, code):
    installed(
        "shell", {"__init__.py": "import subprocess\nrun = lambda x: subprocess.getoutput(x)"}
    )
    with_pass(built, code)
    for k in (2, 3):
        built.write("k.txt", str(k))
        assert factor(built) == k


def test_a_pass_that_only_imports_is_shared_between_projects(built, tmp_path):
    other = Project(tmp_path / "other", built.store)
    other.save(Net())
    for project in (built, other):
        with_pass(project, "import decimal, numpy.linalg\nfrom lib.helper import K")
        project.write("lib/helper.py", "K = 2")
    assert factor(built) == 2 and other.build().stages == {"package"}


def test_external_data_that_is_written_twice_through_one_map(project):
    net = project.save(Net(external=True, width=4096))
    project.pipeline("targets: interpreter, passes: []")
    data, x = np.memmap(project / "net.onnx.data", np.float32, shape=4096), np.ones((2, 6), "f")
    answers = []
    for value in (1, 2):
        data[:] = value
        time.sleep(0.05)  # so that the time stamp is old enough to be relied on
        assert "weights" in project.build().stages
        answers.append(project.load("net", "interpreter")(x)[0])
    assert not np.allclose(*answers) and not np.allclose(answers[0], net.expected(x))


@pytest.mark.parametrize("folder", [None, "/dev/shm"])
def test_a_map_that_is_read_before_it_is_written(tmp_path, folder):
    (store := Store([tmp_path])).drafts.mkdir()
    with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
        file.write(bytes(1 << 17))
    try:
        time.sleep(0.05)
        before = store.fingerprint(Path(file.name))
        data = np.memmap(file.name)
        data[:] = data + 1
        del data
        assert store.fingerprint(Path(file.name)) != before
    finally:
        os.unlink(file.name)
