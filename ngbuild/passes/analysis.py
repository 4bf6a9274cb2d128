"""Questions about graphs that several passes ask."""

from __future__ import annotations

from ngbuild.ir import Node, Shape, Value
from ngbuild.ir.graph import postorder


class Statics:
    """`value in statics` tells whether a value depends on no input, and on weights at most."""

    def __init__(self) -> None:
        self._known: dict[Node, bool] = {}

    def __contains__(self, value: Value) -> bool:
        known = self._known
        for node in postorder([value], stop=known.__contains__):
            known[node] = node.op.name != "parameter" and all(known[x.node] for x in node.operands)
        return known[value.node]


def long_axes(shape: Shape) -> list[int]:
    """The axes whose length is not 1: only they have a say in the order of elements."""
    return [axis for axis, length in enumerate(shape) if length != 1]


def reshape_groups(before: Shape, after: Shape) -> list[tuple[list[int], list[int]]]:
    """Pair the shortest runs of long axes that hold the same elements on each side of a reshape."""
    old, new = long_axes(before)[::-1], long_axes(after)[::-1]
    groups = []
    while old:
        sources, targets = [old.pop()], [new.pop()]
        have, want = before[sources[0]], after[targets[0]]
        while have != want:
            if have < want:
                sources.append(old.pop())
                have *= before[sources[-1]]
            else:
                targets.append(new.pop())
                want *= after[targets[-1]]
        groups.append((sources, targets))
    return groups


def inverse(perm: Shape | list[int]) -> list[int]:
    return sorted(range(len(perm)), key=perm.__getitem__)
