"""Find and run a C compiler: the system's, or ziglang's for other machines or if there is none.

Only ziglang can link for a given `glibc`, as the system's compiler knows only its own.
"""

import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from ngbuild.emit.cpu.target import CpuTarget
from ngbuild.errors import BuildError

_USUAL_GLIBC = "2.28"  # that ziglang links for


def toolchain_identity(target: CpuTarget, glibc: str = "") -> str:
    """Describe the compiler and linker that `target` gets, without saying where they are."""
    return _identity(_command(target, glibc))


def quick_level(target: CpuTarget, glibc: str = "") -> str:
    """The quickest option that optimises. ziglang takes -Og for a debug build, with sanitisers."""
    _, *zig_options = _command(target, glibc)
    return "-O1" if zig_options else "-Og"


def run_compiler(
    target: CpuTarget, arguments: Sequence[str], folder: Path, glibc: str = ""
) -> None:
    _run([*_command(target, glibc), *arguments], folder)


def _command(target: CpuTarget, glibc: str) -> tuple[str, ...]:
    machine = target.triple.partition("-")[0]
    is_host = sys.platform == "linux" and machine == platform.machine() and not glibc
    if is_host and (compiler := next(filter(shutil.which, ("cc", "gcc", "clang")), None)):
        return (compiler,)
    if (package := find_spec("ziglang")) and package.origin:
        zig = str(Path(package.origin).with_name("zig"))
        return zig, "cc", "-target", f"{machine}-linux-gnu.{glibc or _USUAL_GLIBC}"
    need = "a C compiler (cc), or ziglang" if is_host else "ziglang on this machine"
    system = f"{machine} with glibc {glibc}" if glibc else machine
    raise BuildError(f"building for {system} needs {need}: pip install 'ngbuild[cross]'")


@cache
def _identity(command: tuple[str, ...]) -> str:
    compiler, *zig_options = command
    if zig_options:
        return " ".join(["zig", _run([compiler, "version"]).strip(), *zig_options])
    tools = filter(shutil.which, (compiler, "ld"))
    return "; ".join(_run([tool, "--version"]).partition("\n")[0] for tool in tools)


def _run(command: Sequence[str], folder: Path | None = None) -> str:
    # LD_RUN_PATH would put a path of this machine into the library.
    environment = {name: text for name, text in os.environ.items() if name != "LD_RUN_PATH"}
    try:
        result = subprocess.run(
            command,
            cwd=folder,
            env={**environment, "LC_ALL": "C"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
    except OSError as error:
        raise BuildError(f"{command[0]} cannot be run: {error.strerror}") from None
    if result.returncode:
        reason = result.stderr.strip()[-2000:] or f"status {result.returncode}"
        raise BuildError(f"{Path(command[0]).name} failed: {reason}")
    return result.stdout
