"""ngbuild as an `onnx.backend`, for ONNX's test runner and for tools that take one.

That interface gives shapes only with the inputs, so a model is built when it is first run, and
again for other shapes. An input that decides a shape, such as Reshape's, is built in as a constant.
"""

import tempfile
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.backend import base

import ngbuild
from ngbuild.errors import InputError, PipelineError
from ngbuild.frontends.onnx import deciding_inputs
from ngbuild.frontends.options import ImportOptions
from ngbuild.ir import Array
from ngbuild.runtime import Model

__all__ = ["Backend", "PreparedModel", "prepare", "run_model", "run_node", "supports_device"]


class PreparedModel(base.BackendRep):
    def __init__(self, model: onnx.ModelProto, options: Mapping[str, Any]) -> None:
        self._model, self._options = model, options
        stored = {tensor.name for tensor in model.graph.initializer}
        self._inputs = [value.name for value in model.graph.input if value.name not in stored]
        self._outputs = base.namedtupledict("Outputs", [x.name for x in model.graph.output])
        self._frozen: set[str] = set()
        self._built: dict[Hashable, Model] = {}

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Take a list, a mapping or one array. The outputs go by position and by name."""
        arrays = _by_name(self._inputs, inputs)
        model = self._built.get(self._key(arrays)) or self._build(arrays)
        outputs = model(*(arrays[spec.name] for spec in model.inputs))
        return tuple.__new__(self._outputs, outputs)

    def _key(self, arrays: Mapping[str, Array]) -> Hashable:
        return tuple((x.shape, name in self._frozen and x.tobytes()) for name, x in arrays.items())

    def _build(self, arrays: Mapping[str, Array]) -> Model:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.onnx")
            while True:
                dims = self._specialise(arrays, path)
                needed = deciding_inputs(path, ImportOptions((dims,)))
                if not needed:
                    break
                self._frozen |= needed
            model: Model = ngbuild.compile(path, dims=dims, **self._options)
        self._built[self._key(arrays)] = model
        return model

    def _specialise(self, arrays: Mapping[str, Array], path: Path) -> dict[str, int]:
        """Write the model with the frozen inputs as initializers, and bind the others' axes."""
        constants = [numpy_helper.from_array(arrays[name], name) for name in sorted(self._frozen)]
        added = onnx.ModelProto(graph=onnx.GraphProto(initializer=constants))
        path.write_bytes(self._model.SerializeToString() + added.SerializeToString())  # they merge
        return {
            f"{name}[{axis}]": length
            for name, array in arrays.items()
            for axis, length in enumerate(array.shape)
            if name not in self._frozen
        }


def _by_name(names: Sequence[str], inputs: Any) -> dict[str, Array]:
    if not isinstance(inputs, Mapping):
        listed = [inputs] if isinstance(inputs, np.ndarray) else list(inputs)
        if len(listed) != len(names):
            raise InputError(f"got {len(listed)} inputs, but the model takes {list(names)}")
        inputs = dict(zip(names, listed, strict=True))
    if set(inputs) != set(names):
        raise InputError(f"got the inputs {list(inputs)}, but the model takes {list(names)}")
    return {name: np.asarray(inputs[name]) for name in names}


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0].upper() == "CPU"

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> PreparedModel:
        """`target`, `precision` and `threads` are passed on to `ngbuild.compile`."""
        if not cls.supports_device(device):
            raise PipelineError(
                f"the device {device!r} is not supported: use CPU, or name a target"
            )
        options = {k: v for k, v in kwargs.items() if k in ("target", "precision", "threads")}
        return PreparedModel(model, options)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Any = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        names = [name for name in node.input if name]
        arrays = _by_name(names, inputs)
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in arrays.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = helper.make_opsetid("", kwargs.get("opset_version", onnx.defs.onnx_opset_version()))
        graph = helper.make_graph([node], node.op_type, declared, outputs)
        model = helper.make_model(graph, opset_imports=[opset])
        return cls.prepare(model, device, **kwargs).run(arrays)


prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
