"""Open the files that a manifest names, and refuse those that are not as it says."""

import hashlib
import mmap
import os
import stat
from pathlib import Path

from ngbuild.errors import ArtifactError
from ngbuild.runtime.manifest import File

_REMEDY = "copy or build the artifact again"


def map_file(folder: Path, file: File) -> mmap.mmap | bytes:
    """Map a file without reading it."""
    path = folder / file.name
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            facts = os.fstat(descriptor)
            if not stat.S_ISREG(facts.st_mode):
                raise ArtifactError(f"{path} is not a file: {_REMEDY}")
            if facts.st_size != file.size:
                fault = "cut off" if facts.st_size < file.size else "damaged"
                raise ArtifactError(
                    f"{path} is {fault}: it has {facts.st_size} bytes, not {file.size}; {_REMEDY}"
                )
            return mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ) if file.size else b""
        finally:
            os.close(descriptor)
    except FileNotFoundError:
        raise ArtifactError(f"{path} is missing: {_REMEDY}") from None
    except OSError as error:
        raise ArtifactError(f"{path} cannot be read: {error.strerror}") from None


def read_checked(folder: Path, file: File) -> mmap.mmap | bytes:
    content = map_file(folder, file)
    if hashlib.sha256(content).hexdigest() != file.sha256:
        raise ArtifactError(f"{folder / file.name} is damaged: its digest is wrong; {_REMEDY}")
    return content


def mismatch(folder: Path, file: File) -> ArtifactError:
    return ArtifactError(f"{folder / file.name} does not match manifest.json: {_REMEDY}")
