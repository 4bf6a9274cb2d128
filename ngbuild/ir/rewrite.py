"""Rebuild a graph bottom-up, letting a rule replace nodes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from ngbuild import dims
from ngbuild.ir import build
from ngbuild.ir.graph import Graph, Node, Value, originating
from ngbuild.ir.op import Kind

Replacement = Value | Sequence[Value] | None
# A rule also learns how often each value is used. That is an estimate, as the graph is in
# flux: it may decide whether a rewrite pays, never whether it is right.
Rule = Callable[[Node, Mapping[Value, int]], Replacement]


def map_bodies(node: Node, function: Callable[[Graph], Graph]) -> Node:
    """Apply `function` to the bodies of a control op. Scalar functions stay as they are."""
    if node.op.kind is not Kind.CONTROL:
        return node
    bodies = {name: function(body) for name, body in node.subgraphs.items()}
    return node.with_operands(node.operands, **bodies)


def everywhere(function: Callable[[Graph], Graph]) -> Callable[[Graph], Graph]:
    """Make a function on one graph go through its bodies first."""

    def whole(graph: Graph) -> Graph:
        return function(transform(graph, lambda node: map_bodies(node, whole).results))

    return whole


def transform(graph: Graph, function: Callable[[Node], Replacement]) -> Graph:
    """Offer each node to `function` once, with its operands already replaced."""
    return transform_with_originals(graph, lambda node, _: function(node))


def transform_with_originals(graph: Graph, function: Callable[[Node, Node], Replacement]) -> Graph:
    """Also pass the node as it stands in `graph`, by which an analysis of that graph knows it."""
    values = {parameter: parameter for parameter in graph.parameters}
    for node in graph.nodes:
        current = node.with_operands([values[operand] for operand in node.operands])
        with originating(node.origin):
            results = _checked(current, function(current, node)) or current.results
        values.update(zip(node.results, results, strict=True))
    return _with_outputs(graph, values)


def rewrite(graph: Graph, rule: Rule) -> Graph:
    """Apply `rule` to each node, inside bodies too, and again to the nodes that it makes.

    A rule returns the node's new results or None, and must not undo its own work.
    """
    settled = {parameter: parameter for parameter in graph.parameters}
    uses = Counter({value: len(users) for value, users in graph.users.items()})
    replaced: dict[Node, tuple[Value, ...]] = {}

    def inherit_uses(old: Sequence[Value], new: Sequence[Value]) -> None:
        for before, after in zip(old, new, strict=True):
            uses[after] = max(uses[after], uses[before])

    stack = list(reversed(graph.nodes))
    while stack:
        node = stack[-1]
        needs = replaced.get(node, node.operands)
        if node.results[0] in settled:
            stack.pop()
        elif waiting := [value.node for value in needs if value not in settled]:
            stack.extend(reversed(waiting))
        elif node in replaced:
            final = [settled[value] for value in replaced.pop(node)]
            inherit_uses(node.results, final)
            settled.update(zip(node.results, final, strict=True))
        else:
            current = node.with_operands([settled[operand] for operand in node.operands])
            current = map_bodies(current, lambda body: rewrite(body, rule))
            if current is not node:
                inherit_uses(node.results, current.results)
            with originating(node.origin):
                results = _checked(current, rule(current, uses))
            if results is None:
                for before, after in zip(node.results, current.results, strict=True):
                    settled[before] = settled[after] = after
                stack.pop()
            else:
                inherit_uses(node.results, results)
                replaced[node] = results
    return _with_outputs(graph, settled)


def _checked(node: Node, replacement: Replacement) -> tuple[Value, ...] | None:
    if replacement is None:
        return None
    results = (replacement,) if isinstance(replacement, Value) else tuple(replacement)
    if results == node.results:
        return None
    results = tuple(map(_respelled, results, node.results)) + results[len(node.results) :]
    before, after = ([value.type for value in values] for values in (node.results, results))
    assert before == after, f"a rewrite of {node.op.name} turned {before} into {after}"
    return results


def _respelled(new: Value, old: Value) -> Value:
    """A rule may come to the same open length by a way that gives it another form."""
    if new.shape == old.shape or new.rank != old.rank:
        return new
    is_alike = all(map(dims.look_alike, new.shape, old.shape))
    return build.box(new, [0] * new.rank, old.shape) if is_alike else new


def _with_outputs(graph: Graph, values: Mapping[Value, Value]) -> Graph:
    outputs = tuple(values[output] for output in graph.outputs)
    return graph if outputs == graph.outputs else Graph(graph.parameters, outputs)
