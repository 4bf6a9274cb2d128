"""Measure what a cluster costs for each task, and estimate a large build from that.

    python benchmarks/cluster.py ZOO [--targets cpu] [--models 1000] [--workers 100]

ZOO is a folder that zoo.py wrote. Its eight models are built once here, one task at a time, which
gives the work and the critical path. They are built again on a scheduler and two workers on
loopback, which gives the overheads and the bytes. The estimate scales those figures.
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
import time
from functools import cache
from importlib import import_module
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil
from build_time import zoo_model

from ngbuild.bench.tables import table
from ngbuild.emit.cpu.target import resolve
from ngbuild.tasks import scheduler
from ngbuild.tasks.action import Action
from ngbuild.tasks.actions.descriptions import describe
from ngbuild.tasks.build import Build, Listener, building
from ngbuild.tasks.cluster import Cluster
from ngbuild.tasks.cluster.pool import travels
from ngbuild.tasks.pipeline import read_pipeline
from ngbuild.tasks.remote.settings import RemoteSettings
from ngbuild.tasks.step import Step

sys.path.append(str(Path(__file__).parents[1]))
from tests.cluster import servers

ZOO = ("mlp", "lstm", "resnet18", "resnet50", "mobilenetv2", "minilm", "distilgpt2", "vit")
ROUND_TRIPS = 100


class Measured(NamedTuple):
    build: Build
    client: float  # CPU seconds of the build's own process
    written: int  # bytes of the store and the artifacts


def build_zoo(folder: Path, jobs: int | None, cluster: Cluster | None) -> Measured:
    for name in ("store", "artifacts"):
        shutil.rmtree(folder / name, ignore_errors=True)
    started = time.process_time()
    project = read_pipeline(folder / "pipeline.yaml")
    with building(folder, Listener(), jobs, cluster=cluster, remote=RemoteSettings()) as build:
        scheduler.run(build, list(project.goals(project.select()).values()))
    client = time.process_time() - started
    if build.errors:
        sys.exit(f"the build failed: {build.errors[0]}")
    written = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    return Measured(build, client, written)


def round_trip(cluster: Cluster | None) -> float:
    """The median time of an action that does next to nothing, with nothing else under way."""
    with building(None, Listener(), cluster=cluster, remote=RemoteSettings()) as build:
        times, options = [], {"target": describe(resolve("cpu"))}
        for number in range(ROUND_TRIPS):
            text = build.site.store.put(b"define void @f%d() { ret void }" % number)
            action = Action.of("compile_cpu", {"text": text}, options)
            started = time.perf_counter()
            build.site.pool.run(action)
            times.append(time.perf_counter() - started)
    return median(times)


def critical_path(build: Build, hop: float) -> float:
    """The longest chain of tasks, if each one that travels takes `hop` seconds more."""
    # A task that found its result had waited for the one that made it.
    seconds = {s.action.key: o.seconds for s, o in build.outcomes.items() if o.status == "ran"}

    @cache
    def finish(step: Step) -> float:
        own = seconds[step.action.key] + hop * travels(step.action)
        return own + max(map(finish, step.needs), default=0)

    return max(map(finish, build.outcomes))


def cpu_seconds(processes: list[int]) -> float:
    return sum(sum(psutil.Process(pid).cpu_times()[:2]) for pid in processes)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("zoo", type=Path)
    add("--targets", default="cpu", help="separated by commas")
    add("--models", type=int, default=1000)
    add("--workers", type=int, default=100, help="of one thread each")
    add("--cores", type=int, default=16, help="of the client")
    add("--link", type=float, default=1, help="the client's, in Gbit/s")
    add("--disk", type=float, default=2, help="the client's, in GB/s written")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    import_module("ngbuild.tasks.cluster.courier")  # Dask's import is no cost of a task
    with tempfile.TemporaryDirectory() as name, servers.Cluster(Path(name, "dask")) as dask:
        (folder := Path(name, "project")).mkdir()
        os.environ["NGBUILD_CACHE"] = str(folder / "store")
        sources = {model: options.zoo.resolve() / model / "model.onnx" for model in ZOO}
        targets = {"targets": options.targets.split(",")}
        models = {model: zoo_model(path.parent, path) | targets for model, path in sources.items()}
        (folder / "pipeline.yaml").write_text(json.dumps({"models": models}))
        local, local_trip = build_zoo(folder, 1, None), round_trip(None)

        cluster, workers = Cluster(dask.address, 120), [worker.pid for worker in dask.add(2)]
        groups = [[dask.scheduler.process.pid], workers]
        before = list(map(cpu_seconds, groups))
        spread = build_zoo(folder, None, cluster)
        central, agents = (cpu_seconds(x) - was for x, was in zip(groups, before, strict=True))
        hop = round_trip(cluster) - local_trip

    ran = {step: x.seconds for step, x in local.build.outcomes.items() if x.status == "ran"}
    far = sum(seconds for step, seconds in ran.items() if travels(step.action))
    near = sum(ran.values()) - far
    count, traffic = len(spread.build.site.pool.visits), spread.build.site.pool.courier.traffic
    moved, path = traffic["sent"] + traffic["received"], critical_path(local.build, hop)
    rows = [
        ("Tasks: all, sent, Dask tasks", f"{len(ran)}, {count}, {traffic['tasks']}"),
        ("Work that travels, work that stays", f"{far:.1f} s, {near:.1f} s"),
        (
            "Critical path: local, with latency",
            f"{critical_path(local.build, 0):.1f} s, {path:.1f} s",
        ),
        ("Latency added to a lone task", f"{hop * 1e3:.0f} ms"),
        ("Client CPU per task: local build", f"{local.client / len(ran) * 1e3:.1f} ms"),
        ("Client CPU per task: cluster build", f"{spread.client / len(ran) * 1e3:.1f} ms"),
        ("Scheduler CPU per task sent", f"{central / count * 1e3:.1f} ms"),
        ("Dask worker CPU per task sent", f"{agents / count * 1e3:.1f} ms"),
        ("Sent, received", f"{traffic['sent'] / 1e6:.1f} MB, {traffic['received'] / 1e6:.1f} MB"),
        ("Moved per task sent", f"{moved / count / 1e3:.0f} kB"),
        ("Sources", f"{sum(path.stat().st_size for path in sources.values()) / 1e6:.0f} MB"),
    ]
    print(table(f"<measured, for {options.targets}|", rows))

    scale = options.models / len(ZOO)  # as if no two copies of the zoo had a task in common
    limits = {
        f"{options.workers} workers": (far + agents) / options.workers,
        "the client's own process": spread.client,
        f"the client's {options.cores} cores": (near + spread.client) / options.cores,
        "the scheduler": central,
        f"the client's link, at {options.link:g} Gbit/s": moved * 8 / (options.link * 1e9),
        f"the client's disk, at {options.disk:g} GB/s": spread.written / (options.disk * 1e9),
    }
    alone = max((far + near + local.client) / options.cores, local.client)
    rows = [(what, f"{seconds * scale:.0f}") for what, seconds in limits.items()]
    rows += [
        (
            "expected: the longest, and the critical path",
            f"{max(limits.values()) * scale + path:.0f}",
        ),
        ("the same client with no cluster", f"{alone * scale:.0f}"),
    ]
    print(f"\n{table(f'<estimate for {options.models} models|seconds', rows)}")


if __name__ == "__main__":
    main()
