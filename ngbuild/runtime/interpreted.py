"""Run an artifact of the target `interpreter`: a serialised graph, evaluated by numpy."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ngbuild.errors import ArtifactError, GraphError
from ngbuild.ir.interpreter import Interpreter
from ngbuild.ir.plan import weight_offsets
from ngbuild.ir.serial import load_module
from ngbuild.runtime.arrays import Array
from ngbuild.runtime.files import map_file, mismatch, read_checked
from ngbuild.runtime.manifest import Manifest
from ngbuild.runtime.model import Model


class InterpretedModel(Model):
    def __init__(self, folder: Path, manifest: Manifest) -> None:
        super().__init__(manifest)
        source, weights = manifest.files["module"], manifest.files["weights"]
        try:
            module = load_module(bytes(read_checked(folder, source)))
        except GraphError as error:
            raise ArtifactError(f"{folder / source.name} cannot be loaded: {error}") from None
        self._graphs = module.graphs
        declared = [[[(x.shape, x.dtype) for x in side] for side in v] for v in self.variants]
        actual = [
            [[(x.shape, x.dtype.numpy) for x in side] for side in (graph.parameters, graph.outputs)]
            for graph in module.graphs
        ]
        if declared != actual:
            raise mismatch(folder, source)

        types = module.weights_program.output_types if module.weights_program else ()
        *offsets, size = weight_offsets(types)
        data = map_file(folder, weights)
        if len(data) != size:
            raise mismatch(folder, weights)
        self._interpreter = Interpreter(
            [
                np.frombuffer(data, type.dtype.numpy, type.size, offset).reshape(type.shape)
                for type, offset in zip(types, offsets, strict=True)
            ]
        )

    def _execute(self, variant: int, inputs: Sequence[Array]) -> list[Array]:
        outputs = self._interpreter.run(self._graphs[variant], *inputs)
        return [np.array(output, order="C") for output in outputs]  # they may be views
