"""Apply replacements that were planned with the whole graph in view."""

from collections.abc import Callable, Mapping

from ngbuild.ir import Graph, Value
from ngbuild.ir.rewrite import map_bodies, transform

Replacements = Mapping[Value, Value]


def substitute(graph: Graph, plan: Callable[[Graph], Replacements]) -> Graph:
    """Replace values as `plan` says, in bodies too.

    A replacement may read any of the old values that do not lead to a cycle, later ones
    included. Those are replaced in turn.
    """
    graph = transform(graph, lambda n: map_bodies(n, lambda body: substitute(body, plan)).results)
    replacements = plan(graph)
    if not replacements:
        return graph
    settled = {parameter: parameter for parameter in graph.parameters}
    stack = list(graph.outputs)
    while stack:
        value = stack[-1]
        needs = (replacements[value],) if value in replacements else value.node.operands
        if value in settled:
            stack.pop()
        elif waiting := [needed for needed in needs if needed not in settled]:
            stack += waiting
        elif value in replacements:
            settled[value] = settled[needs[0]]
        else:
            copy = value.node.with_operands(settled[operand] for operand in needs)
            pairs = zip(value.node.results, copy.results, strict=True)
            settled.update((old, new) for old, new in pairs if old not in replacements)
    return Graph(graph.parameters, [settled[output] for output in graph.outputs])
