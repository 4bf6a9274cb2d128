"""Install PyCUDA on a machine that has neither NVIDIA's driver nor its toolkit.

Usage:
    python tools/install_pycuda.py [WHEEL_FOLDER]

PyCUDA is published as source only. This builds it against the headers in NVIDIA's wheels and an
empty libcuda, which takes g++ and two minutes. The wheel is kept, and works with a real driver too.
"""

import subprocess
import sys
import tarfile
import tempfile
from importlib.util import find_spec
from pathlib import Path

PYCUDA = "pycuda==2026.1"
HEADERS = ("nvidia-cuda-runtime==13.0.*", "nvidia-cuda-profiler-api==13.0.*")
WHEELS = Path.home() / ".cache/ngbuild-pycuda"


def pip(*arguments: str | Path) -> None:
    subprocess.run([sys.executable, "-m", "pip", "--quiet", *arguments], check=True)


def build_wheel(work: Path, wheels: Path) -> None:
    pip("install", "--no-deps", "--target", work, *HEADERS)
    pip("download", "--no-deps", "--dest", work, PYCUDA)
    with tarfile.open(next(work.glob("pycuda-*.tar.gz"))) as archive:
        archive.extractall(work, filter="data")
    source = next(work.glob("pycuda-*/setup.py")).parent
    empty = ["-xc", "/dev/null", "-Wl,-soname,libcuda.so.1"]
    subprocess.run(["cc", "-shared", *empty, "-o", work / "libcuda.so"], check=True)
    settings = {
        "CUDA_ROOT": str(work / "nvidia/cu13"),
        "CUDA_ENABLE_CURAND": False,
        "CUDADRV_LIB_DIR": [str(work)],
        "CXXFLAGS": ["-O1", "-g0", "-w"],
        "LDFLAGS": ["-s", f"-L{work}", "-Wl,--no-as-needed", "-lcuda"],
    }
    (source / "siteconf.py").write_text("".join(f"{k} = {v!r}\n" for k, v in settings.items()))
    pip("wheel", "--no-deps", "--wheel-dir", wheels, source)


def main(wheels: Path = WHEELS) -> None:
    if find_spec("pycuda"):
        return
    pattern = f"{PYCUDA.replace('==', '-')}-cp{sys.version_info.major}{sys.version_info.minor}-*"
    if not any(wheels.glob(pattern)):
        with tempfile.TemporaryDirectory() as work:
            build_wheel(Path(work), wheels)
    pip("install", "--no-deps", next(wheels.glob(pattern)))  # its driver module needs only numpy


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
