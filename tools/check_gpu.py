"""Run the GPU suite, compute-sanitizer and the benchmark on a real GPU, with no network.

    python tools/check_gpu.py --fetch     beforehand, with a network: fill build/gpu-wheels
    python tools/check_gpu.py [LOGS]      on the GPU's machine, from a copy of the checkout

That machine needs PyTorch for CUDA 13, g++, compute-sanitizer, onnx, onnxruntime, safetensors,
pytest, pytest-xdist, hypothesis, and ngbuild's dependencies. doit and PyCUDA are brought along.
"""

import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import install_pycuda

ROOT = Path(__file__).parents[1]
WHEELS = ROOT / "build/gpu-wheels"
SECONDS = 570  # for everything
SANITIZERS = ("memcheck", "racecheck", "synccheck")
PYTEST = (sys.executable, "-m", "pytest", "-q", "-rfE", "-m", "", "-p", "no:cacheprovider")


def install(site: Path) -> None:
    """Into a folder of our own, as the machine's Python may be read-only."""
    os.environ.update(PIP_NO_INDEX="1", PIP_FIND_LINKS=str(WHEELS), PIP_TARGET=str(site))
    os.environ["PIP_NO_BUILD_ISOLATION"] = "0"  # to pip, this means no isolation
    if not find_spec("doit"):
        install_pycuda.pip("install", "doit")
    install_pycuda.main(WHEELS)


def run(name: str, command: list[str], logs: Path, deadline: float) -> bool:
    started, log = time.monotonic(), logs / f"{name}.log"
    with log.open("w") as file:
        process = subprocess.Popen(
            command, cwd=ROOT, stdout=file, stderr=subprocess.STDOUT, start_new_session=True
        )
        try:
            verdict = "FAILED" if process.wait(max(1, deadline - started)) else "passed"
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            verdict = "RAN OUT OF TIME"
    tail = log.read_text().splitlines()[-50 if name == "benchmark" else -8 :]
    print("\n".join([f"== {name} {verdict} in {time.monotonic() - started:.0f} s", *tail]))
    return verdict == "passed"


def check(logs: Path, work: Path) -> bool:
    deadline = time.monotonic() + SECONDS
    sys.path.insert(0, str(ROOT))
    from tests.gpu.hardware import has_hardware

    if not has_hardware():
        sys.exit("this machine has no GPU that the NVIDIA driver can use")
    install(work / "site")
    paths = [str(ROOT), str(work / "site"), *filter(None, [os.environ.get("PYTHONPATH")])]
    os.environ.update(PYTHONPATH=os.pathsep.join(paths), PYTHONUNBUFFERED="1")
    os.environ.update(NGBUILD_CACHE=str(work / "store"), NGBUILD_REQUIRE_GPU="1")

    workers = str(max(1, (os.cpu_count() or 1) // 4))
    checks = {"suite": [*PYTEST, "-n", workers, "tests/gpu"]}
    for tool in SANITIZERS:
        sanitizer = ["compute-sanitizer", "--tool", tool, "--target-processes", "all"]
        suite = [*PYTEST, "-n", workers, "tests/gpu/test_suite.py", "-k", "test_case"]
        checks[tool] = [*sanitizer, "--require-cuda-init", "no", "--error-exitcode", "1", *suite]
    halfway = (time.monotonic() + deadline) / 2
    with ThreadPoolExecutor() as pool:
        passed = list(pool.map(lambda name: run(name, checks[name], logs, halfway), checks))
    timed = run("benchmark", [sys.executable, "-m", "benchmarks.gpu"], logs, deadline)
    return timed and all(passed)


def main(argument: str = "build/gpu-logs") -> int:
    if argument == "--fetch":
        pycuda = (install_pycuda.PYCUDA, *install_pycuda.HEADERS)
        install_pycuda.pip("download", "--dest", WHEELS, "doit")
        install_pycuda.pip("download", "--dest", WHEELS, "--no-deps", *pycuda)
        return 0
    (logs := Path(argument).absolute()).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as work:
        return int(not check(logs, Path(work)))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
