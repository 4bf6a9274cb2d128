"""Build C programs against artifacts, and run them natively, under valgrind or under QEMU."""

import platform
import shutil
import subprocess
from importlib.util import find_spec
from pathlib import Path

import pytest

from ngbuild.emit.cpu.target import TARGETS
from ngbuild.emit.cpu.toolchain import run_compiler
from ngbuild.runtime.manifest import Manifest

ARM = TARGETS["aarch64"]
# Valgrind knows no AVX-512, and emulates FMA very slowly.
PLAIN_NAME = "aarch64" if platform.machine() == "aarch64" else "x86-64-v2"
PLAIN = TARGETS[PLAIN_NAME]

_ARM_LIBC = Path("/usr/aarch64-linux-gnu")
QEMU = ["qemu-aarch64", "-L", _ARM_LIBC]
VALGRIND = ["valgrind", "-q", "--error-exitcode=9", "--fair-sched=yes", "--leak-check=full"]
VALGRIND += ["--show-leak-kinds=all", "--errors-for-leak-kinds=all"]


def needs(*tools):
    absent = [tool for tool in tools if not shutil.which(tool)]
    return pytest.mark.skipif(bool(absent), reason=f"{' and '.join(absent)} is not installed")


needs_ziglang = pytest.mark.skipif(not find_spec("ziglang"), reason="ziglang is not installed")
needs_emulator = pytest.mark.skipif(
    not (find_spec("ziglang") and shutil.which("qemu-aarch64") and _ARM_LIBC.exists()),
    reason="this needs ziglang, and the packages qemu-user and libc6-arm64-cross",
)


def compile_program(source, artifacts, target, folder, language=("-std=c99",)):
    options = [*language, "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-O1", "-UNDEBUG"]
    options += [str(source), "-x", "none", "-pthread", "-o", "program"]
    for artifact in artifacts:
        library = Manifest.read(artifact).files["library"].name.removeprefix("lib")
        options += [f"-I{artifact}", f"-L{artifact}", f"-Wl,-rpath,{artifact}"]
        options += [f"-l{library.removesuffix('.so')}"]
    run_compiler(target, options, folder)
    return folder / "program"


def output_of(*command):
    result = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=600)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout
