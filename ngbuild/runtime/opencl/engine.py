"""What a model holds on an OpenCL device, and its inferences as lists of commands.

Use all of it inside `Device.current`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ngbuild.ir.plan import Copy, Launch, Routine
from ngbuild.runtime.arrays import Array
from ngbuild.runtime.launches import FAULT_SIZE, Launches, Layout, WorkArea, unroll
from ngbuild.runtime.opencl import driver
from ngbuild.runtime.opencl.device import Device

_WEIGHTS = -(1 << 63)  # the sign bit marks a place in the weights
_NO_FAULT = bytes(FAULT_SIZE)


class Command(NamedTuple):
    step: Launch | Copy
    phase: int
    blocks: int
    enqueue: Callable[[Any], Any]  # on a queue, returning an event


class Engine:
    def __init__(
        self, device: Device, launches: Launches, weights: Any, kernels: Mapping[str, Any]
    ) -> None:
        """`kernels` are pyopencl's, by the names of their functions."""
        self._cl, self._launches, self._kernels = device.cl, launches, kernels
        driver.forks.keep(self)
        self._area = WorkArea(launches)
        self._weights = device.upload(weights)
        self._work = device.allocate(self._area.size)
        self._places: list[int] = []
        self.steps: dict[int, Launch] = {}  # by their first places, as kernels report faults
        self.commands = list(map(self._commands, launches.plan.variants, self._area.layouts))
        self._table = device.upload(np.array(self._places, np.int64))
        for kernel in kernels.values():
            for position, buffer in enumerate((self._work, self._weights, self._table)):
                kernel.set_arg(position, buffer)

    def _commands(self, routine: Routine, layout: Layout) -> list[Command]:
        bases = [self._area.arena, _WEIGHTS, *layout.inputs, *layout.outputs]
        commands = []
        for step, places in unroll(routine.steps, bases):
            if isinstance(step, Copy):
                commands.append(Command(step, 0, 1, self._copying(step.size, *places)))
                continue
            first = len(self._places)
            self.steps[first] = step
            self._places += [*places, self._area.scratch, layout.fault]
            for phase, (name, blocks, threads) in enumerate(self._launches.grids[step.kernel]):
                grid = (blocks * threads,), (threads,)
                launch = partial(_launch, self._cl, self._kernels[name], np.int64(first), grid)
                commands.append(Command(step, phase, blocks, launch))
        return commands

    def _copying(self, size: int, target: int, source: int) -> Callable[[Any], Any]:
        buffer, start = (self._weights, source - _WEIGHTS) if source < 0 else (self._work, source)
        extent = {"byte_count": size, "src_offset": start, "dst_offset": target}
        return partial(self._cl.enqueue_copy, dest=self._work, src=buffer, **extent)

    def run(
        self,
        queue: Any,
        variant: int,
        inputs: Sequence[Array],
        outputs: Sequence[Array],
        events: list[Any] | None = None,
    ) -> list[int]:
        """Fill `outputs`, and return the fault record. `events` gets one for each command."""
        layout, work, fault = self._area.layouts[variant], self._work, np.empty(4, np.int64)
        copy = partial(self._cl.enqueue_copy, queue, is_blocking=False)
        transfers = []  # pyopencl waits for one when its event is dropped
        try:
            transfers.append(copy(work, _NO_FAULT, dst_offset=layout.fault))
            for offset, x in zip(layout.inputs, inputs, strict=True):
                if x.size:
                    transfers.append(copy(work, x, dst_offset=offset))
            for command in self.commands[variant]:
                event = command.enqueue(queue)
                if events is not None:
                    events.append(event)
            for offset, y in zip((*layout.outputs, layout.fault), (*outputs, fault), strict=True):
                if y.size:
                    transfers.append(copy(y, work, src_offset=offset))
            self._cl.wait_for_events(transfers)  # which, unlike `finish`, tells of a failure
        finally:
            queue.finish()
        record: list[int] = fault.tolist()
        return record


def _launch(cl: Any, kernel: Any, step: np.int64, grid: tuple[Any, Any], queue: Any) -> Any:
    kernel.set_arg(3, step)
    return cl.enqueue_nd_range_kernel(queue, kernel, *grid)
