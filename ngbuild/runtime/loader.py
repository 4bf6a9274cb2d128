"""Open an artifact, even while a build is replacing it."""

import operator
import os
from importlib import import_module
from pathlib import Path

from ngbuild.errors import ArtifactError, InputError
from ngbuild.runtime.artifact import Artifact
from ngbuild.runtime.manifest import MANIFEST, Manifest
from ngbuild.runtime.model import Model

# By the `backend` of a manifest, up to any colon. None is imported until it is used.
_MODELS = {
    "cpu": "native:NativeModel",
    "cuda": "cuda.model:CudaModel",
    "interpreter": "interpreted:InterpretedModel",
    "opencl": "opencl.model:OpenClModel",
    "openvino": "openvino.model:OpenVinoModel",
    "plugin": "plugin:PluginModel",
    "split": "split:SplitModel",
}


def load(
    path: str | os.PathLike[str],
    threads: int | None = None,
    *,
    verify: bool = False,
    device: int | str | None = None,
) -> Model:
    """Load the artifact in a folder. The model never goes back to the folder afterwards.

    `threads` is the most that one call uses; by default, as many as this process is granted.
    Code is always checked against its digest, and weights only by size unless `verify` is set.
    `device` is the number of a GPU, or for OpenCL and OpenVINO also a device's name.
    """
    folder = Path(path)
    threads = None if threads is None else _positive(threads)
    device = device if device is None or isinstance(device, str) else _ordinal(device)
    while True:
        edition = _edition(folder)
        try:
            return _open(folder, threads, verify, device)
        except ArtifactError:
            if _edition(folder) == edition:
                raise


def model_class(artifact: Artifact) -> type[Model]:
    backend = artifact.manifest.backend
    if not (home := _MODELS.get(backend.partition(":")[0])):
        raise ArtifactError(
            f"{artifact.folder / MANIFEST} needs the backend {backend!r}: upgrade ngbuild"
        )
    module, _, name = home.partition(":")
    found: type[Model] = getattr(import_module(f"{__package__}.{module}"), name)
    return found


def _open(folder: Path, threads: int | None, verify: bool, device: int | str | None) -> Model:
    artifact = Artifact(folder, Manifest.read(folder), threads, device)
    model = model_class(artifact)
    if verify:
        for role in artifact.manifest.files:
            artifact.check(role)
    if device is not None and not model._has_devices:
        raise artifact.has_no_devices()
    return model(artifact)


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


def _ordinal(device: int) -> int:
    if not hasattr(device, "__index__"):
        raise InputError(f"device must be a number, a name or None, not {device!r}")
    return operator.index(device)
