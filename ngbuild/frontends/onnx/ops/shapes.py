"""Operators that move elements to places known at build time."""

import math

from ngbuild.frontends.onnx.converter import Call, Ints, StaticInts, choose, converts, require
from ngbuild.ir import Value, build


def distinct_axes(axes: Ints, rank: int) -> list[int]:
    """Count axes from the front, keeping their order."""
    normal = [build.normal_axis(axis, rank) for axis in axes]
    require(len(set(normal)) == len(normal), f"the axes {list(axes)} repeat")
    return normal


def along(vector: Value, like: Value, axis: int) -> Value:
    """Spread a vector over the shape of `like`, in which it runs along `axis`."""
    return build.broadcast(vector, like.shape, [build.normal_axis(axis, like.rank)])


def expand_dims(x: Value, axis: int) -> Value:
    axis = build.normal_axis(axis, x.rank + 1)
    return build.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


def take(x: Value, index: int, axis: int = 0) -> Value:
    """One position along an axis, which is dropped."""
    axis = build.normal_axis(axis, x.rank)
    row = build.slice_axis(x, axis, index, index + 1)
    return build.reshape(row, x.shape[:axis] + x.shape[axis + 1 :])


def pad_axis(x: Value, axis: int, before: int, after: int, fill: float = 0) -> Value:
    axis = build.normal_axis(axis, x.rank)
    return build.pad(x, [(before, after) if i == axis else (0, 0) for i in range(x.rank)], fill)


@converts("Reshape")
def reshape(call: Call, x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    lengths = call.ints(shape, "shape")
    if not allowzero:
        require(all(lengths[x.rank :]), f"the shape {lengths} copies an axis that does not exist")
        lengths = [length or x.shape[axis] for axis, length in enumerate(lengths)]
    return build.reshape(x, lengths)


@converts("Flatten")
def flatten(call: Call, x: Value, *, axis: int = 1) -> Value:
    require(-x.rank <= axis <= x.rank, f"axis {axis} does not exist in a tensor of rank {x.rank}")
    return build.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@converts("Squeeze")
def squeeze(call: Call, x: Value, axes: StaticInts = ()) -> Value:
    dropped = build.normal_axes(call.ints(axes, "axes"), x.rank)
    require(all(x.shape[axis] == 1 for axis in dropped), f"{x.type} is not 1 along {list(dropped)}")
    kept = [n for axis, n in enumerate(x.shape) if (axis not in dropped if dropped else n != 1)]
    return build.reshape(x, kept)


@converts("Unsqueeze")
def unsqueeze(call: Call, x: Value, axes: StaticInts) -> Value:
    added, shape = call.ints(axes, "axes"), list(x.shape)
    for axis in sorted(distinct_axes(added, x.rank + len(added))):
        shape.insert(axis, 1)
    return build.reshape(x, shape)


@converts("Transpose")
def transpose(call: Call, x: Value, *, perm: Ints | None = None) -> Value:
    return build.transpose(x, reversed(range(x.rank)) if perm is None else perm)


@converts("Expand")
def expand(call: Call, x: Value, shape: Value) -> Value:
    return build.broadcast_to(x, build.common_shape(x.shape, tuple(call.ints(shape, "shape"))))


def repeat(x: Value, counts: Ints, *, whole: bool) -> Value:
    """Repeat each axis `whole`, as `numpy.tile` does, or each element, as `numpy.repeat` does."""
    require(len(counts) == x.rank, f"it needs {x.rank} repeats, not {len(counts)}")
    shape: list[int] = []
    axes = []
    for length, count in zip(x.shape, counts, strict=True):
        copies = [] if count == 1 else [count]
        axes.append(len(shape) + len(copies) * whole)
        shape += [*copies, length] if whole else [length, *copies]
    lengths = [length * count for length, count in zip(x.shape, counts, strict=True)]
    return build.reshape(build.broadcast(x, shape, axes), lengths)


@converts("Tile")
def tile(call: Call, x: Value, repeats: Value) -> Value:
    return repeat(x, call.ints(repeats, "repeats"), whole=True)


@converts("Concat")
def concat(call: Call, first: Value, *rest: Value, axis: int) -> Value:
    # PyTorch lets an empty vector join tensors of any rank.
    return build.concat([x for x in (first, *rest) if x.shape != (0,)] or [first], axis)


@converts("Split")
def split(
    call: Call, x: Value, split: StaticInts = (), *, axis: int = 0, num_outputs: int | None = None
) -> list[Value]:
    total, count = x.shape[build.normal_axis(axis, x.rank)], len(call.node.outputs)
    require(num_outputs in (None, count), f"num_outputs is {num_outputs}, but it has {count}")
    chunk = -(-total // count)
    even = [max(0, min(chunk, total - part * chunk)) for part in range(count)]
    lengths = call.ints(split, "lengths") or even
    fits = len(lengths) == count and sum(lengths) == total and min(lengths) >= 0
    require(fits, f"{lengths} does not split an axis of length {total} in {count}")
    return build.split(x, lengths, axis)


@converts("Slice")
def slice_(
    call: Call,
    x: Value,
    starts: StaticInts,
    ends: StaticInts,
    axes: StaticInts | None = None,
    steps: Value | None = None,
) -> Value:
    firsts, lasts = call.ints(starts, "start"), call.ints(ends, "end")
    sliced = range(len(firsts)) if axes is None else call.ints(axes, "axes")
    strides = [1] * len(firsts) if steps is None else call.ints(steps, "step")
    require(all(strides), "a step is zero")
    ranges = zip(distinct_axes(sliced, x.rank), firsts, lasts, strides, strict=True)
    for axis, start, end, step in ranges:
        # Going backwards from before the front, Python takes nothing and ONNX one element.
        x = build.slice_axis(x, axis, max(start, -x.shape[axis]), end, step)
    return x


@converts("DepthToSpace")
def depth_to_space(call: Call, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    (batch, channels, height, width), block = x.shape, blocksize
    depth = channels // block**2
    forms = {
        "DCR": ((block, block, depth), (0, 3, 4, 1, 5, 2)),
        "CRD": ((depth, block, block), (0, 1, 4, 2, 5, 3)),
    }
    factors, perm = choose("mode", mode, forms)
    blocks = build.transpose(build.reshape(x, (batch, *factors, height, width)), perm)
    return build.reshape(blocks, (batch, depth, height * block, width * block))


@converts("SpaceToDepth")
def space_to_depth(call: Call, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    (batch, channels, height, width), block = x.shape, blocksize
    rows, columns = height // block, width // block
    perm = choose("mode", mode, {"DCR": (0, 3, 5, 1, 2, 4), "CRD": (0, 1, 3, 5, 2, 4)})
    blocks = build.transpose(build.reshape(x, (batch, channels, rows, block, columns, block)), perm)
    return build.reshape(blocks, (batch, channels * block**2, rows, columns))
