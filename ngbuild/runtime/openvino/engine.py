"""Compile a network for a device, and run it for any number of threads."""

from __future__ import annotations

import ctypes
import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ngbuild.errors import ArtifactError, InputError
from ngbuild.runtime.arrays import Array
from ngbuild.runtime.openvino.library import import_openvino

# Without this mark a division becomes a product with a reciprocal, and 41 / 41 is less than 1.
# OpenVINO's text has no way to spell it.
_KEEP_DIVISION = "nonconvertable_divide_0"


class Request(NamedTuple):
    """What one caller needs. The arrays are the request's own memory."""

    handle: Any
    parameters: list[Array]
    results: list[Array]


class Process:
    """OpenVINO's state in this process. Its threads do not survive a fork, nor do its locks."""

    lock = threading.RLock()
    engines: ClassVar[weakref.WeakSet[Engine]] = weakref.WeakSet()
    has_started = is_forked = False

    @classmethod
    def refuse_after_fork(cls) -> None:
        if cls.is_forked:
            raise ArtifactError(
                "OpenVINO does not work in a process forked from one that uses it: load the model "
                "only after the fork, or start processes with the method spawn"
            )

    @classmethod
    def after_fork(cls) -> None:
        """Never free what was inherited: its destructors would wait for threads that are gone."""
        cls.is_forked = cls.has_started
        if cls.is_forked:
            ctypes.pythonapi.Py_IncRef(ctypes.py_object([_core(), *cls.engines]))


os.register_at_fork(after_in_child=Process.after_fork)


@cache
def _core() -> Any:
    core = import_openvino().Core()
    Process.has_started = True
    return core


@contextmanager
def translating(doing: str) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        # Its messages start with a line for each source file that they passed through.
        lines = [line for line in str(error).splitlines() if not line.startswith("Exception from")]
        raise ArtifactError(f"OpenVINO cannot {doing}: {' '.join(lines).strip()}") from None


def device_named(device: int | str | None) -> str:
    """A number means that GPU, as it does on other targets."""
    Process.refuse_after_fork()
    name = "CPU" if device is None else device if isinstance(device, str) else f"GPU.{device}"
    with Process.lock:
        core = _core()
    if name.upper() == "CPU":  # listing the others would start their drivers
        return "CPU"
    found = {known.upper(): known for known in core.available_devices}
    found |= {f"{known}.0": known for known in found.values() if "." not in known}
    found |= {known.removesuffix(".0"): known for known in found.values() if "." in known}
    if name.upper() not in found:
        listed = ", ".join(core.available_devices)
        raise InputError(
            f"OpenVINO has no device {name!r} here: pass one of {listed} as device, or install "
            "the device's driver (for an Intel GPU, apt install intel-opencl-icd)"
        )
    return str(found[name.upper()])


class Engine:
    def __init__(
        self, text: bytes, weights: Array, device: str, compute: str, threads: int | None
    ) -> None:
        options: dict[str, Any] = {
            "PERFORMANCE_HINT": "LATENCY",
            "EXECUTION_MODE_HINT": "ACCURACY",
            "INFERENCE_PRECISION_HINT": compute,
        }
        if device == "CPU":
            options |= {"ENABLE_CPU_PINNING": False, "INFERENCE_NUM_THREADS": threads or 0}
        Process.engines.add(self)
        self._weights = weights  # which the compiled model goes on reading
        network = _core().read_model(text.decode(), _shared(weights))
        _keep_divisions(network)
        self.compiled = _core().compile_model(network, device, options)
        self.threads = self.compiled.get_property("INFERENCE_NUM_THREADS") if device == "CPU" else 1
        self.idle: list[Request] = []  # taking one and giving it back are atomic
        self._requests: list[Request] = []

    def take(self) -> Request:
        try:
            return self.idle.pop()
        except IndexError:
            handle = self.compiled.create_infer_request()
            sides = handle.input_tensors, handle.output_tensors
            self._requests.append(request := Request(handle, *([x.data for x in s] for s in sides)))
            return request


def _shared(weights: Array) -> Any:
    """OpenVINO only reads weights, but refuses an array that says it is read-only."""
    memory = (ctypes.c_uint8 * weights.size).from_address(weights.ctypes.data)
    return import_openvino().Tensor(np.asarray(memory), shared_memory=True)


def _keep_divisions(network: Any) -> None:
    for layer in network.get_ops():
        if (kind := layer.get_type_name()) == "Divide":
            layer.get_rt_info()[_KEEP_DIVISION] = ""
        elif kind == "Loop":
            _keep_divisions(layer.get_function())
