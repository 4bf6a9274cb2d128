"""Start OpenCL, list its devices, and choose one."""

from __future__ import annotations

import os
import re
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from ngbuild.errors import ArtifactError
from ngbuild.runtime.forks import ForkGuard

DEVICE_VARIABLE = "NGBUILD_OPENCL_DEVICE"
_NUMBER = re.compile(r"-?\d{0,2}")  # never a part of a name, though "3090" is
_PATIENCE = 10  # seconds for a driver to move four bytes

forks = ForkGuard("OpenCL")


@cache
def library() -> Any:
    # Or PoCL would compile each kernel twice, and the second time at its first launch, which no
    # cached binary prevents. The kernels are no faster for it.
    os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")
    was_in_use = "pyopencl" in sys.modules
    try:
        import pyopencl
    except ImportError as error:
        cause = "" if error.name == "pyopencl" else f" ({error})"
        raise ArtifactError(
            f"running on OpenCL needs pyopencl{cause}: pip install 'ngbuild[opencl]'"
        ) from None
    if was_in_use:
        _require_an_answer(pyopencl)
    return pyopencl


def _require_an_answer(cl: Any) -> None:
    """Other code may have started PoCL before a fork, which then waits for threads that it lost."""

    def ask(device: Any) -> None:
        with suppress(cl.Error):
            context = cl.Context([device])
            buffer = cl.Buffer(context, cl.mem_flags.READ_WRITE, 4)
            cl.enqueue_copy(cl.CommandQueue(context), buffer, bytes(4))

    for device in _devices_of(cl):
        if device.type & cl.device_type.CPU:
            (thread := threading.Thread(target=ask, args=[device], daemon=True)).start()
            thread.join(_PATIENCE)
            if thread.is_alive():
                raise forks.error("does not answer, as happens")


def _devices_of(cl: Any) -> list[Any]:
    def listed(ask: Any) -> Any:
        try:
            return ask()
        except cl.Error:  # which is how a loader or a platform says that it has none
            return []

    found = (x for platform in listed(cl.get_platforms) for x in listed(platform.get_devices))
    return [device for device in found if device.available]


def devices() -> list[Any]:
    before = forks.owner
    forks.claim()
    try:
        if found := _devices_of(library()):
            return found
        raise ArtifactError(
            "this machine has no OpenCL device: install your GPU's driver, or PoCL to run on the "
            "CPU (apt install pocl-opencl-icd)"
        )
    except ArtifactError:
        forks.owner = before
        raise


def choose(found: Sequence[Any], wanted: int | str | None) -> int:
    """The number of a device. By default, the one that the environment names or the first GPU."""
    source = ""
    if wanted is None:
        wanted, source = os.environ.get(DEVICE_VARIABLE) or None, f" (from {DEVICE_VARIABLE})"
    if wanted is None:
        return next((i for i, device in enumerate(found) if _kind(device) == "GPU"), 0)
    text = str(wanted).strip().casefold()
    if text in map(str, range(len(found))):
        return int(text)
    if isinstance(wanted, str) and not _NUMBER.fullmatch(text):
        kinds = [i for i, device in enumerate(found) if text == _kind(device).casefold()]
        names = [f"{describe(device)} {device.platform.vendor}".casefold() for device in found]
        if matching := kinds or [i for i, name in enumerate(names) if text in name]:
            return matching[0]
    listing = "".join(f"\n  {i}: {describe(device)}" for i, device in enumerate(found))
    raise ArtifactError(
        f"there is no OpenCL device {wanted!r}{source}: choose one of these, by its number or a "
        f"part of its name{listing}"
    )


def describe(device: Any) -> str:
    return f"{device.name.strip()} ({_kind(device)}, {device.platform.name.strip()})"


def _kind(device: Any) -> str:
    types = library().device_type
    return "GPU" if device.type & types.GPU else "CPU" if device.type & types.CPU else "accelerator"
