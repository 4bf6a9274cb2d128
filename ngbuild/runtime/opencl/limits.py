"""What a device offers to a kernel. A build asks for this, so it imports nothing heavy."""

from __future__ import annotations

import json
import os
import sys
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from ngbuild.errors import ArtifactError
from ngbuild.runtime.opencl import driver, helper

_PATIENCE = 60  # seconds for a driver to start
_MARK = "limits: "  # a driver may print lines too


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
    if driver.forks.owner == os.getpid():
        return _ask()
    if isinstance(answer := _ask_elsewhere(frozenset(os.environ.items())), str):
        raise ArtifactError(answer)
    return Limits(**answer)


@lru_cache(maxsize=1)
def _ask_elsewhere(environment: object) -> Any:
    """Drivers and the choice of device go by the environment, so it is the key of the answer."""
    lines = helper.run(__name__, timeout=_PATIENCE).splitlines()
    answers = (line.removeprefix(_MARK) for line in lines if line.startswith(_MARK))
    return json.loads(next(answers, '"the OpenCL driver gave no answer"'))


def _ask() -> Limits:
    found = driver.devices()
    return Limits.of(found[driver.choose(found, None)])


def main() -> None:
    try:
        answer: object = vars(_ask())
    except ArtifactError as error:
        answer = str(error)
    sys.stdout.write(f"\n{_MARK}{json.dumps(answer)}\n")
