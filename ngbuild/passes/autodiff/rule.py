"""What a derivative rule is, and the table of all of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ngbuild.ir import Node, Value, build


@dataclass(frozen=True)
class Step:
    """One node on the way back, and the gradients of its results. None stands for zeros."""

    node: Node
    deltas: tuple[Value | None, ...]
    wanted: tuple[bool, ...]  # which operands need a gradient

    @property
    def result(self) -> Value:
        return self.node.result

    @property
    def delta(self) -> Value:
        (only,) = self.deltas
        assert only is not None
        return only


Gradients = Sequence[Value | None]
# A rule takes the step, then the operands and attributes as the op's other rules do. It returns
# one gradient per operand. Those that nobody wants are dropped with their nodes, at no cost.
Rule = Callable[..., Gradients]

RULES: dict[str, Rule] = {}


def rule(*ops: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(ops, function))
        return function

    return register


def zeros_like(x: Value) -> Value:
    return build.full(x.shape, 0, x.dtype)


def equal(a: Value, b: Any) -> Value:
    return build.elementwise("eq", a, b)
