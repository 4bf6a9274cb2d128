"""Match trees of ops, and collect rewrite rules in tables.

    rules = Rules()

    @rules.on(op("neg", op("neg", "x")))
    def _double_negation(match: Match) -> Replacement:
        return match["x"]

A string matches any value and names it; used twice, it matches the same value twice. A number
matches a tensor that is filled with it. Commutative ops match in either order.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ngbuild.ir.graph import Node, Value
from ngbuild.ir.op import OPS, Kind
from ngbuild.ir.rewrite import Replacement
from ngbuild.ir.types import Literal

Bindings = Mapping[str, Value]


@dataclass(frozen=True)
class Pattern:
    """`match` yields each way to extend the bindings. `roots` are the ops it can start at."""

    match: Callable[[Value, Bindings], Iterator[Bindings]]
    roots: tuple[str, ...] = ()

    def __and__(self, other: Pattern) -> Pattern:
        def match(value: Value, bindings: Bindings) -> Iterator[Bindings]:
            for extended in self.match(value, bindings):
                yield from other.match(value, extended)

        return Pattern(match, self.roots)


PatternLike = Pattern | str | float


def filled_with(value: Value) -> Any:
    """The number in a tensor that is known to hold only that number, or else None."""
    while value.node.op.kind is Kind.VIEW:
        value = value.node.operands[0]
    if value.op == "constant" and value.type.size == 1:
        return value.node["value"].array.item()
    return None


def _pattern(like: PatternLike) -> Pattern:
    if isinstance(like, Pattern):
        return like
    return named(like, where(lambda _: True)) if isinstance(like, str) else near(like, 0)


def where(test: Callable[[Value], object]) -> Pattern:
    return Pattern(lambda value, bindings: iter([bindings] if test(value) else []))


def near(number: float, tolerance: float = 1e-6) -> Pattern:
    """A tensor filled with `number`, as its own type would round it, within a relative error."""

    def test(value: Value) -> bool:
        found = filled_with(value)
        if found is None:
            return False
        wanted = Literal.of(number, value.dtype).array.item() if value.dtype.is_float else number
        return math.isclose(found, wanted, rel_tol=tolerance)

    return where(test)


def scalar(name: str) -> Pattern:
    """A tensor filled with any one known number."""
    return named(name, where(lambda value: filled_with(value) is not None))


def named(name: str, like: PatternLike) -> Pattern:
    inner = _pattern(like)

    def match(value: Value, bindings: Bindings) -> Iterator[Bindings]:
        if bindings.get(name, value) is value:
            yield from inner.match(value, {**bindings, name: value})

    return Pattern(match, inner.roots)


def either(*choices: PatternLike) -> Pattern:
    patterns = [_pattern(choice) for choice in choices]

    def match(value: Value, bindings: Bindings) -> Iterator[Bindings]:
        for pattern in patterns:
            yield from pattern.match(value, bindings)

    return Pattern(match, tuple(dict.fromkeys(root for p in patterns for root in p.roots)))


def op(name: str, *operands: PatternLike, **attrs: Any) -> Pattern:
    """A node of one op, with these attributes. With no operands given, any operands match."""
    patterns = [_pattern(operand) for operand in operands]
    orders = [patterns, patterns[::-1]] if patterns and OPS[name].commutative else [patterns]

    def match(value: Value, bindings: Bindings) -> Iterator[Bindings]:
        node = value.node
        if node.op.name != name or any(node[key] != wanted for key, wanted in attrs.items()):
            return
        if not patterns or len(patterns) == len(node.operands):
            for order in orders:
                yield from _match_all(order, node.operands, bindings)

    return Pattern(match, (name,))


def any_op(*names: str) -> Pattern:
    return either(*map(op, names))


def _match_all(
    patterns: Sequence[Pattern], values: Sequence[Value], bindings: Bindings
) -> Iterator[Bindings]:
    if not patterns:
        yield bindings
        return
    for extended in patterns[0].match(values[0], bindings):
        yield from _match_all(patterns[1:], values[1:], extended)


@dataclass(frozen=True)
class Match:
    """The node at the root of a pattern, and the values that the pattern named."""

    node: Node
    bindings: Bindings
    uses: Mapping[Value, int]

    def __getitem__(self, name: str) -> Value:
        return self.bindings[name]

    def used_once(self, *values: Value) -> bool:
        return all(self.uses[value] <= 1 for value in values)


Handler = Callable[[Match], Replacement]


class Rules:
    """A table of patterns and their handlers, which is itself a rule for `rewrite`.

    Entries are tried in order, until a handler returns something other than None.
    """

    def __init__(self, *others: Rules) -> None:
        self._by_root: dict[str, list[tuple[Pattern, Handler]]] = defaultdict(list)
        for other in others:
            for root, entries in other._by_root.items():
                self._by_root[root].extend(entries)

    def on(self, *patterns: Pattern) -> Callable[[Handler], Handler]:
        def register(handler: Handler) -> Handler:
            for pattern in patterns:
                assert pattern.roots, "a rule's pattern must start with an op"
                for root in pattern.roots:
                    self._by_root[root].append((pattern, handler))
            return handler

        return register

    def __call__(self, node: Node, uses: Mapping[Value, int]) -> Replacement:
        for pattern, handler in self._by_root.get(node.op.name, ()):
            for bindings in pattern.match(node.results[0], {}):
                replacement = handler(Match(node, bindings, uses))
                if replacement is not None:
                    return replacement
        return None
