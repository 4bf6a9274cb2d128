"""Run a graph with numpy. This defines what every op means, and is the oracle for backends."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ngbuild.errors import GraphError
from ngbuild.ir.graph import Graph, Node, Value, postorder
from ngbuild.ir.op import Kind
from ngbuild.ir.ops.contractions import ordered_product
from ngbuild.ir.types import Array, TensorType


@dataclass(frozen=True)
class Interpreter:
    """`weights` holds an array for each slot. `reproducible` trades BLAS for fixed bits."""

    weights: Sequence[Array] | Mapping[int, Array] = ()
    reproducible: bool = False

    def run(self, graph: Graph, *arguments: Array) -> list[Array]:
        """Return the outputs, which may share memory with arguments and weights."""
        given = tuple(TensorType.of(np.asarray(argument)) for argument in arguments)
        if given != graph.parameter_types:
            expected = ", ".join(map(str, graph.parameter_types))
            raise GraphError(f"the graph takes ({expected}), not ({', '.join(map(str, given))})")
        known = dict(zip(graph.parameters, map(np.asarray, arguments), strict=True))
        return list(self.stream(graph.outputs, known))

    def stream(self, outputs: Sequence[Value], known: Mapping[Value, Array]) -> Iterator[Array]:
        """Yield outputs one by one, holding no intermediate for longer than it is needed."""
        arrays = dict(known)
        order = postorder(outputs, stop={value.node for value in known}.__contains__)
        uses = Counter([*outputs, *(operand for node in order for operand in node.operands)])

        def take(value: Value) -> Array:
            uses[value] -= 1
            return arrays[value] if uses[value] else arrays.pop(value)

        pending = iter(order)
        for output in outputs:
            while output not in arrays:
                node = next(pending)
                results = self.evaluate(node, [take(operand) for operand in node.operands])
                arrays.update(zip(node.results, results, strict=True))
            yield take(output)

    def evaluate(self, node: Node, operands: Sequence[Array]) -> list[Array]:
        """Return the results of one node."""
        if node.op.name == "weight":
            return [np.asarray(self.weights[node["slot"]])]
        if node.op.name == "scan" and node["length"] == 0:
            stacks = node.results[node["carries"] :]
            return [*operands[: node["carries"]], *(_empty(y.type) for y in stacks)]
        if node.op.decompose:
            return self.run(decomposition(node), *operands)
        if node.op.evaluate is None:
            raise GraphError(f"a {node.op.name} has no value here")
        attrs = dict(node.attrs)
        as_function = self.run if node.op.kind is Kind.CONTROL else self._map_scalar
        for name, subgraph in node.subgraphs.items():
            attrs[name] = partial(as_function, subgraph)
        if node.op.kind is Kind.CONTRACTION:
            attrs["product"] = ordered_product if self.reproducible else np.matmul
        with np.errstate(all="ignore"):
            arrays = node.op.evaluate(*operands, **attrs)
            pairs = zip(
                arrays if isinstance(arrays, tuple) else [arrays], node.results, strict=True
            )
            return [np.asarray(array, result.dtype.numpy) for array, result in pairs]

    def _map_scalar(self, function: Graph, *operands: Array) -> Array:
        """Apply a scalar function to each element, which numpy does all at once."""
        known = dict(zip(function.parameters, operands, strict=True))
        return np.broadcast_to(next(self.stream(function.outputs, known)), operands[0].shape)


def _empty(type: TensorType) -> Array:
    return np.empty(type.shape, type.dtype.numpy)


def decomposition(node: Node) -> Graph:
    """The graph that a composite node stands for."""
    assert node.op.decompose is not None
    decompose: Callable[..., Any] = partial(node.op.decompose, **node.attrs)
    return Graph.trace(decompose, [operand.type for operand in node.operands])
