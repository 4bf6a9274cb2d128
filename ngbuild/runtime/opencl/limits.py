"""What a device offers to a kernel. A build asks for this, so it imports nothing heavy."""

from __future__ import annotations

import json
import sys
from dataclasses import dataclass
from typing import Any

from ngbuild.errors import ArtifactError
from ngbuild.runtime.opencl import driver, helper

_PATIENCE = 60  # seconds for a driver to start


@dataclass(frozen=True)
class Limits:
    """The fields are named as the settings of a target."""

    work_group_size: int
    local_memory: int
    float64: bool

    @staticmethod
    def of(device: Any) -> Limits:
        threads = min(device.max_work_group_size, device.max_work_item_sizes[0])
        return Limits(threads, device.local_mem_size, "cl_khr_fp64" in device.extensions.split())


def default_limits() -> Limits:
    """Those of the default device, or else `ArtifactError`.

    Another process asks, so that this one can still fork, and outlives a driver that crashes.
    """
    if driver.has_started():
        return _ask()
    answer = json.loads(helper.run(__name__, timeout=_PATIENCE).splitlines()[-1])
    if isinstance(answer, str):
        raise ArtifactError(answer)
    return Limits(**answer)


def _ask() -> Limits:
    found = driver.devices()
    return Limits.of(found[driver.choose(found, None)])


def main() -> None:
    try:
        answer: object = vars(_ask())
    except ArtifactError as error:
        answer = str(error)
    sys.stdout.write(f"\n{json.dumps(answer)}\n")  # a driver may have printed something too
