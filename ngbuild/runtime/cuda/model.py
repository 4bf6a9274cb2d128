"""Run a CUDA artifact: one graph launch per inference."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ngbuild.errors import ArtifactError, InputError
from ngbuild.runtime.arrays import as_array, conform
from ngbuild.runtime.artifact import Artifact
from ngbuild.runtime.cuda.arrays import Block, DeviceArray, borrow
from ngbuild.runtime.cuda.device import STREAM_LEGACY, Device
from ngbuild.runtime.cuda.engine import Engine
from ngbuild.runtime.launches import LaunchingModel
from ngbuild.runtime.manifest import MANIFEST, Manifest


class CudaModel(LaunchingModel):
    """If any input is on the GPU, the outputs stay there too, as `DeviceArray`s."""

    def __init__(self, artifact: Artifact) -> None:
        super().__init__(artifact)
        if isinstance(artifact.device, str):
            raise InputError(f"device must be the number of a GPU or None, not {artifact.device!r}")
        launches, weights = self._open(artifact, forms=["cubin", "ptx"])
        self._device = device = Device.open(artifact.device or 0)
        form = _form_for(device, artifact.folder, artifact.manifest)
        # The driver reads PTX up to a NUL.
        images = {
            kernel: artifact.read(f"{form}/{kernel}") + b"\0" * (form == "ptx")
            for kernel in launches.grids
        }
        self._engine = Engine(device, launches)
        device.release_with(self, self._engine.close)
        with device.current():
            try:
                self._engine.load(images, weights)
            except BaseException:
                self._engine.close()  # now, and not when the traceback goes
                raise

    @staticmethod
    def _as_array(name: str, given: Any) -> Any:
        return borrow(name, given) or as_array(name, given)

    @staticmethod
    def _conform(name: str, array: Any, dtype: np.dtype[Any]) -> Any:
        if not isinstance(array, DeviceArray):
            return conform(name, array, dtype)
        if array.dtype != dtype:
            raise InputError(
                f"input {name!r} is on a GPU, so it must be {dtype}, not {array.dtype}"
            )
        return array

    def _execute(self, variant: int, inputs: Sequence[Any]) -> list[Any]:
        device, engine = self._device, self._engine
        layout, specs = engine.layouts[variant], self.variants[variant].outputs
        places = list(zip(layout.outputs, specs, strict=True))
        outputs: list[Any]
        with device.current():
            if self._await_producers(inputs):
                block = Block(device, layout.size - layout.first_output)
                record = engine.run(variant, inputs, block.address)
                start = block.address - layout.first_output
                outputs = [DeviceArray(y.shape, y.dtype, start + at, block) for at, y in places]
            else:
                record = engine.run(variant, inputs, None)
                outputs = [engine.staged(at, y.shape, y.dtype).copy() for at, y in places]
            self._raise_fault(record, lambda number: list(engine.steps)[number])
        return outputs

    def _await_producers(self, inputs: Sequence[Any]) -> bool:
        """Wait until the inputs on the GPU are written, and say whether there are any."""
        device, streams = self._device, set[int]()
        for name, x in zip(self._input_names, inputs, strict=True):
            if isinstance(x, DeviceArray):
                if x.nbytes and not device.holds(x.address):
                    raise InputError(f"input {name!r} is not on the model's GPU, {device.ordinal}")
                streams |= {STREAM_LEGACY, x.stream or STREAM_LEGACY}  # PyTorch names no stream
        for stream in streams:
            device.wait_for(stream)
        return bool(streams)

    def _profile(self, variant: int, inputs: Sequence[Any], runs: int) -> Any:
        raise ArtifactError(f"the target {self.target} has no profiler: use Nsight Systems")


def _form_for(device: Device, folder: Path, manifest: Manifest) -> str:
    """A cubin runs on later GPUs of its own generation, and PTX on all that are later."""
    if not (match := re.fullmatch(r"sm_(\d+)(\d)", "".join(manifest.features))):
        raise ArtifactError(f"{folder / MANIFEST} is damaged: it names no GPU architecture")
    built, (major, minor) = (int(match[1]), int(match[2])), device.capability
    if device.capability < built:
        remedy = f"build it for cuda-sm{major}{minor if minor in (6, 9) else 0}"
        raise ArtifactError(
            f"{folder} was built for {match[0]}, and {device.name} is sm_{major}{minor}: "
            + (remedy if major >= 8 else "ngbuild needs sm_80 or later")
        )
    return "cubin" if major == built[0] else "ptx"
