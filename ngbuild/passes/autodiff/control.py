"""Derivatives of calls and loops."""

from ngbuild.ir import Graph, Value, build
from ngbuild.passes.autodiff.backward import influenced, pull_back_graph, through
from ngbuild.passes.autodiff.rule import Gradients, Step, rule, zeros_like


@rule("call", "fusion")
def _call(step: Step, *arguments: Value, body: Graph) -> Gradients:
    return through(step, body)


@rule("scan")
def _scan(
    step: Step,
    *operands: Value,
    body: Graph,
    length: int,
    carries: int,
    sequences: int,
    reverse: bool,
) -> Gradients:
    """Record the states that each step began with, then loop the other way through them.

    The backward loop carries the states' gradients and the sums of the invariants'. It
    recomputes each step from its states, which keeps only those in memory.
    """
    wanted = _wanted_by_any_step(body, carries, step.wanted)
    fixed = carries + sequences
    carried = [n for n, wants in enumerate(wanted) if wants and not carries <= n < fixed]
    stacked = [n for n in range(carries, fixed) if wanted[n]]
    seeds = {n: d for n, d in enumerate(step.deltas) if n >= carries and d is not None}
    recording = Graph(body.parameters, [*body.outputs[:carries], *body.parameters[:carries]])
    history = step.node.with_operands(operands, body=recording).results[carries:]
    reached: set[int] = set(range(carries))

    def backward(*values: Value) -> list[Value]:
        rest = iter(values)
        totals = dict(zip(carried, rest, strict=False))
        deltas = {
            **{n: totals.get(n) for n in range(carries)},
            **dict(zip(seeds, rest, strict=False)),
        }
        found = pull_back_graph(
            body, arguments := list(rest), list(map(deltas.get, range(len(body.outputs)))), wanted
        )
        reached.update(n for n, gradient in enumerate(found) if gradient is not None)
        gradients = [x or zeros_like(like) for x, like in zip(found, arguments, strict=True)]
        following = [gradients[n] if n < carries else totals[n] + gradients[n] for n in carried]
        return [*following, *(gradients[n] for n in stacked)]

    results = build.scan(
        backward,
        [(step.deltas[n] if n < carries else None) or zeros_like(operands[n]) for n in carried],
        [*seeds.values(), *history, *operands[carries:fixed]],
        operands[fixed:],
        length=length,
        reverse=not reverse,
    )
    gradients = dict(zip([*carried, *stacked], results, strict=True))
    return [gradients.get(n) if n in reached else None for n in range(len(operands))]


def _wanted_by_any_step(body: Graph, carries: int, wanted: tuple[bool, ...]) -> tuple[bool, ...]:
    """A state that starts as a constant needs a gradient once a step has mixed others into it."""
    while True:
        sources = [x for x, wants in zip(body.parameters, wanted, strict=True) if wants]
        reached = influenced(body.nodes, sources)
        states = zip(body.outputs[:carries], wanted, strict=False)
        grown = tuple(wants or (x in reached and x.dtype.is_float) for x, wants in states)
        if grown == wanted[:carries]:
            return wanted
        wanted = grown + wanted[carries:]
