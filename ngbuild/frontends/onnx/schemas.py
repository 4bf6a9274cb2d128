"""Check a node against its operator's definition, before a converter sees it."""

import inspect
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from onnx import defs

from ngbuild.errors import ModelError
from ngbuild.frontends.onnx.converter import Converter, require
from ngbuild.frontends.onnx.source import OLDEST_OPSET, Body, SourceNode
from ngbuild.frontends.onnx.tensors import Tensor
from ngbuild.ir import Value

_KINDS: dict[str, type] = {
    "INT": int,
    "FLOAT": float,
    "STRING": str,
    "GRAPH": Body,
    "TENSOR": Tensor,
    "SPARSE_TENSOR": Tensor,
}


def check(
    node: SourceNode,
    opset: int,
    converter: Converter,
    inputs: Sequence[Value | None],
    attributes: Mapping[str, Any],
) -> None:
    signature = _signature(converter)
    try:
        arguments = signature.bind(None, *inputs, **attributes).arguments
    except TypeError as error:
        raise ModelError(f"its inputs or attributes are wrong or unsupported: {error}") from None
    for name, parameter in list(signature.parameters.items())[1 : len(inputs) + 1]:
        required = parameter.default is parameter.empty
        require(arguments[name] is not None or not required, f"its input {name!r} is omitted")
    if node.domain:
        return
    kinds = _attribute_kinds(node.op, opset)
    for name, value in attributes.items():
        require(name in kinds, f"it has no attribute {name!r} in opset {opset}")
        listed = kinds[name] not in _KINDS
        items = value if listed and isinstance(value, tuple) else [value]
        kind = _KINDS.get(kinds[name].removesuffix("S"), object)
        fits = listed == isinstance(value, tuple) and all(isinstance(x, kind) for x in items)
        require(fits or node.op == "Constant", f"its attribute {name!r} must be {kinds[name]}")


@cache
def _signature(converter: Converter) -> inspect.Signature:
    return inspect.signature(converter.function)


@cache
def _attribute_kinds(op: str, opset: int) -> dict[str, str]:
    try:
        schema = defs.get_schema(op, max(opset, 0))
    except defs.SchemaError:
        raise ModelError(f"opset {opset} has no such operator") from None
    # An older model is fine as long as its operators meant then what they did later.
    if opset < OLDEST_OPSET and defs.get_schema(op, OLDEST_OPSET).since_version > opset:
        raise ModelError(
            f"opset {opset} is too old: upgrade the model to opset {OLDEST_OPSET} or later "
            "with onnx.version_converter"
        )
    return {name: str(a.type).removeprefix("AttrType.") for name, a in schema.attributes.items()}
