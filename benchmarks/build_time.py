"""Time whole builds, and check that their cost grows in step with the work.

    python benchmarks/build_time.py ZOO [--parts models,fine_tune,scaling,memory] [--clock cpu]

ZOO is a folder that zoo.py wrote. Every figure is of a whole `ngbuild build` process with its
workers. The exit status is 1 if one is over its limit.
"""

import argparse
import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper
from speed import dimensions

from ngbuild.bench.tables import table

STAGES = {"import", "pass", "emit", "compile", "weights", "link", "package"}


class Figure(NamedTuple):
    what: str
    measured: str
    ratio: float
    limit: float


class Project:
    """A folder of its own with a store of its own."""

    def __init__(self, folder: Path, clock: str) -> None:
        self.folder, self.clock = folder, clock
        self.environment = {**os.environ, "NGBUILD_CACHE": str(folder / "store")}
        self.environment["ORT_DISABLE_TELEMETRY"] = "1"
        self.environment.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has bytecode

    def list_models(self, models: dict[str, dict]) -> None:
        (self.folder / "pipeline.yaml").write_text(json.dumps({"models": models}, indent=1))

    def start(self, *arguments: str) -> subprocess.Popen:
        command = [sys.executable, *arguments]
        return subprocess.Popen(
            command, cwd=self.folder, env=self.environment, stdout=subprocess.DEVNULL
        )

    def time(self, *arguments: str) -> float:
        started = time.perf_counter()
        with self.start(*arguments) as process:
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"{' '.join(arguments)} failed")
        wall = time.perf_counter() - started
        return usage.ru_utime + usage.ru_stime if self.clock == "cpu" else wall

    def build(self, expected: set[str]) -> float:
        """Time a build, and make sure that it ran these stages and no others."""
        seconds = self.time("-m", "ngbuild", "build", "--report", "report.json")
        tasks = json.loads((self.folder / "report.json").read_text())["tasks"]
        if (ran := {task["stage"] for task in tasks if task["status"] == "ran"}) != expected:
            sys.exit(f"the stages {sorted(ran)} ran, not {sorted(expected)}")
        return seconds

    def empty(self) -> None:
        for name in ("store", "artifacts"):
            shutil.rmtree(self.folder / name, ignore_errors=True)

    def cold(self) -> float:
        self.empty()
        return self.build(STAGES)

    def unchanged(self) -> float:
        return median(self.build(set()) for _ in range(5))


def zoo_model(folder: Path, source: Path) -> dict:
    return {"source": str(source), "dims": dimensions(folder, dict(np.load(folder / "inputs.npz")))}


def retrain(path: Path) -> None:
    model = onnx.load(path)
    for tensor in model.graph.initializer:
        if (array := numpy_helper.to_array(tensor)).dtype == np.float32 and array.size > 1:
            tensor.CopyFrom(numpy_helper.from_array(array * np.float32(1.01), tensor.name))
    onnx.save(model, path)


def models(project: Project, zoo: Path) -> Iterator[Figure]:
    """Builds, in units of the time that onnxruntime takes to start and open the same model."""
    for name in ("resnet18", "minilm"):
        source = Path(shutil.copy(zoo / name / "model.onnx", project.folder))
        project.list_models({name: zoo_model(zoo / name, source)})
        opening = f"import onnxruntime; onnxruntime.InferenceSession({str(source)!r})"
        cases = (
            ("cold", project.empty, STAGES, 5),
            ("no change", lambda: None, set(), 0.5),
            ("new weights", partial(retrain, source), {"import", "weights", "package"}, 2),
        )
        for case, change, stages, limit in cases:
            turns = []  # as the machine's speed drifts
            for _ in range(15 if stages else 31):
                change()
                turns.append((project.time("-c", opening), project.build(stages)))
            unit, seconds = map(median, zip(*turns, strict=True))
            measured = f"{seconds:.2f} s / {unit:.2f} s"
            yield Figure(f"{name}, {case}", measured, seconds / unit, limit)


def residual_network(path: Path, nodes: int, width: int = 16) -> dict:
    """One long chain, four nodes and two weights to a block."""
    random, body, weights = np.random.default_rng(0), [], []
    for n in range(nodes // 4):
        for name, shape in ((f"w{n}", (width, width)), (f"b{n}", (width,))):
            weights.append(numpy_helper.from_array(random.standard_normal(shape, np.float32), name))
        body += [
            helper.make_node("MatMul", [f"x{n}", f"w{n}"], [f"product{n}"]),
            helper.make_node("Add", [f"product{n}", f"b{n}"], [f"sum{n}"]),
            helper.make_node("Tanh", [f"sum{n}"], [f"change{n}"]),
            helper.make_node("Add", [f"change{n}", f"x{n}"], [f"x{n + 1}"]),
        ]
    first, last = (
        helper.make_tensor_value_info(f"x{n}", onnx.TensorProto.FLOAT, (1, width))
        for n in (0, nodes // 4)
    )
    graph = helper.make_graph(body, "residual", [first], [last], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)
    return {"source": str(path)}


def scaling(project: Project, zoo: Path) -> Iterator[Figure]:
    """The cost of ten times the work. The models differ in width, so they share no kernel."""

    def of_nodes(count: int) -> dict[str, dict]:
        return {"chain": residual_network(project.folder / "chain.onnx", count)}

    def of_models(count: int) -> dict[str, dict]:
        paths = {f"m{n}": project.folder / f"m{n}.onnx" for n in range(count)}
        return {m: residual_network(path, 12, 8 + n) for n, (m, path) in enumerate(paths.items())}

    for noun, make, count in (("nodes", of_nodes, 2000), ("models", of_models, 10)):
        times = []
        for size in (count, 10 * count):
            project.list_models(make(size))
            times.append((project.cold(), project.unchanged()))
        for case, small, large in zip(("cold", "no change"), *times, strict=True):
            what = f"{10 * count} {noun} against {count}, {case}"
            yield Figure(what, f"{large:.2f} s / {small:.2f} s", large / small, 12)


def fine_tune(project: Project, zoo: Path) -> Iterator[Figure]:
    """New weights for the last of 64 layers that take 1 GiB together, against new ones for all."""
    path, layers, width = project.folder / "large.onnx", 64, 2048
    data = np.memmap(project.folder / "large.data", np.float32, "w+", shape=(layers, width, width))
    data[:] = np.random.default_rng(0).random((width, width), np.float32)
    data += np.arange(layers, dtype=np.float32)[:, None, None]
    nodes, weights = [], []
    for n in range(layers):
        nodes += [
            helper.make_node("MatMul", [f"x{n}", f"w{n}"], [f"product{n}"]),
            helper.make_node("Tanh", [f"product{n}"], [f"x{n + 1}"]),
        ]
        weights.append(onnx.TensorProto(name=f"w{n}", data_type=1, dims=(width, width)))
        weights[-1].data_location = onnx.TensorProto.EXTERNAL
        for key, value in (("location", "large.data"), ("offset", n * data[0].nbytes)):
            weights[-1].external_data.add(key=key, value=str(value))
    del data
    first, last = (helper.make_tensor_value_info(f"x{n}", 1, (16, width)) for n in (0, layers))
    graph = helper.make_graph(nodes, "large", [first], [last], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)

    def after_changing(count: int) -> float:
        np.memmap(project.folder / "large.data", np.float32)[-count * width**2 :] += 1
        os.sync()
        return project.build({"import", "weights", "package"})

    # As float32 the model is all copying, and one new file must be written either way.
    for form, keys, limit in (("float32", {}, 0.75), ("int8", {"quantize": "int8"}, 0.5)):
        project.list_models({"large": {"source": str(path), **keys}})
        project.cold()
        every, one = after_changing(layers), after_changing(1)
        what = f"1 GiB as {form}, one layer against all"
        yield Figure(what, f"{one:.2f} s / {every:.2f} s", one / every, limit)


def resident_bytes(process: int) -> int:
    """Of a process and all its descendants, mapped files included."""
    total = 0
    with contextlib.suppress(OSError):
        total += int(Path(f"/proc/{process}/statm").read_text().split()[1]) * os.sysconf(
            "SC_PAGESIZE"
        )
        for children in Path(f"/proc/{process}/task").glob("*/children"):
            total += sum(resident_bytes(int(child)) for child in children.read_text().split())
    return total


def memory(project: Project, zoo: Path) -> Iterator[Figure]:
    """The peak while building vit, against the size of its weights."""
    source = zoo / "vit/model.onnx"
    project.list_models({"vit": zoo_model(zoo / "vit", source)})
    project.empty()
    peak, size = 0, source.stat().st_size
    with project.start("-m", "ngbuild", "build") as process:
        while process.poll() is None:
            peak = max(peak, resident_bytes(process.pid))
            time.sleep(0.01)
    if process.returncode:
        sys.exit("vit failed to build")
    yield Figure("vit, peak memory", f"{peak / 1e6:.0f} MB / {size / 1e6:.0f} MB", peak / size, 3)


def main() -> int:
    parts = {part.__name__: part for part in (models, fine_tune, scaling, memory)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("zoo", type=Path)
    parser.add_argument("--parts", default=",".join(parts))
    parser.add_argument("--clock", choices=("wall", "cpu"), default="wall")
    arguments = parser.parse_args()
    figures: list[Figure] = []
    for name in arguments.parts.split(","):
        with tempfile.TemporaryDirectory() as folder:
            figures += parts[name](Project(Path(folder), arguments.clock), arguments.zoo.resolve())
    rows = [(f.what, f.measured, f"{f.ratio:.2f}", f"{f.limit}") for f in figures]
    print(table(f"<build|{arguments.clock} time|ratio|limit", rows))
    return int(any(figure.ratio > figure.limit for figure in figures))


if __name__ == "__main__":
    sys.exit(main())
