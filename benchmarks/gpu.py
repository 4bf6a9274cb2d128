"""Time the zoo's architectures on this machine's GPU, beside PyTorch.

    python -m benchmarks.gpu [MODEL...] [--batches 1,32] [--precisions fp32,fast]

Inputs and outputs stay on the GPU, and each call is timed until its result is ready. Under `fast`,
PyTorch may use TF32 too. The exit status is 1 if an answer is wrong.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import product
from pathlib import Path
from statistics import geometric_mean, median

import torch

from benchmarks.gpu_models import ARCHITECTURES, export
from benchmarks.speed import TOLERANCES
from ngbuild.emit.gpu.target import newest_for
from ngbuild.runtime import Model, load
from ngbuild.runtime.arrays import relative_error

ROUNDS, SECONDS_PER_TURN = 5, 0.03


def as_graph(run: Callable[[], object]) -> Callable[[], object]:
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            run()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        run()
    return graph.replay


def latencies(engines: list[Callable[[], object]]) -> list[float]:
    """The median seconds of each engine. They take turns, and the first round is a warm-up."""
    times: list[list[float]] = [[] for _ in engines]
    for round, (run, found) in product(range(ROUNDS + 1), zip(engines, times, strict=True)):
        stop = time.perf_counter() + SECONDS_PER_TURN
        while (start := time.perf_counter()) < stop:
            run()
            torch.cuda.synchronize()
            found += [time.perf_counter() - start] if round else []
    return list(map(median, times))


@torch.no_grad()
def compare(model: Model, module: torch.nn.Module, inputs: list, precision: str) -> list[float]:
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision == "fast"

    def eager() -> object:
        return module(*inputs)

    return latencies([lambda: model(*inputs), eager, as_graph(eager)])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", default=list(ARCHITECTURES), metavar="MODEL")
    parser.add_argument("--batches", default="1,32")
    parser.add_argument("--precisions", default="fp32,fast")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no GPU, so there is nothing to time")
    target = newest_for(torch.cuda.get_device_capability())
    batches, precisions = list(map(int, options.batches.split(","))), options.precisions.split(",")

    with tempfile.TemporaryDirectory() as folder:
        work, networks, entries = Path(folder), {}, {}
        for name, batch in product(options.models, batches):
            networks[name, batch] = export(name, path := work / f"{name}-{batch}.onnx", batch)
            entries |= {
                f"{path.stem}-{p}": {"source": path.name, "precision": p} for p in precisions
            }
        (work / "pipeline.yaml").write_text(json.dumps({"models": entries}))
        build = [
            sys.executable,
            "-m",
            "ngbuild",
            "build",
            "-t",
            target,
            "-f",
            work / "pipeline.yaml",
        ]
        subprocess.run(build, check=True, stdout=subprocess.DEVNULL)

        print(f"{torch.cuda.get_device_name()}, {target}, PyTorch {torch.__version__}")
        is_right = True
        for batch, precision in product(batches, precisions):
            print(f"\nbatch {batch}, {precision}: ms for ngbuild, eager, CUDA graphs; error")
            speedups = []
            for name in options.models:
                module, sample = networks[name, batch]
                model = load(work / "artifacts" / f"{name}-{batch}-{precision}" / target)
                inputs = [torch.from_numpy(sample.inputs[x.name]).cuda() for x in model.inputs]
                result = torch.as_tensor(model(*inputs)[0], device="cuda").cpu().numpy()
                error = relative_error(result, sample.expected)
                is_right &= error <= TOLERANCES[precision]
                times = compare(model, module.cuda(), inputs, precision)
                speedups.append([theirs / times[0] for theirs in times[1:]])
                row = "".join(f"{seconds * 1e3:10.3f}" for seconds in times)
                print(f"{name:12}{row}{error:10.1e}", flush=True)
            eager, graphs = map(geometric_mean, zip(*speedups, strict=True))
            print(
                f"geometric mean: {eager:.2f} times eager's speed, {graphs:.2f} times the graphs'"
            )
    return int(not is_right)


if __name__ == "__main__":
    sys.exit(main())
