"""Say what went where, and why."""

from __future__ import annotations

from collections import Counter, defaultdict

from ngbuild.ir import Kind, Node
from ngbuild.passes.partition import Partition, Policy

_MOST_OPS = 8


def summarise(split: Partition, policy: Policy) -> str:
    calls = split.graph.nodes
    passed = [x for call in calls for x in call.operands if x.op == "call"]
    size = sum(x.type.nbytes for x in passed)
    lines = [
        f"{_counted(len(calls), 'part')}, with {_counted(len(passed), 'transfer')} "
        f"({size:,} bytes) between them"
    ]
    for backend in policy.backends:
        groups = [split.groups[call] for call in calls if split.groups[call].backend == backend]
        by_reason = defaultdict[str, Counter[str]](Counter)
        for node in (node for group in groups for node in group.nodes):
            if node.op.kind is not Kind.VIEW or policy.takers(node)[0] != _first(policy):
                by_reason[_reason(node, backend, policy)][node.op.name] += 1
        lines.append(f"  {backend}: {_counted(len(groups), 'part')}")
        lines += [f"    {_listed(ops)}{reason}" for reason, ops in sorted(by_reason.items())]
    return "\n".join(lines)


def _first(policy: Policy) -> str:
    return next(iter(policy.backends))


def _reason(node: Node, backend: str, policy: Policy) -> str:
    if policy.pin(node):
        return " (pinned)"
    if backend == _first(policy):
        return ""
    if policy.takers(node)[0] != backend:
        return " (to save transfers)"
    refusals = list(policy.refusals(node).items())[: list(policy.backends).index(backend)]
    return f" ({'; '.join(f'{name}: {reason}' for name, reason in refusals)})"


def _listed(ops: Counter[str]) -> str:
    named = [f"{count} {op}" for op, count in ops.most_common(_MOST_OPS)]
    rest = sum(count for _, count in ops.most_common()[_MOST_OPS:])
    return ", ".join(named) + (f" and {_counted(rest, 'other')}" if rest else "")


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
