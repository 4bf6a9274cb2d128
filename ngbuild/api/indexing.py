"""numpy's subscripts: integers, slices, `...`, `None`, and one tensor of indices."""

import operator
from collections.abc import Sequence
from typing import Any

from ngbuild.errors import GraphError
from ngbuild.ir import Value, build
from ngbuild.ir.op import require


def _spelt_out(keys: Sequence[Any], rank: int) -> list[Any]:
    """The keys with a slice for each axis that they leave out."""
    missing = rank - sum(key is not None and key is not ... for key in keys)
    require(missing >= 0, f"there are too many indices for a tensor of rank {rank}")
    dots = [position for position, key in enumerate(keys) if key is ...]
    require(len(dots) <= 1, "an index can hold only one `...`")
    at = dots[0] if dots else len(keys)
    return [*keys[:at], *[slice(None)] * missing, *keys[at + 1 :]]


def _taken(key: Any, length: int) -> range:
    """The positions that an integer or a slice picks from an axis."""
    try:
        if isinstance(key, slice):
            return range(length)[key]
        if isinstance(key, bool):
            raise TypeError
        position = range(length)[operator.index(key)]
    except IndexError:
        raise GraphError(f"index {key} is out of range for an axis of length {length}") from None
    except (TypeError, ValueError):
        raise GraphError(f"{key!r} is not an integer or a slice of integers") from None
    return range(position, position + 1)


def _box(x: Value, keys: Sequence[Any]) -> tuple[list[int], list[int], list[int], list[int]]:
    """The starts, shape and strides that the keys pick, and the axes that they reverse."""
    ranges = list(map(_taken, [key for key in keys if key is not None], x.shape))
    return (
        [min(taken[0], taken[-1]) if taken else 0 for taken in ranges],
        [len(taken) for taken in ranges],
        [abs(taken.step) if len(taken) > 1 else 1 for taken in ranges],
        [axis for axis, taken in enumerate(ranges) if taken.step < 0],
    )


def indexed(x: Value, given: Sequence[Any]) -> Value:
    keys = _spelt_out(given, x.rank)
    tensors = [position for position, key in enumerate(keys) if isinstance(key, Value)]
    require(len(tensors) <= 1, "an index can hold only one tensor or array")
    basic = [slice(None) if isinstance(key, Value) else key for key in keys]
    starts, shape, strides, backwards = _box(x, basic)
    lengths = iter(shape)
    sized = [(key, 1 if key is None else next(lengths)) for key in basic]
    kept = [length for key, length in sized if key is None or isinstance(key, slice)]
    result = build.reshape(build.reverse(build.box(x, starts, shape, strides), backwards), kept)
    if not tensors:
        return result
    indices = keys[tensors[0]]
    axis = sum(key is None or isinstance(key, slice) for key in keys[: tensors[0]])
    result = build.gather(result, indices, axis)
    # numpy counts integers as index arrays here, and moves their axes first unless they adjoin.
    picks = [n for n, key in enumerate(given) if not isinstance(key, slice | None | type(...))]
    if picks[-1] - picks[0] < len(picks):
        return result
    added = range(axis, axis + indices.rank)
    return build.transpose(result, [*added, *range(axis), *range(added.stop, result.rank)])


def replaced(x: Value, given: Sequence[Any], patch: Value) -> Value:
    """A copy of x after `x[given] = patch`."""
    starts, shape, strides, backwards = _box(x, _spelt_out(given, x.rank))
    patch = build.reshape(build.broadcast_to(patch, indexed(x, given).shape), shape)
    return build.update_slice(x, build.reverse(patch, backwards), starts, strides)
