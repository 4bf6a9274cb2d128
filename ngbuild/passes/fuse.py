"""Group nodes into kernels. `ir.fusion` says what a kernel can hold.

Each kernel has one result, its root, and runs where the root stood. First every anchor takes the
longest epilogue it can. Then, from the outputs backwards, each remaining node is either computed
inside the kernels that read it or becomes a root itself.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

from ngbuild.ir import Graph, Kind, Module, Node, Value, build
from ngbuild.ir.fusion import Access, access, is_alias, is_elemental, is_pointwise, takes_epilogue
from ngbuild.ir.graph import apply, originating, postorder
from ngbuild.ir.rewrite import map_bodies

# These bound a kernel's code, and the recursion that generates it.
_LONGEST_EPILOGUE = 40
_DEEPEST_PROLOGUE = 40


@dataclass(frozen=True)
class _Demand:
    """How a value is read. With the same `reader`, each element is computed only once."""

    access: Access
    reader: Hashable = None
    depth: int = 0

    def __or__(self, other: _Demand) -> _Demand:
        shared = Access.ONCE if self.reader == other.reader else Access.REPEATED
        strictest = max(self.access, other.access, shared, key=lambda access: access.value)
        return _Demand(strictest, self.reader, max(self.depth, other.depth))


def _needs_no_kernel(node: Node) -> bool:
    return node.op.name in ("weight", "scan") or node.result.type.size == 0


def _epilogue(anchor: Node, graph: Graph, taken: dict[Node, Node]) -> list[Node]:
    """The longest run of nodes after the anchor of which only the last is read from outside."""
    group, length = [anchor], 1
    unread = {anchor.result: list(graph.users[anchor.result])}
    while takes_epilogue(anchor) and len(group) <= _LONGEST_EPILOGUE:
        readers = [user for users in unread.values() for user in users]
        # In this order, no node joins that needs the group's results by way of another kernel.
        node = min(filter(None, readers), key=lambda n: graph.numbering[n.results[0]], default=None)
        if node is None or node in taken or None in readers:
            break
        moves_all = node.op.name in ("reshape", "transpose") and len(readers) == 1
        if not (is_pointwise(node) or moves_all):
            break
        group.append(node)
        unread = {
            x: rest for x, users in unread.items() if (rest := [n for n in users if n is not node])
        }
        if not unread and node.op.name != "reshape":  # an alias would do a last reshape for free
            length = len(group)
        unread[node.result] = list(graph.users[node.result])
    return group[:length]


def _choose_stored(graph: Graph) -> set[Node]:
    """The nodes whose results are in memory: roots of kernels, aliases, weights and scans."""
    root_of: dict[Node, Node] = {}
    for node in graph.nodes:
        if not is_elemental(node) and not _needs_no_kernel(node):
            group = _epilogue(node, graph, root_of)
            root_of.update(dict.fromkeys(group, group[-1]))

    stored = {parameter.node for parameter in graph.parameters}
    demands = {output.node: _Demand(Access.MEMORY) for output in graph.outputs}
    for node in reversed(graph.nodes):
        demand = demands[node]
        in_memory = demand.access is Access.MEMORY or demand.depth > _DEEPEST_PROLOGUE
        is_free = node.op.kind in (Kind.VIEW, Kind.SOURCE)
        if node in root_of or _needs_no_kernel(node):
            demand = _Demand(Access.ONCE, root_of.get(node))
            stored.add(root_of.get(node, node))
        elif in_memory and is_alias(node):
            demand = _Demand(Access.MEMORY)
        elif in_memory or (demand.access is Access.REPEATED and not is_free):
            demand = _Demand(Access.ONCE, node)
            stored.add(node)
        for position, operand in enumerate(node.operands):
            reader = demand.reader if is_pointwise(node) else (node, position)
            passed = _Demand(demand.access, reader, demand.depth + 1)
            passed |= _Demand(access(node, position), reader)
            demands[operand.node] = demands.get(operand.node, passed) | passed

    # Leaving aliases outside of kernels makes more of those kernels equal.
    for node in graph.nodes:
        if is_alias(node) and node not in root_of and node.operands[0].node in stored:
            stored.add(node)
    return stored


def fuse(graph: Graph) -> Graph:
    stored = _choose_stored(graph)
    values = {parameter: parameter for parameter in graph.parameters}
    for node in filter(stored.__contains__, graph.nodes):
        if node.op.name != "scan" and node.result.type.size == 0:
            values[node.result] = _nothing(node.result)
        elif _needs_no_kernel(node) or (is_alias(node) and node.operands[0].node in stored):
            copy = map_bodies(node.with_operands(values[x] for x in node.operands), fuse)
            values.update(zip(node.results, copy.results, strict=True))
        else:
            body, inputs = _body(node, stored)
            with originating(node.origin):
                values[node.result] = apply("fusion", *(values[x] for x in inputs), body=body)
    return Graph(graph.parameters, [values[output] for output in graph.outputs])


def _body(root: Node, stored: set[Node]) -> tuple[Graph, list[Value]]:
    members = [*postorder(root.operands, stop=stored.__contains__), root]
    read = (operand for node in members for operand in node.operands)
    inputs = list(dict.fromkeys(operand for operand in read if operand.node in stored))
    parameters = [build.parameter(x.type) for x in inputs]
    return Graph(parameters, Graph(inputs, root.results).inline(*parameters)), inputs


def _nothing(like: Value) -> Value:
    """An empty tensor has an address but no contents, so any address will do."""
    anywhere = apply("fusion", body=Graph((), [build.constant(0, like.dtype)]))
    return build.reshape(build.box(build.reshape(anywhere, [1]), [0], [0]), like.shape)


@dataclass(frozen=True)
class Fuse:
    def __call__(self, module: Module) -> Module:
        return module.map(fuse)
