"""Count a kernel's arithmetic and memory traffic, from which profiles derive rates."""

from typing import cast

from ngbuild.dims import minimum, typical
from ngbuild.ir.graph import Graph, Node, Value
from ngbuild.ir.interpreter import decomposition
from ngbuild.ir.op import Kind
from ngbuild.ir.plan import Work


def work(body: Graph) -> Work:
    """A multiply-add counts as two operations, and any element-wise op as one."""
    flops = {node: _flops(node) for node in body.nodes}
    main = max(flops, key=lambda node: (_rank(node), typical(flops[node])), default=None)
    moved = sum(_bytes_read(x, body) for x in body.parameters)
    moved += sum(type.nbytes for type in body.output_types)
    if main is None:
        return Work("copy", " ".join(map(str, body.output_types)), 0, moved)
    op = "elementwise" if main.op.kind is Kind.ELEMENTWISE else main.op.name
    if op == "fusion":  # a product that is chained to a window
        op = "+".join(node.op.name for node in body.walk() if _rank(node) == 4 and node is not main)
    op += _arithmetic(main)
    operands = " ".join(str(x.type) for x in main.operands[:2])
    return Work(op, f"{operands} -> {main.results[0].type}".lstrip(), sum(flops.values()), moved)


def _arithmetic(node: Node) -> str:
    """A suffix that names its kind, as the limit of its speed depends on that."""
    if terms := node.attrs.get("terms"):
        return f":int8x{terms}"
    return f":{node['method']}" if "method" in node.attrs else ""


def _rank(node: Node) -> int:
    """How much a node says about the kernel that it is in."""
    minor = {Kind.SOURCE: 0, Kind.VIEW: 1, Kind.ELEMENTWISE: 2, Kind.MOVEMENT: 3}
    return 0 if node.op.name == "reshape" else minor.get(node.op.kind, 4)


def _flops(node: Node) -> int:
    if node.op.flops:
        return node.op.flops(node)
    if node.op.decompose:
        return sum(map(_flops, decomposition(node).nodes))
    match node.op.kind:
        case Kind.CONTROL:
            return sum(map(_flops, node["body"].nodes)) * cast(int, node.attrs.get("length", 1))
        case Kind.REDUCTION:
            return node.operands[0].type.size
        case Kind.ELEMENTWISE:
            return node.result.type.size
    return 0


def _bytes_read(parameter: Value, body: Graph) -> int:
    """A lookup reads only the rows that it returns."""
    picked = 0
    for user in body.users[parameter]:
        if not user or user.op.name not in ("gather", "slice") or user.operands[0] is not parameter:
            return parameter.type.nbytes
        picked += user.result.type.nbytes
    return minimum(picked, parameter.type.nbytes)
