"""Values, nodes, graphs and modules. All are immutable, and hold no names."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from ngbuild.dims import Dim, Symbol
from ngbuild.errors import GraphError
from ngbuild.ir.op import OPS, Kind, Op
from ngbuild.ir.types import DType, Shape, TensorType
from ngbuild.state import State

_origin: ContextVar[int | None] = ContextVar("origin", default=None)


@contextmanager
def originating(origin: int | None) -> Iterator[None]:
    """Attribute the nodes made inside the block to one node of the source model."""
    token = _origin.set(origin)
    try:
        yield
    finally:
        _origin.reset(token)


def _operator(name: str, reflected: bool = False) -> Callable[[Value, Value | float], Value]:
    def method(self: Value, other: Value | float) -> Value:
        from ngbuild.ir.build import elementwise  # the builder is defined in terms of Value

        return elementwise(name, other, self) if reflected else elementwise(name, self, other)

    return method


class Value:
    """One result of a node. Operators broadcast as numpy's do; `==` is identity."""

    __slots__ = ("index", "node", "type")
    __array_ufunc__ = None  # so that `numpy scalar * value` comes here

    def __init__(self, node: Node, index: int, type: TensorType) -> None:
        self.node = node
        self.index = index
        self.type = type

    def __repr__(self) -> str:
        return f"<{self.op}: {self.type}>"

    @property
    def op(self) -> str:
        """The name of the op that makes this value."""
        return self.node.op.name

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def rank(self) -> int:
        return len(self.type.shape)

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", reflected=True)
    __lt__, __gt__ = _operator("lt"), _operator("lt", reflected=True)
    __le__, __ge__ = _operator("le"), _operator("le", reflected=True)
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")

    def __neg__(self) -> Value:
        return apply("neg", self)

    def __invert__(self) -> Value:
        return apply("not", self)


class Node:
    """An op applied to operands. Making one runs its type rule, so none is ever ill-typed.

    Attributes are bools, lengths, floats, strings, `DType`s, `TensorType`s, `Literal`s, `Graph`s
    and tuples of those. `origin` numbers the source model's node, and has no effect on code.
    """

    __slots__ = ("attrs", "op", "operands", "origin", "results")

    def __init__(self, op: Op, operands: Iterable[Value], attrs: Mapping[str, Any]) -> None:
        self.op = op
        self.operands = tuple(operands)
        self.attrs: Mapping[str, Any] = dict(sorted(attrs.items()))
        self.origin = _origin.get()
        try:
            types = op.infer(*(operand.type for operand in self.operands), **attrs)
        except GraphError as error:
            given = ", ".join(str(operand.type) for operand in self.operands)
            raise type(error)(f"{op.name}({given}): {error}") from None
        types = types if isinstance(types, tuple) else (types,)
        self.results = tuple(Value(self, index, each) for index, each in enumerate(types))

    def __repr__(self) -> str:
        return f"<{self.op.name} node>"

    def __getitem__(self, attribute: str) -> Any:
        return self.attrs[attribute]

    @property
    def result(self) -> Value:
        (only,) = self.results
        return only

    @property
    def subgraphs(self) -> dict[str, Graph]:
        return {name: attr for name, attr in self.attrs.items() if isinstance(attr, Graph)}

    @property
    def symbols(self) -> list[Symbol]:
        """Those that its attributes mention. Its operands' types may mention others."""
        return list(_mentions(tuple(self.attrs.values())))

    def with_operands(self, operands: Iterable[Value], **changed: Any) -> Node:
        """Return this node with other operands or attributes, or itself if nothing differs."""
        operands = tuple(operands)
        is_altered = changed and any(self.attrs[k] is not v for k, v in changed.items())
        if operands == self.operands and not is_altered:
            return self
        node = Node(self.op, operands, {**self.attrs, **changed})
        node.origin = self.origin
        return node


def _mentions(attr: object) -> Iterator[Symbol]:
    if isinstance(attr, tuple):
        for item in attr:
            if type(item) is not int:
                yield from _mentions(item)
    elif isinstance(attr, TensorType):
        yield from _mentions(attr.shape)
    elif isinstance(attr, Dim | Graph):
        yield from attr.symbols


def apply_multi(op: str, /, *operands: Value, **attrs: Any) -> tuple[Value, ...]:
    """Make a node, and return all of its results."""
    return Node(OPS[op], operands, attrs).results


def apply(op: str, /, *operands: Value, **attrs: Any) -> Value:
    """Make a node that has one result."""
    return Node(OPS[op], operands, attrs).result


def postorder(roots: Iterable[Value], stop: Callable[[Node], bool] | None = None) -> list[Node]:
    """List the nodes that `roots` need, operands first, leaving out those that `stop` picks."""
    order: list[Node] = []
    seen: set[Node] = set()
    stack: list[tuple[Node | None, Iterator[Value]]] = [(None, iter(roots))]
    while stack:
        node, operands = stack[-1]
        for operand in operands:
            if operand.node not in seen and not (stop and stop(operand.node)):
                seen.add(operand.node)
                stack.append((operand.node, iter(operand.node.operands)))
                break
        else:
            stack.pop()
            if node is not None:
                order.append(node)
    return order


def origins_of(nodes: Iterable[Node]) -> list[int]:
    """The source nodes that these were made from, with what their bodies hold."""
    inner = (x for n in nodes for x in (n, *(y for g in n.subgraphs.values() for y in g.walk())))
    # A constant's broadcast is shared by all that use it, and has the origin of only the first.
    own = (node for node in inner if any(x.op != "constant" for x in node.operands))
    return sorted({node.origin for node in own if node.origin is not None})


class Graph:
    """A pure function from parameters to outputs.

    It consists of the nodes that its outputs need, so it cannot hold a dead one. A subgraph
    sees only its own parameters, and weights and symbols, which belong to the whole module.
    """

    def __init__(self, parameters: Iterable[Value], outputs: Iterable[Value]) -> None:
        self.parameters = tuple(parameters)
        self.outputs = tuple(outputs)

    @staticmethod
    def trace(
        function: Callable[..., Value | Sequence[Value]], types: Iterable[TensorType]
    ) -> Graph:
        """Make the graph of a Python function on values."""
        parameters = [apply("parameter", type=type) for type in types]
        outputs = function(*parameters)
        return Graph(parameters, [outputs] if isinstance(outputs, Value) else outputs)

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        """All nodes but the parameters, in the canonical order: depth first from the outputs."""
        declared = {parameter.node for parameter in self.parameters}
        return tuple(postorder(self.effects + self.results, stop=declared.__contains__))

    @cached_property
    def effects(self) -> tuple[Value, ...]:
        """The outputs that are only there to be run: see `ops.effects`."""
        return tuple(y for y in self.outputs if y.node.op.kind is Kind.EFFECT)

    @cached_property
    def results(self) -> tuple[Value, ...]:
        """The outputs that a caller gets."""
        return tuple(y for y in self.outputs if y.node.op.kind is not Kind.EFFECT)

    @cached_property
    def symbols(self) -> tuple[Symbol, ...]:
        """In the order of their first mention. A static graph has none."""
        nodes = (*(parameter.node for parameter in self.parameters), *self.nodes)
        return tuple(dict.fromkeys(x for node in nodes for x in node.symbols))

    @cached_property
    def numbering(self) -> dict[Value, int]:
        """Each value's canonical number: parameters first, then the results of `nodes`."""
        values = [*self.parameters, *(result for node in self.nodes for result in node.results)]
        return {value: number for number, value in enumerate(values)}

    @cached_property
    def users(self) -> dict[Value, list[Node | None]]:
        """The nodes that read each value, once per use. `None` stands for an output."""
        users: dict[Value, list[Node | None]] = {value: [] for value in self.numbering}
        for node in self.nodes:
            for operand in node.operands:
                users[operand].append(node)
        for output in self.outputs:
            users[output].append(None)
        return users

    @property
    def parameter_types(self) -> tuple[TensorType, ...]:
        return tuple(parameter.type for parameter in self.parameters)

    @property
    def output_types(self) -> tuple[TensorType, ...]:
        return tuple(output.type for output in self.results)

    @property
    def is_scalar_function(self) -> bool:
        """Whether it holds only scalar constants and element-wise ops, and so maps over tensors."""
        return all(
            (node.op.kind is Kind.ELEMENTWISE or node.op.name == "constant")
            and node.result.rank == 0
            for node in self.nodes
        )

    def walk(self) -> Iterator[Node]:
        """Yield every node, those of subgraphs too."""
        for node in self.nodes:
            for subgraph in node.subgraphs.values():
                yield from subgraph.walk()
            yield node

    def inline(self, *arguments: Value) -> tuple[Value, ...]:
        """Return the outputs, computed from `arguments` in place of the parameters."""
        values = dict(zip(self.parameters, arguments, strict=True))
        for node in self.nodes:
            copy = node.with_operands(values[operand] for operand in node.operands)
            values.update(zip(node.results, copy.results, strict=True))
        return tuple(values[output] for output in self.outputs)

    @cached_property
    def _structure(self) -> Hashable:
        number = self.numbering.__getitem__
        nodes = tuple(
            (node.op.name, tuple(map(number, node.operands)), tuple(node.attrs.items()))
            for node in self.nodes
        )
        return self.parameter_types, nodes, tuple(map(number, self.outputs))

    def __eq__(self, other: object) -> bool:
        """Graphs are equal when they differ at most in their origins."""
        return isinstance(other, Graph) and self._structure == other._structure

    def __hash__(self) -> int:
        return hash(self._structure)


@dataclass(frozen=True)
class Module:
    """What a pass rewrites: one graph per variant of a model, over one set of weight slots.

    Until the weights are split off, a slot numbers a weight of the source model. From then on
    it numbers an output of `weights_program`, whose own slots are the source's.
    """

    graphs: tuple[Graph, ...]
    weights_program: Graph | None = None
    state: State | None = None

    def map(self, function: Callable[[Graph], Graph]) -> Module:
        return replace(self, graphs=tuple(map(function, self.graphs)))
