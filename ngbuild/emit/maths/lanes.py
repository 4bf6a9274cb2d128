"""Combine the lanes of one vector."""

import operator
from collections.abc import Callable

from ngbuild.emit.loop import Register


def fold(combine: Callable[[Register, Register], Register], x: Register) -> Register:
    """Combine the two halves of x until a scalar is left."""
    if x.lanes == 1:
        return x
    builder, half = x.builder, x.lanes // 2
    low, high = builder.shuffle(range(half), x), builder.shuffle(range(half, 2 * half), x)
    result = fold(combine, combine(low, high))
    return combine(result, builder.lane(x, x.lanes - 1)) if x.lanes % 2 else result


def any_lane(condition: Register) -> Register:
    return fold(operator.or_, condition)


def first_where(condition: Register, x: Register) -> Register:
    """The first lane of x in which the condition holds, or else the last."""
    builder = x.builder
    result = builder.lane(x, x.lanes - 1)
    for lane in reversed(range(x.lanes - 1)):
        result = builder.lane(condition, lane).select(builder.lane(x, lane), result)
    return result
