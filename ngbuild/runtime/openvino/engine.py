"""Compile a network for a device, and run it for any number of threads."""

from __future__ import annotations

import ctypes
import os
import threading
import weakref
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ngbuild.errors import ArtifactError
from ngbuild.runtime.arrays import Array
from ngbuild.runtime.openvino.library import import_openvino

# Without this mark a division becomes a product with a reciprocal, and 41 / 41 is less than 1.
# OpenVINO's text has no way to spell it.
_KEEP_DIVISION = "nonconvertable_divide_0"
_VIRTUAL_DEVICES = ("AUTO", "HETERO", "MULTI")  # which choose among the real ones


class Process:
    """OpenVINO's state in this process. Its threads do not survive a fork, nor do its locks."""

    lock = threading.RLock()
    engines: ClassVar[weakref.WeakSet[Engine]] = weakref.WeakSet()
    _core: Any = None
    _has_started = _is_forked = False

    @classmethod
    def core(cls) -> Any:
        cls.refuse_after_fork()
        openvino = import_openvino()
        cls._has_started = True
        with cls.lock:
            cls._core = cls._core or openvino.Core()
        return cls._core

    @classmethod
    def refuse_after_fork(cls) -> None:
        if cls._is_forked:
            raise ArtifactError(
                "OpenVINO does not work in a process forked from one that uses it: load the model "
                "only after the fork, or start processes with the method spawn"
            )

    @classmethod
    def after_fork(cls) -> None:
        """Never free what was inherited: its destructors would wait for threads that are gone."""
        cls._is_forked = cls._has_started
        if cls._is_forked:
            ctypes.pythonapi.Py_IncRef(ctypes.py_object([cls._core, *cls.engines]))


os.register_at_fork(after_in_child=Process.after_fork)


def failure(doing: str, error: RuntimeError) -> ArtifactError:
    """OpenVINO's messages start with a line for each source file that they passed through."""
    lines = [line for line in str(error).splitlines() if not line.startswith("Exception from")]
    return ArtifactError(f"OpenVINO cannot {doing}: {' '.join(lines).strip()}")


def device_named(device: int | str | None) -> str:
    """A number means that GPU, as it does for CUDA."""
    core = Process.core()
    name = (
        "CPU" if device is None else device.upper() if isinstance(device, str) else f"GPU.{device}"
    )
    if name == "CPU" or name.partition(":")[0] in _VIRTUAL_DEVICES:
        return name  # without listing the devices, which starts their drivers
    for known in core.available_devices:
        if name.removesuffix(".0") == known.upper().removesuffix(".0"):
            return str(known)
    raise ArtifactError(
        f"OpenVINO has no device {name!r} here, only {', '.join(core.available_devices)}: pass one "
        "of those as device, or install a driver (for an Intel GPU: apt install intel-opencl-icd)"
    )


class Request(NamedTuple):
    """What one caller needs. The arrays are the request's own memory."""

    handle: Any
    parameters: list[Array]
    results: list[Array]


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
        try:
            network = Process.core().read_model(text.decode(), _shared(weights))
            _keep_divisions(network)
            self.compiled = Process.core().compile_model(network, device, options)
        except RuntimeError as error:
            raise failure(f"compile this model for {device}", error) from None
        self.threads = self.compiled.get_property("INFERENCE_NUM_THREADS") if device == "CPU" else 1
        self.idle: list[Request] = []  # taking one and giving it back are atomic
        self._requests: list[Request] = []  # also those in use, which a fork must not free either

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
