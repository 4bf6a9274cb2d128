"""What a model holds on a GPU, and its inferences as CUDA graphs.

Use all of it inside `Device.current`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ngbuild.ir.plan import Copy, Launch
from ngbuild.runtime.arrays import Array
from ngbuild.runtime.cuda.arrays import DeviceArray
from ngbuild.runtime.cuda.device import STREAM_NON_BLOCKING, Device
from ngbuild.runtime.launches import Launches, WorkArea, unroll

_KERNEL_ALIGNMENT = 16
_MOST_GRAPHS = 16  # for device arrays; a graph holds their addresses


class Engine:
    def __init__(self, device: Device, launches: Launches) -> None:
        self.device, self.launches = device, launches
        self._area = WorkArea(launches)
        self.layouts = self._area.layouts
        self.steps: dict[Launch, int] = {}  # by these numbers, kernels say where a fault was
        self._graphs: dict[tuple[int | None, ...], int] = {}  # the most recently used last
        self._functions: dict[str, Any] = {}
        self._held: dict[str, Any] = {}  # every object that PyCUDA must free

    def load(self, images: Mapping[str, bytes], weights: Any) -> None:
        device, driver, held = self.device, self.device.driver, self._held
        area = self._area
        held["weights"] = device.allocate(len(weights), "the weights")
        held["work"] = device.allocate(area.size, area.PURPOSE)
        self._staging = int(held["work"])
        self._arena, self._scratch = self._staging + area.arena, self._staging + area.scratch
        held["pinned"] = driver.pagelocked_empty(area.arena, np.uint8)
        held["stream"] = driver.Stream(STREAM_NON_BLOCKING)
        if len(weights):
            driver.memcpy_htod_async(held["weights"], weights, held["stream"])
            held["stream"].synchronize()
        for kernel, image in images.items():
            held[kernel] = driver.module_from_buffer(image)
            for name, _, _ in self.launches.grids[kernel]:
                self._functions[name] = held[kernel].get_function(name)

    def close(self) -> None:
        for graph in self._graphs.values():
            self.device.destroy(graph)
        for table in (self._graphs, self._functions, self._held):
            table.clear()

    def staged(self, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        """A view of the pinned side of the staging area, which must not outlive `current`."""
        return np.ndarray(shape, dtype, self._held["pinned"], offset)

    def run(
        self, variant: int, inputs: Sequence[Array | DeviceArray], outputs: int | None
    ) -> list[int]:
        """Return the fault record. Results go to the address `outputs`, or else are staged."""
        layout, stream = self.layouts[variant], self._held["stream"]
        addresses = [x.address if isinstance(x, DeviceArray) else None for x in inputs]
        key = (variant, outputs, *addresses)
        graph = self._graphs.pop(key, 0) or self.device.capture(
            stream.handle, lambda: self._enqueue(variant, addresses, outputs)
        )
        self._graphs[key] = graph
        if len(self._graphs) > len(self.layouts) + _MOST_GRAPHS:
            self.device.destroy(self._graphs.pop(next(iter(self._graphs))))

        for offset, x in zip(layout.inputs, inputs, strict=True):
            if not isinstance(x, DeviceArray):
                self.staged(offset, x.shape, x.dtype)[...] = x
        fault = self.staged(layout.fault, (4,), np.dtype(np.int64))
        fault[0] = 0
        try:
            self.device.replay(graph, stream.handle)
        finally:
            stream.synchronize()  # even when interrupted, as the next call will stage its inputs
        record: list[int] = fault.tolist()
        return record

    def _enqueue(self, variant: int, inputs: Sequence[int | None], outputs: int | None) -> None:
        driver, stream, pinned = self.device.driver, self._held["stream"], self._held["pinned"]
        layout, routine = self.layouts[variant], self.launches.plan.variants[variant]

        def upload(start: int, stop: int) -> None:
            driver.memcpy_htod_async(self._staging + start, pinned[start:stop], stream)

        bases = [self._arena, int(self._held["weights"])]
        upload(0 if outputs is None else layout.fault, layout.first_output)
        for offset, address, extent in zip(layout.inputs, inputs, routine.inputs, strict=True):
            if address is not None and address % _KERNEL_ALIGNMENT == 0:
                bases.append(address)
                continue
            bases.append(self._staging + offset)
            if extent.size and address is not None:
                driver.memcpy_dtod_async(bases[-1], address, extent.size, stream)
            elif extent.size and outputs is not None:
                upload(offset, offset + extent.size)
        start = self._staging if outputs is None else outputs - layout.first_output
        bases += [start + offset for offset in layout.outputs]

        fault = self._staging + layout.fault
        for step, addresses in unroll(routine.steps, bases):
            if isinstance(step, Copy):
                driver.memcpy_dtod_async(*addresses, step.size, stream)
                continue
            number = self.steps.setdefault(step, len(self.steps))
            arguments = (*addresses, self._scratch, fault, number)
            for name, blocks, threads in self.launches.grids[step.kernel]:
                function = self._functions[name].prepare("P" * len(arguments))
                function.prepared_async_call((blocks, 1, 1), (threads, 1, 1), stream, *arguments)
        stop = layout.size if outputs is None else layout.first_output
        driver.memcpy_dtoh_async(pinned[layout.fault : stop], fault, stream)
