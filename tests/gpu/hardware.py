"""Whether there is a real GPU. This needs only the standard library."""

import subprocess
import sys


def has_hardware():
    """Ask in another process, as a process can have only one libcuda.so.1."""
    probe = "import ctypes, sys; sys.exit(ctypes.CDLL('libcuda.so.1').cuInit(0))"
    return subprocess.run([sys.executable, "-c", probe], capture_output=True).returncode == 0
