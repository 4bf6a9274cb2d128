"""Link kernels, a plan and the driver into a shared library. Equal inputs give equal bytes."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

from ngbuild.emit.cpu.ctext import ENTRY_PREFIX, NATIVE
from ngbuild.emit.cpu.tables import plan_source
from ngbuild.emit.cpu.target import CpuTarget
from ngbuild.emit.cpu.toolchain import quick_level, run_compiler
from ngbuild.ir.plan import Plan

# No -march: this code must run on any CPU, to say that the kernels cannot.
_COMPILE = ("-std=c11", "-fPIC", "-fvisibility=hidden", "-g0", "-pipe")
# `defs` makes a stray call into libm fail here, and not later in a program that lacks it.
# Debugging information goes because that of ziglang's own C library holds paths.
_LINK = ("-shared", "-pthread", "-Wl,-z,defs,-z,now,-z,noexecstack,--build-id=none,--strip-debug")


def support_object(target: CpuTarget, glibc: str = "") -> bytes:
    """Compile the driver and the thread pool, which all models share."""
    source = {"support.c": (NATIVE / "support.c").read_bytes()}
    return _build(target, glibc, source, quick_level(target, glibc), "-c")  # more gains nothing


def link(
    plan: Plan, objects: Mapping[str, bytes], support: bytes, target: CpuTarget, glibc: str = ""
) -> bytes:
    """`objects` holds each kernel of the plan, by its digest."""
    files = {f"{digest[:16]}.o": objects[digest] for digest in plan.kernels}
    files["support.o"] = support
    identity = hashlib.sha256(plan.dump())
    for content in files.values():
        identity.update(content)
    entry = ENTRY_PREFIX + identity.hexdigest()[:16]
    files["plan.c"] = plan_source(plan, target.features, entry).encode()
    return _build(target, glibc, files, "-O1", *_LINK)


def _build(target: CpuTarget, glibc: str, files: Mapping[str, bytes], *options: str) -> bytes:
    """The compiler works in a fresh folder and sees only relative names, so it records no path."""
    with TemporaryDirectory(prefix="ngbuild-") as name:
        folder = Path(name)
        for file, content in files.items():
            (folder / file).write_bytes(content)
        (folder / "inputs").write_text("\n".join(files))  # may be too many for a command line
        run_compiler(
            target, [*_COMPILE, f"-I{NATIVE}", *options, "@inputs", "-o", "output"], folder, glibc
        )
        return (folder / "output").read_bytes()
