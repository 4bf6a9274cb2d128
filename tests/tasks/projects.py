"""A small project on disk, a model to edit, and ways to drive the real command on them."""

import contextlib
import io
import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from ngbuild.cli import main
from ngbuild.runtime import load

ROOT = Path(__file__).parents[2]
ACTIVATIONS = {
    "Relu": lambda x: np.maximum(x, 0),
    "Tanh": np.tanh,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
}


@dataclass(frozen=True)
class Net:
    """Two branches that are added, then a layer with a quantised matrix."""

    seed: int = 0  # of all the weights
    bias: float = 0.0  # added to the smallest weight
    scale: float = 0.05  # of the quantised matrix
    activation: str = "Relu"
    prefix: str = ""  # of the names of nodes and inner tensors
    reordered: bool = False
    external: bool = False
    width: int = 8
    batch: int | str | None = 2

    def but(self, **changes):
        return replace(self, **changes)

    @property
    def weights(self):
        random = np.random.default_rng(self.seed)
        shapes = {"left.weight": (6, self.width), "right.weight": (6, self.width), "fc.bias": (3,)}
        arrays = {n: random.standard_normal(s, np.float32) for n, s in shapes.items()}
        arrays["fc.bias"] += np.float32(self.bias)
        arrays["fc.weight"] = random.integers(-9, 9, (self.width, 3), np.int8)
        arrays["fc.scale"] = np.array(self.scale, np.float32)
        return arrays

    def expected(self, x):
        w = self.weights
        hidden = ACTIVATIONS[self.activation](x @ w["left.weight"]) + np.abs(x @ w["right.weight"])
        return hidden @ (w["fc.weight"] * w["fc.scale"]) + w["fc.bias"]

    def proto(self):
        def node(op, inputs, output):
            def named(name):
                return name if name in ("x", "y") or "." in name else self.prefix + name

            return helper.make_node(
                op, map(named, inputs), [named(output)], f"{self.prefix}{output}!"
            )

        left = [node("MatMul", ["x", "left.weight"], "a"), node(self.activation, ["a"], "b")]
        right = [node("MatMul", ["x", "right.weight"], "c"), node("Abs", ["c"], "d")]
        nodes = [
            *(right + left if self.reordered else left + right),
            node("Add", ["b", "d"], "hidden"),
            node("DequantizeLinear", ["fc.weight", "fc.scale"], "w"),
            node("MatMul", ["hidden", "w"], "e"),
            node("Add", ["e", "fc.bias"], "y"),
        ]
        weights = [numpy_helper.from_array(array, name) for name, array in self.weights.items()]
        graph = helper.make_graph(
            nodes,
            "net",
            [helper.make_tensor_value_info("x", TensorProto.FLOAT, [self.batch, 6])],
            [helper.make_tensor_value_info("y", TensorProto.FLOAT, [self.batch, 3])],
            weights[::-1] if self.reordered else weights,
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])

    def save(self, path):
        data = path.with_name(f"{path.name}.data")
        data.unlink(missing_ok=True)
        options = {"location": data.name, "size_threshold": 0}
        onnx.save(self.proto(), path, save_as_external_data=self.external, **options)

    def fits(self, model, batch=2):
        x = np.random.default_rng(7).standard_normal((batch, 6), np.float32)
        (y,), expected = model(x), self.expected(x)
        return y.shape == expected.shape and abs(y - expected).max() < 1e-5 * abs(expected).max()

    def check(self, model, batch=2):
        assert self.fits(model, batch), f"the artifact does not compute {self}"


@dataclass
class Run:
    status: int
    output: str
    tasks: list

    def ran(self, stage=None):
        """The reason of each task that ran, by name."""
        ran = [task for task in self.tasks if task["status"] == "ran"]
        return {task["name"]: task["reason"] for task in ran if stage in (None, task["stage"])}

    @property
    def stages(self):
        return {name.partition(":")[0] for name in self.ran()}


class Project:
    def __init__(self, folder, store):
        self.folder, self.store = Path(folder), Path(store)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.environment = {}

    def __truediv__(self, name):
        return self.folder / name

    def write(self, name, text):
        (self / name).write_text(text)

    def pipeline(self, settings="", source="net.onnx", rest=""):
        self.write("pipeline.yaml", f"models:\n  net: {{source: '{source}', {settings}}}\n{rest}")

    def save(self, net, name="net.onnx"):
        net.save(self / name)
        return net

    def artifact(self, model="net", target="cpu"):
        return self.folder / "artifacts" / model / target

    def load(self, *pair):
        return load(self.artifact(*pair))

    def command(self, *arguments):
        """Run `ngbuild` in this process, whose workers are warm."""
        output = io.StringIO()
        with (
            mock.patch.dict(os.environ, NGBUILD_CACHE=str(self.store), **self.environment),
            contextlib.chdir(self.folder),
            contextlib.redirect_stdout(output),
            contextlib.redirect_stderr(output),
        ):
            try:
                status = main(list(map(str, arguments)))
            except SystemExit as exit:
                status = exit.code
        return self._result(status, output.getvalue())

    def start(self, *arguments, program=("-m", "ngbuild"), **options):
        """Start `ngbuild`, or another program, as a process."""
        environment = {**os.environ, "NGBUILD_CACHE": str(self.store)}
        environment |= {"PYTHONDONTWRITEBYTECODE": "", **self.environment}
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, **options}
        command = [sys.executable, *program, *map(str, arguments)]
        return subprocess.Popen(command, cwd=self.folder, env=environment, **options)

    def process(self, *arguments, **options):
        process = self.start(*arguments, **options)
        output, _ = process.communicate(timeout=300)
        return self._result(process.returncode, output)

    def doit(self, *arguments):
        return self.process(*arguments, program=("-m", "doit"))

    def build(self, *arguments, status=0, apart=False):
        run = (self.process if apart else self.command)("build", *arguments, "--report", _REPORT)
        assert run.status == status, run.output
        return run

    def _result(self, status, output):
        report = self / _REPORT
        tasks = json.loads(report.read_text())["tasks"] if report.exists() else []
        report.unlink(missing_ok=True)
        return Run(status, output, tasks)


_REPORT = "report.json"


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@contextlib.contextmanager
def disguised(*paths):
    """Give files their old times back after a change that must not alter their sizes."""
    before = [path.stat() for path in paths]
    yield
    for path, stat in zip(paths, before, strict=True):
        assert path.stat().st_size == stat.st_size
        os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


def live_processes():
    """The environments of the processes that have not ended, by their ids."""
    found = {}
    for file in Path("/proc").glob("[0-9]*/environ"):
        with contextlib.suppress(OSError):
            if environment := file.read_bytes():
                found[int(file.parent.name)] = environment.split(b"\0")
    return found


def processes_using(store):
    """The ids of live processes that were given this store: builds and their workers."""
    setting = f"NGBUILD_CACHE={store}".encode()
    return {number for number, environment in live_processes().items() if setting in environment}
