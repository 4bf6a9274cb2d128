"""A GPU and its primary context, which this process shares with PyTorch and other libraries."""

from __future__ import annotations

import ctypes
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any, ClassVar

from ngbuild.errors import ArtifactError, DeviceMemoryError
from ngbuild.runtime.forks import ForkGuard

_OLDEST_DRIVER = 13000  # CUDA 13.0
_MOST_SPARE_BLOCKS = 4

# From cuda.h.
_ERROR_OUT_OF_MEMORY, _ERROR_NO_DEVICE = 2, 100
_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9
_STREAM_CAPTURE_MODE_RELAXED = 2  # so that a capture forbids nothing, such as freeing memory
STREAM_LEGACY = 1
STREAM_NON_BLOCKING = 1

_forks = ForkGuard("CUDA")


class Device:
    """Get one from `open`. Everything else must be done inside `current`."""

    _opened: ClassVar[dict[int, Device]] = {}
    _opening: ClassVar = threading.Lock()

    @classmethod
    def open(cls, ordinal: int) -> Device:
        _forks.check()
        with cls._opening:
            if ordinal not in cls._opened:
                cls._opened[ordinal] = cls(ordinal)
            return cls._opened[ordinal]

    def __init__(self, ordinal: int) -> None:
        self._library = _start_driver()  # for the calls that PyCUDA lacks
        _forks.claim()
        import pycuda.driver

        self.driver: Any = pycuda.driver
        self.ordinal = ordinal
        if not 0 <= ordinal < (count := self.driver.Device.count()):
            raise ArtifactError(f"there is no CUDA device {ordinal}: choose one below {count}")
        device, facts = self.driver.Device(ordinal), self.driver.device_attribute
        self.name: str = device.name()
        self.capability: tuple[int, int] = (
            device.get_attribute(facts.COMPUTE_CAPABILITY_MAJOR),
            device.get_attribute(facts.COMPUTE_CAPABILITY_MINOR),
        )
        with self._translating():
            self._context = device.retain_primary_context()
        self._lock = threading.RLock()
        self._spare: list[tuple[int, Any]] = []  # allocations with their sizes, the newest last
        weakref.finalize(self, self._close)

    @contextmanager
    def current(self) -> Iterator[None]:
        """Threads take turns. PyCUDA aborts the process if a context is ever left pushed."""
        _forks.check()
        with self._lock, self._translating():
            if not self._context:
                raise ArtifactError("the GPU cannot be used any more, as Python is exiting")
            self._context.push()
            try:
                yield
            finally:
                self.driver.Context.pop()

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except self.driver.MemoryError as error:
            raise DeviceMemoryError(
                f"{self.name} is out of memory ({error}): free some, or choose another device"
            ) from None
        except self.driver.Error as error:
            raise ArtifactError(f"CUDA failed on {self.name}: {error}") from None

    def release_with(self, owner: object, release: Callable[[], None]) -> None:
        """PyCUDA can free an object in any thread, but only while its context is current."""

        def finalise() -> None:
            if os.getpid() != _forks.owner:
                self._close()
                return
            with self.current():
                release()

        weakref.finalize(owner, finalise).atexit = False

    def _close(self) -> None:
        """At exit, or in a forked process. PyCUDA frees nothing of a context that is detached."""
        if os.getpid() == _forks.owner:
            self._lock.acquire()  # for good: Python would kill a daemon thread inside `current`
        if self._context:
            self._context.detach()
            self._context = None

    # Memory

    def allocate(self, size: int, purpose: str) -> Any:
        try:
            return self.driver.mem_alloc(max(1, size))
        except self.driver.MemoryError:
            if self._spare:
                self._spare.clear()
                return self.allocate(size, purpose)
            free, total = self.driver.mem_get_info()
            raise DeviceMemoryError(
                f"{self.name} has too little memory for {purpose}: {size:,} bytes are needed, and "
                f"{free:,} of {total:,} are free. Free some, choose another device, or build the "
                "model for smaller inputs"
            ) from None

    def lend(self, size: int, owner: object) -> int:
        """The address of memory that lasts as long as `owner`. Such addresses tend to recur."""
        held = [self._reuse(size) or self.allocate(size, "the outputs")]

        def take_back() -> None:
            self._spare.append((size, held.pop()))
            del self._spare[:-_MOST_SPARE_BLOCKS]

        self.release_with(owner, take_back)
        return int(held[0])

    def _reuse(self, size: int) -> Any:
        fitting = [block for block in self._spare if block[0] == size]
        if fitting and fitting[-1] in self._spare:  # a collection may just have dropped it
            self._spare.remove(fitting[-1])
            return fitting[-1][1]
        return None

    def holds(self, address: int) -> bool:
        ordinal, attribute = ctypes.c_int(-1), _POINTER_ATTRIBUTE_DEVICE_ORDINAL
        pointer = ctypes.c_uint64(address)
        self._library.cuPointerGetAttribute(ctypes.byref(ordinal), attribute, pointer)
        return ordinal.value == self.ordinal

    # Streams and graphs, by their handles

    def wait_for(self, stream: int) -> None:
        self._call("cuStreamSynchronize", ctypes.c_void_p(stream))

    def capture(self, stream: int, enqueue: Callable[[], None]) -> int:
        """Make an executable graph of all that a function puts on a stream."""
        handle, graph, executable = ctypes.c_void_p(stream), ctypes.c_void_p(), ctypes.c_void_p()
        self._call("cuStreamBeginCapture_v2", handle, _STREAM_CAPTURE_MODE_RELAXED)
        try:
            try:
                enqueue()
            finally:
                status = self._library.cuStreamEndCapture(handle, ctypes.byref(graph))
            self._check("cuStreamEndCapture", status)
            flags = ctypes.c_ulonglong(0)
            self._call("cuGraphInstantiateWithFlags", ctypes.byref(executable), graph, flags)
        finally:
            if graph:
                self._library.cuGraphDestroy(graph)
        return executable.value or 0

    def replay(self, graph: int, stream: int) -> None:
        self._call("cuGraphLaunch", ctypes.c_void_p(graph), ctypes.c_void_p(stream))

    def destroy(self, graph: int) -> None:
        self._library.cuGraphExecDestroy(ctypes.c_void_p(graph))

    def _call(self, name: str, *arguments: object) -> None:
        self._check(name, getattr(self._library, name)(*arguments))

    def _check(self, name: str, status: int) -> None:
        if status:
            kind = self.driver.MemoryError if status == _ERROR_OUT_OF_MEMORY else self.driver.Error
            raise kind(f"{name} failed: {_reason(self._library, status)}")


def _start_driver() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise ArtifactError(
            "this machine has no NVIDIA driver (libcuda.so.1): install one, start the container "
            "with --gpus, or build the model for the target cpu"
        ) from None
    if status := library.cuInit(0):
        if status != _ERROR_NO_DEVICE:
            raise ArtifactError(f"the NVIDIA driver did not start: {_reason(library, status)}")
        raise ArtifactError(
            "the NVIDIA driver finds no GPU: check nvidia-smi and CUDA_VISIBLE_DEVICES, or build "
            "the model for the target cpu"
        )
    version = ctypes.c_int()
    library.cuDriverGetVersion(ctypes.byref(version))
    if version.value < _OLDEST_DRIVER:
        raise ArtifactError(
            f"the NVIDIA driver is for CUDA {version.value // 1000}, and artifacts need CUDA 13: "
            "install driver 580 or later"
        )
    if not find_spec("pycuda"):
        raise ArtifactError("running on a GPU needs PyCUDA: pip install 'ngbuild[gpu]'")
    return library


def _reason(library: ctypes.CDLL, status: int) -> str:
    text = ctypes.c_char_p()
    library.cuGetErrorString(status, ctypes.byref(text))
    return text.value.decode() if text.value else f"error {status}"
