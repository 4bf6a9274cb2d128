"""Graphs as text with the source's names in comments, and the difference between two."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from ngbuild.inspection.kernels import fusions, kernel_name
from ngbuild.ir import Graph, Node, Value
from ngbuild.ir.text import format_graph

_DEFINITION = re.compile(r" *%\d+(, %\d+)* = ")
_NUMBER = re.compile(r"%\d+")
_CONTEXT = 2  # lines around a change


class _Line(NamedTuple):
    text: str
    meaning: object  # the same wherever values are only numbered differently


def listing(graph: Graph, nodes: Sequence[str], weights: Sequence[str]) -> str:
    """`ir.text.parse_graph` reads this. `weights` is empty once slots are not the source's."""
    return "\n".join(line.text for line in _lines(graph, nodes, weights))


def difference(before: Graph, after: Graph, nodes: Sequence[str]) -> Iterator[str]:
    """A unified diff that leaves out mere renumbering, which a pass does to all that follows."""
    old, new = _lines(before, nodes, ()), _lines(after, nodes, ())
    sides = [[line.meaning for line in side] for side in (old, new)]
    if sides[0] == sides[1]:  # operands may still have been exchanged
        sides = [[line.text for line in side] for side in (old, new)]
    for group in SequenceMatcher(None, sides[0], sides[1]).get_grouped_opcodes(_CONTEXT):
        (_, old_start, _, new_start, _), (_, _, old_end, _, new_end) = group[0], group[-1]
        yield f"@@ -{old_start + 1},{old_end - old_start} +{new_start + 1},{new_end - new_start} @@"
        for tag, i, j, k, m in group:
            if tag != "equal":
                yield from (f"-{line.text}" for line in old[i:j])
            yield from (f"{' ' if tag == 'equal' else '+'}{line.text}" for line in new[k:m])


def _lines(graph: Graph, nodes: Sequence[str], weights: Sequence[str]) -> list[_Line]:
    lines, defined = [], _as_printed(graph)
    kernels = {node: f"kernel {kernel_name(node)}" for node in fusions(graph)}
    for text in format_graph(graph).split("\n"):
        meaning: object = _NUMBER.sub("%", text)
        if _DEFINITION.match(text):
            node = next(defined)
            meaning = meaning, node.operands and node.origin, *map(_identity, node.operands)
            if comment := kernels.get(node) or _comment(node, nodes, weights):
                text += f"  # {comment}"
        lines.append(_Line(text, meaning))
    return lines


def _as_printed(graph: Graph) -> Iterator[Node]:
    for node in graph.nodes:
        yield node
        for subgraph in node.subgraphs.values():
            yield from _as_printed(subgraph)


def _identity(value: Value) -> object:
    return value.node.origin if value.node.operands else value.node.attrs.get("slot")


def _comment(node: Node, nodes: Sequence[str], weights: Sequence[str]) -> str:
    if node.op.name == "weight" and weights:
        return json.dumps(weights[node["slot"]])
    return json.dumps(nodes[node.origin]) if node.operands and node.origin is not None else ""
