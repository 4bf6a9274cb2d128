"""Open an artifact, even while a build is replacing it."""

import operator
import os
from pathlib import Path

from ngbuild.errors import ArtifactError, InputError
from ngbuild.runtime.files import read_checked
from ngbuild.runtime.manifest import MANIFEST, Manifest
from ngbuild.runtime.model import Model
from ngbuild.runtime.native import NativeModel


def load(
    path: str | os.PathLike[str],
    threads: int | None = None,
    *,
    verify: bool = False,
    device: int | None = None,
) -> Model:
    """Load the artifact in a folder. The model never goes back to the folder afterwards.

    `threads` is the most that one call uses; by default, as many as this process is granted.
    Code is always checked against its digest, and weights only by size unless `verify` is set.
    `device` numbers the GPU for a CUDA artifact; by default, the first.
    """
    folder = Path(path)
    threads = None if threads is None else _positive(threads)
    while True:
        edition = _edition(folder)
        try:
            return _open(folder, threads, verify, device)
        except ArtifactError:
            if _edition(folder) == edition:
                raise


def _open(folder: Path, threads: int | None, verify: bool, device: int | None) -> Model:
    manifest = Manifest.read(folder)
    if verify:
        for file in manifest.files.values():
            read_checked(folder, file)
    if not (device is None or hasattr(device, "__index__")):
        raise InputError(f"device must be the number of a GPU or None, not {device!r}")
    if manifest.backend == "cuda":
        from ngbuild.runtime.cuda.model import CudaModel

        return CudaModel(folder, manifest, operator.index(device or 0))
    if device is not None:
        raise InputError(f"{folder} was built for {manifest.target}, which has no devices")
    if manifest.backend == "interpreter":
        from ngbuild.runtime.interpreted import InterpretedModel  # which imports ngbuild.ir

        return InterpretedModel(folder, manifest)
    return NativeModel(folder, manifest, threads)


def _edition(folder: Path) -> tuple[int, int] | None:
    """Changes when a manifest is published, even one with the bytes of an earlier one."""
    try:
        facts = (folder / MANIFEST).stat()
    except OSError:
        return None
    return facts.st_ino, facts.st_ctime_ns


def _positive(threads: int) -> int:
    if not hasattr(threads, "__index__") or threads < 1:
        raise InputError(f"threads must be a positive integer or None, not {threads!r}")
    return operator.index(threads)
