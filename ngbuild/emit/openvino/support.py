"""What OpenVINO cannot compute rightly."""

from __future__ import annotations

from ngbuild.emit.openvino.facts import INT32
from ngbuild.ir import DType, Kind, Node
from ngbuild.ir.pattern import filled_with


def unsupported(node: Node, compute: str = "f32") -> str | None:
    """`compute` is the type that OpenVINO is told to compute floats in."""
    name, values = node.op.name, (*node.operands, *node.results)
    dtypes = {value.dtype for value in values}
    if DType.F64 in dtypes:
        return "OpenVINO would compute float64 in float32"
    if name == "rem" and node.result.dtype.is_float:
        return "OpenVINO's remainder of floats is wrong for large quotients"
    if name == "bitcast" and any(dtype.is_float for dtype in dtypes):
        return "OpenVINO cannot read the bits of a float"
    if name == "not" and dtypes & {DType.U32, DType.U64}:
        return "OpenVINO holds integers in 31 bits and a sign, and the result needs more"
    for number in (filled_with(x) for x in node.operands if x.dtype.is_integer):
        if number is not None and not INT32[0] <= number <= INT32[1]:
            return f"OpenVINO holds integers in 31 bits and a sign, and {number} needs more"
    if compute != "f32" and _counts_in_floats(node):
        return f"OpenVINO would compute these integers in {compute}"
    if node.op.kind is Kind.CONTROL:
        return None  # the nodes of its body are asked about in turn
    inner = (x for function in node.subgraphs.values() for x in function.nodes)
    return next(filter(None, (unsupported(x, compute) for x in inner)), None)


def _counts_in_floats(node: Node) -> bool:
    is_numeric = node.op.kind in (Kind.REDUCTION, Kind.CONTRACTION)
    return (is_numeric or node.op.name in ("div", "rem")) and node.result.dtype.is_integer
