"""Translate the functions of a document, each after those that it names."""

import inspect
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cache
from typing import Any

import numpy as np

from ngbuild.errors import GraphError
from ngbuild.frontends.ngraph.document import Fields
from ngbuild.frontends.ngraph.limits import MAX_DEPTH, MAX_NODES, require_modest
from ngbuild.frontends.ngraph.ops import OPS, Source
from ngbuild.ir import Array, Graph, TensorType, Value, build
from ngbuild.ir.graph import originating
from ngbuild.ir.op import require

SUPPORTED = frozenset({"Parameter", "Constant", "GetOutputElement", *OPS})


@contextmanager
def _at(place: str) -> Iterator[None]:
    try:
        yield
    except GraphError as error:
        raise GraphError(f"{place}: {error}") from None


@dataclass
class Function:
    """A function of the file. `size` and `depth` count the functions that it names too."""

    prefix: str  # of its nodes' names, which are unique only within it
    size: int
    depth: int = 1
    values: dict[str, tuple[Value, ...]] = field(default_factory=dict)
    parameters: Sequence[str] = ()
    results: Sequence[str] = ()
    graph: Graph = field(init=False)

    def outputs(self, name: str) -> tuple[Value, ...]:
        require(name in self.values, f"there is no node {name!r}")
        return self.values[name]

    def value(self, name: str) -> Value:
        first, *others = self.outputs(name)
        require(not others, f"{name!r} has several outputs, and needs a GetOutputElement")
        return first


class Reader:
    """Reads a document. `entry` is its last function, whose slots and origins index the lists."""

    def __init__(self, document: Any) -> None:
        require(isinstance(document, list) and document, "it must hold a list of functions")
        self.weights: list[tuple[str, Array]] = []
        self.nodes: list[str] = []
        self.operators: list[str] = []  # of each of those
        self._functions: dict[str, Function] = {}
        for position, entries in enumerate(document, 1):
            with _at(f"function {position}"):
                fields = Fields(entries)
                name = fields.text("name")
            with _at(f"function {name!r}"):
                require(name not in self._functions, "an earlier function has this name")
                prefix = "" if position == len(document) else f"{name}/"
                self.entry = self._functions[name] = self._function(fields, prefix)

    def _function(self, fields: Fields, prefix: str) -> Function:
        nodes = _by_name(fields.objects("ops"))
        function = Function(prefix, len(nodes))
        _require_within_limits(function)
        for name, node in nodes.items():
            with _at(f"node {name!r} ({node.text('op')})"), originating(len(self.nodes)):
                self.nodes.append(prefix + name)
                self.operators.append(node.text("op"))
                for needed in node.texts("inputs"):
                    if needed in nodes and needed not in function.values:
                        raise GraphError(f"its input {needed!r} comes after it, or in a cycle")
                function.values[name] = results = self._node(name, node, function)
                for result in results:
                    require_modest(result.shape)
        function.parameters, function.results = fields.texts("parameters"), fields.texts("result")
        declared = Counter(name for name, node in nodes.items() if node.text("op") == "Parameter")
        listed = Counter(function.parameters)
        for name in (declared - listed) + (listed - declared):
            raise GraphError(f"'parameters' must list each Parameter once, unlike {name!r}")
        with _at("'result'"):
            require(function.results, "it is empty")
            outputs = list(map(function.value, function.results))
            styles = {nodes[name].text("op") == "Result" for name in function.results}
            require(len(styles) == 1, "it mixes Result nodes with others")
        function.graph = Graph(map(function.value, function.parameters), outputs)
        return function

    def _node(self, name: str, node: Fields, function: Function) -> tuple[Value, ...]:
        op, inputs = node.text("op"), node.texts("inputs")
        if op in ("Parameter", "Constant"):
            require(not inputs, "it takes no inputs")
            if op == "Parameter":
                return (build.parameter(node.tensor_type()),)
            return (self._constant(function.prefix + name, node),)
        if op == "GetOutputElement":
            require(inputs, "it needs an input")
            outputs, position = function.outputs(inputs[0]), node.count("n")
            require(position < len(outputs), f"{inputs[0]!r} has no output {position}")
            return (outputs[position],)
        _require_arity(OPS[op], len(inputs))
        source = Source(node, lambda key: self._callee(node.text(key), function))
        results = OPS[op](source, *map(function.value, inputs))
        return (results,) if isinstance(results, Value) else tuple(results)

    def _constant(self, name: str, node: Fields) -> Value:
        array = _parse_values(node.texts("value"), node.tensor_type())
        if array.ndim == 0:
            return build.constant(array)
        self.weights.append((name, array))
        return build.weight(len(self.weights) - 1, TensorType.of(array))

    def _callee(self, name: str, caller: Function) -> Graph:
        require(name in self._functions, f"no earlier function is called {name!r}")
        callee = self._functions[name]
        caller.size += callee.size
        caller.depth = max(caller.depth, callee.depth + 1)
        _require_within_limits(caller)
        return callee.graph


def _require_within_limits(function: Function) -> None:
    require(function.depth <= MAX_DEPTH, f"functions nest beyond the limit of {MAX_DEPTH}")
    require(function.size <= MAX_NODES, f"its size is beyond the limit of {MAX_NODES:,} nodes")


def _by_name(nodes: Sequence[Fields]) -> dict[str, Fields]:
    """Index the nodes, and refuse all unknown ops at once."""
    named: dict[str, Fields] = {}
    unknown: dict[str, str] = {}
    for position, node in enumerate(nodes, 1):
        with _at(f"node {position}"):
            name = node.text("name")
        with _at(f"node {name!r}"):
            require(named.setdefault(name, node) is node, "an earlier node has this name")
            if node.text("op") not in SUPPORTED:
                unknown.setdefault(node.text("op"), name)
    require(not unknown, "; ".join(_unknown(*pair) for pair in list(unknown.items())[:20]))
    return named


def _unknown(op: str, node: str) -> str:
    hints = "".join(f" (did you mean {hint!r}?)" for hint in get_close_matches(op, SUPPORTED, 1))
    return f"node {node!r} has the unknown op {op!r}{hints}"


@cache
def _arity(translation: Callable[..., Any]) -> tuple[int, bool]:
    """How many inputs an op needs, and whether it takes more."""
    kinds = [parameter.kind for parameter in inspect.signature(translation).parameters.values()]
    variadic = inspect.Parameter.VAR_POSITIONAL in kinds
    return len(kinds) - 1 - variadic, variadic


def _require_arity(translation: Callable[..., Any], count: int) -> None:
    least, variadic = _arity(translation)
    expected = f"{least} {'or more inputs' if variadic else 'input' if least == 1 else 'inputs'}"
    require(count == least or (variadic and count > least), f"it takes {expected}, not {count}")


def _parse_values(texts: Sequence[str], type: TensorType) -> Array:
    """As nGraph does, read each as a double and then cast it."""
    require(len(texts) == type.size, f"{type} needs {type.size} values, not {len(texts)}")
    try:
        numbers: Array = np.fromiter(map(float, texts), np.float64, len(texts))
    except ValueError as error:
        raise GraphError(f"a value is not a number ({error})") from None
    with np.errstate(over="ignore"):
        if type.dtype.is_integer:  # a negative or wide number wraps
            whole = np.fmod(np.trunc(np.where(np.isfinite(numbers), numbers, 0)), 2.0**64)
            magnitudes = np.abs(whole).astype(np.uint64)
            numbers = np.where(whole < 0, -magnitudes, magnitudes)
        return numbers.astype(type.dtype.numpy).reshape(type.shape)
