"""Use OpenCL in a new process."""

import subprocess
import sys

from ngbuild.errors import ArtifactError


def run(module: str, given: str = "", timeout: float | None = None) -> str:
    """Call a module's `main`, with the import path of this process, and return what it printed."""
    path = [entry for entry in sys.path if isinstance(entry, str)]
    script = f"import sys; sys.path[:] = sys.argv[1:]; import {module}; {module}.main()"
    try:
        if getattr(sys, "frozen", False) or not sys.executable:
            raise OSError("this program cannot start another Python")
        process = subprocess.run(
            [sys.executable, "-c", script, *path],
            input=given,
            capture_output=True,
            errors="replace",
            timeout=timeout,
        )
    except subprocess.TimeoutExpired:
        raise ArtifactError(f"the OpenCL driver gave no answer in {timeout} seconds") from None
    except OSError as error:
        raise ArtifactError(f"the OpenCL driver could not be asked: {error}") from None
    if process.returncode:
        cause = process.stderr.strip().rpartition("\n")[2] or f"status {process.returncode}"
        raise ArtifactError(f"the OpenCL driver failed: {cause}")
    return process.stdout
