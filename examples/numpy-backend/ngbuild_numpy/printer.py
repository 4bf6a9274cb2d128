"""Print a module as Python: one function per variant, and one line per node."""

from collections.abc import Callable

from ngbuild.ir import Graph, Module, Node

_AS_IN_NUMPY = ("abs", "add", "ceil", "cos", "exp", "floor", "log", "matmul", "sin", "sqrt", "tanh")
_FUNCTIONS = {op: op for op in _AS_IN_NUMPY}
_FUNCTIONS |= {"sub": "subtract", "mul": "multiply", "div": "divide", "neg": "negative"}
_FUNCTIONS |= {"pow": "power", "max": "maximum", "min": "minimum", "select": "where"}
_FUNCTIONS |= {"eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal"}
_FUNCTIONS |= {"not": "invert", "and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor"}


def _call(node: Node, *operands: str) -> str:
    return f"np.{_FUNCTIONS[node.op.name]}({', '.join(operands)})"


def _constant(node: Node) -> str:
    array = node["value"].array
    return f"np.frombuffer({array.tobytes()!r}, {array.dtype.name!r}).reshape({array.shape})"


def _broadcast(node: Node, x: str) -> str:
    new = tuple(axis for axis in range(node.result.rank) if axis not in node["axes"])
    return f"np.broadcast_to(np.expand_dims({x}, {new}), {node['shape']})"


def _slice(node: Node, x: str) -> str:
    ranges = zip(node["starts"], node["strides"], node["shape"], strict=True)
    return f"{x}[{''.join(f'{a}:{a + step * n}:{step}, ' for a, step, n in ranges)}...]"


def _reduce(node: Node, x: str) -> str:
    wide = "np.float64" if node.result.dtype.is_float else f"{x}.dtype"
    return f"np.{_FUNCTIONS[node['combine']]}.reduce({x}, {node['axes']}, {wide})"


# Each takes a node, and the names of its operands.
EXPRESSIONS: dict[str, Callable[..., str]] = {
    **dict.fromkeys(_FUNCTIONS, _call),
    "weight": lambda node: f"weights[{node['slot']}]",
    "constant": _constant,
    "iota": lambda node: f"np.arange({node.result.type.size})",
    "convert": lambda node, x: x,  # every result is converted to its type
    "reshape": lambda node, x: f"{x}.reshape({node['shape']})",
    "transpose": lambda node, x: f"{x}.transpose({node['perm']})",
    "broadcast": _broadcast,
    "slice": _slice,
    "reverse": lambda node, x: f"np.flip({x}, {node['axes']})",
    "concat": lambda node, *parts: f"np.concatenate([{', '.join(parts)}], {node['axis']})",
    "reduce": _reduce,
}


def program(module: Module) -> str:
    functions = [_function(f"variant{n}", graph) for n, graph in enumerate(module.graphs)]
    listing = f"VARIANTS = [{', '.join(f'variant{n}' for n in range(len(functions)))}]\n"
    return "\n\n\n".join(["import numpy as np", *functions, listing])


def _function(name: str, graph: Graph) -> str:
    names = {value: f"v{number}" for value, number in graph.numbering.items()}
    lines = [f"def {name}({', '.join(['weights', *(names[x] for x in graph.parameters)])}):"]
    for node in graph.nodes:
        value = EXPRESSIONS[node.op.name](node, *(names[x] for x in node.operands))
        dtype = node.result.dtype.numpy.name
        lines.append(f"    {names[node.result]} = np.asarray({value}, {dtype!r})")
    lines.append(f"    return [{', '.join(names[y] for y in graph.outputs)}]")
    return "\n".join(lines)
