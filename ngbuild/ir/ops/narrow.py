"""Products and convolutions of numbers so narrow that a 32-bit word holds several of the depth.

The second operand is panels, [matrix, panel, plane, word, column, element of the word]. Its depth
is taps and then channels, which are padded with zeros to fill words. The kernel narrows the first
operand itself. A `method` says how:

    int8               it is bytes already, and the sums are exact
    bfloat16           it is rounded
    split_bfloat16     a second plane holds what rounding left over
    int16              each row is scaled, as each column was, so that no run of it has a norm of
                       sqrt(2^31); by Cauchy-Schwarz, the sum over a run cannot overflow
    paired_int16       the same with 15 bits at most, so that `paired` can add an element of each
    paired_long_int16  the same in longer runs, which keep fewer digits
    split_int16        each row is scaled to 16 bits, and has a plane for each of the two bytes

A split method takes three products of planes: that of the two lesser ones is left out.
"""

import math
from typing import Any

import numpy as np

from ngbuild.dims import ceil_div
from ngbuild.ir import build
from ngbuild.ir.graph import Node, Value, apply
from ngbuild.ir.op import OPS, Access, Kind, Op, require
from ngbuild.ir.ops.contractions import conv_type
from ngbuild.ir.ops.movement import Padding
from ngbuild.ir.ops.paired import integer_corrections, is_paired
from ngbuild.ir.ops.quantised import LARGEST, norm_limit
from ngbuild.ir.types import Array, DType, Shape, TensorType

# By method: how its panels store an element, and in how many planes.
STORAGE = {
    "int8": (DType.I8, 1),
    "bfloat16": (DType.U16, 1),
    "split_bfloat16": (DType.U16, 2),
    "int16": (DType.I16, 1),
    "paired_int16": (DType.I16, 1),
    "paired_long_int16": (DType.I16, 1),
    "split_int16": (DType.I8, 2),
}
LARGEST_SPLIT = 127 * 256  # of which both bytes are signed
# The most words of a run. Shorter runs keep more digits, and are added up more often.
RUNS = {"int16": 64, "paired_int16": 64, "paired_long_int16": 192}
SMALLEST_SCALE = 1e-33  # keeps the factor that brings a magnitude to 16 bits finite


def equal_parts(length: int, longest: int) -> tuple[int, int]:
    """How many, and how long. Together they may be a little too long."""
    count = ceil_div(length, longest)
    return count, ceil_div(length, count)


def is_scaled(method: str) -> bool:
    return method.endswith("int16")


def largest_in_run(method: str) -> int:
    return LARGEST // 2 if is_paired(method) else LARGEST


def _panels_type(
    matrices: TensorType, *, method: str, width: int
) -> TensorType | tuple[TensorType, ...]:
    """Float weights as panels. A scaled method also gives a factor for each row and column.

    A row of weights is scaled to the size of the others. An input's size then says how much it
    matters, and a large one that meets small weights takes no digits from the rest.

    A paired method lastly gives the corrections, as [panel, run, column].
    """
    (dtype, planes), (count, depth, columns) = STORAGE[method], matrices.shape
    group = 4 // dtype.itemsize
    require(matrices.dtype.is_float and depth % group == 0, "it takes floats that fill words")
    shape = (count, ceil_div(columns, width), planes, depth // group, width, group)
    if not is_scaled(method):
        return TensorType(dtype, shape)
    require(count == 1, "it scales only one matrix")
    panels = TensorType(dtype, shape)
    factors = (TensorType(DType.F32, (n,)) for n in (depth, columns))
    return panels, *factors, *_corrections_types(panels, method)


def _corrections_types(panels: TensorType, method: str) -> tuple[TensorType, ...]:
    if not is_paired(method):
        return ()
    _, count, _, words, width, _ = panels.shape
    return (TensorType(DType.I32, (count, ceil_div(words, RUNS[method]), width)),)


def _panels(matrices: Array, *, method: str, width: int) -> Array | tuple[Array, ...]:
    """One panel at a time, so that this takes no more memory than its result."""
    types = _panels_type(TensorType.of(matrices), method=method, width=width)
    panels, *factors = (
        np.zeros(x.shape, x.dtype.numpy) for x in (types if isinstance(types, tuple) else [types])
    )
    if factors:
        factors[0][:] = _row_sizes(matrices[0], width)
    for matrix, panel in np.ndindex(*panels.shape[:2]):
        columns = slice(panel * width, (panel + 1) * width)
        part = matrices[matrix, :, columns].astype(np.float32)
        if factors:
            planes, factors[1][columns] = _whole_numbers(part / factors[0][:, None], method)
        else:
            high = bfloat16_bits(part)
            planes = [high] if method == "bfloat16" else [high, bfloat16_bits(part - _floats(high))]
        for into, plane in zip(panels[matrix, panel], planes, strict=True):
            by_word = plane.reshape(len(into), -1, part.shape[1])
            into[:, : part.shape[1]] = by_word.swapaxes(1, 2)
        if is_paired(method):
            corrections = factors[2][panel]
            corrections[:] = integer_corrections(panels[matrix, panel, 0], len(corrections), method)
    return (panels, *factors) if factors else panels


def _row_sizes(matrix: Array, width: int) -> Array:
    """Sums of magnitudes, as shares of the largest. Their order is the same on every machine."""
    sums = np.zeros((len(matrix), width))
    for start in range(0, matrix.shape[1], width):
        part = matrix[:, start : start + width]
        sums[:, : part.shape[1]] += np.where(np.isfinite(part), abs(part), 0)
    totals = np.add.accumulate(sums, 1)[:, -1]
    shares: Array = np.maximum(totals / (totals.max() or 1), 2.0**-40)
    return shares


def _whole_numbers(part: Array, method: str) -> tuple[list[Array], Array]:
    """The planes, and the factors that scale their columns back: NaN for one that is not finite."""
    largest = np.maximum(abs(part).max(0), np.float32(SMALLEST_SCALE))
    unit = np.nan_to_num(part / largest)
    factor: Any = np.float32(LARGEST_SPLIT)
    if method in RUNS:
        count, words = equal_parts(len(part) // 2, RUNS[method])
        squares = (unit * unit).reshape(count, 2 * words, -1)
        norm = np.sqrt(np.add.accumulate(squares, 1, np.float64)[:, -1].max(0))
        factor = np.minimum(norm_limit(2 * words) / norm, largest_in_run(method)).astype(np.float32)
    whole = np.rint(unit * factor).astype(np.int16)
    planes = [whole] if method in RUNS else [whole + 128 >> 8, whole.astype(np.int8)]
    return planes, largest / factor + largest * 0


def bfloat16_bits(x: Array) -> Array:
    """Round float32 to nearest, with ties to even."""
    bits = x.view(np.uint32)
    return np.where(np.isnan(x), 0x7FC0, bits + (bits >> 16 & 1) + 0x7FFF >> 16).astype(np.uint16)


def _floats(bits: Array) -> Array:
    return (bits.astype(np.uint32) << 16).view(np.float32)


def _sums(x: TensorType, panels: TensorType, method: str, columns: int) -> TensorType:
    """The first operand, in the type of the sums."""
    takes = (DType.U8, DType.I8) if method == "int8" else (DType.F32,)
    require(x.dtype in takes, f"the method {method} does not take {x.dtype}")
    require(panels.rank == 6 and (panels.dtype, panels.shape[2]) == STORAGE[method], "wrong panels")
    count, width = panels.shape[1], panels.shape[4]
    require(count == ceil_div(columns, width), f"the panels do not hold {columns} columns")
    return x.with_dtype(DType.I32) if method == "int8" else x


def _depth(panels: TensorType) -> int:
    return panels.shape[3] * panels.shape[5]


def _matmul_type(
    a: TensorType, panels: TensorType, *corrections: TensorType, method: str, columns: int
) -> Any:
    """There is one matrix of panels, or one for each matrix of `a`."""
    a = _sums(a, panels, method, columns)
    require(panels.shape[0] in (1, math.prod(a.shape[:-2])), "the batch axes differ")
    require(a.shape[-1] <= _depth(panels), "the panels are not deep enough")
    require(corrections == _corrections_types(panels, method), "the corrections misfit")
    return OPS["matmul"].infer(a, a.with_shape((a.shape[-1], columns)))


def _conv_type(
    x: TensorType,
    panels: TensorType,
    fill: TensorType,
    *,
    method: str,
    columns: int,
    window: Shape,
    **geometry: Any,
) -> TensorType:
    """Each group has a matrix of `columns` filters. The padding holds `fill`."""
    require(fill == x.with_shape(()), "the fill must be one element of the image's type")
    x, groups = _sums(x, panels, method, columns), panels.shape[0]
    channels = x.shape[-1] // groups
    require(math.prod(window) * channels <= _depth(panels), "the panels are not deep enough")
    filters = x.with_shape((*window, channels, groups * columns))
    return conv_type(x, filters, input_dilations=(1,) * len(window), groups=groups, **geometry)


def _matrices(panels: Value, method: str, columns: int) -> Value:
    """[matrix, depth, column], as the numbers that the planes stand for."""
    count, number, planes, _, width, _ = panels.shape
    ordered = build.transpose(panels, (2, 0, 3, 5, 1, 4))
    ordered = build.reshape(ordered, (planes, count, _depth(panels.type), number * width))
    stored = build.slice_axis(ordered, 3, 0, columns)
    if method.endswith("bfloat16"):
        bits = build.elementwise("shl", build.convert(stored, DType.U32), 16)
        numbers = apply("bitcast", bits, dtype=DType.F32)
    else:
        numbers = build.convert(stored, DType.I32 if method == "int8" else DType.F32)
    high, *low = (build.reshape(x, x.shape[1:]) for x in build.split(numbers, [1] * planes, 0))
    return high * (256 if method == "split_int16" else 1) + low[0] if low else high


def _narrowed(x: Value, method: str) -> Value:
    """The methods of 16 bits of precision count as exact."""
    if method != "bfloat16":
        return build.convert(x, DType.I32) if method == "int8" else x
    bits = apply("bitcast", x, dtype=DType.U32)
    nearest = (bits + (build.elementwise("shr", bits, 16) & 1) + 0x7FFF) & 0xFFFF0000
    return build.select(build.elementwise("eq", x, x), apply("bitcast", nearest, dtype=x.dtype), x)


def _matmul(a: Value, panels: Value, *corrections: Value, method: str, columns: int) -> Value:
    b = build.slice_axis(_matrices(panels, method, columns), 1, 0, a.shape[-1])
    batch = () if panels.shape[0] == 1 else a.shape[:-2]
    return build.matmul(_narrowed(a, method), build.reshape(b, (*batch, *b.shape[1:])))


def _conv(
    x: Value,
    panels: Value,
    fill: Value,
    *,
    method: str,
    columns: int,
    window: Shape,
    padding: Padding,
    **geometry: Any,
) -> Value:
    groups, by_row = panels.shape[0], build.moveaxis(_matrices(panels, method, columns), 0, 1)
    filters = build.reshape(by_row, (*window, -1, groups * columns))
    filters = build.slice_axis(filters, len(window), 0, x.shape[-1] // groups)
    padded = _narrowed(build.pad(x, [(0, 0), *padding, (0, 0)], fill), method)
    return build.conv(padded, filters, groups=groups, **geometry)


def _flops(node: Node) -> int:
    x, panels = node.operands[:2]
    terms = x.shape[-1]
    if "window" in node.attrs:
        terms = math.prod(node["window"]) * terms // panels.shape[0]
    return 2 * terms * node.result.type.size


def _access(_: Node, position: int) -> Access:
    return (Access.ONCE, Access.MEMORY, Access.REPEATED)[position]


def _attention_type(*operands: TensorType, method: str, **attrs: Any) -> Any:
    """`attention`, whose products take a bfloat16 method."""
    require(method.endswith("bfloat16"), f"it cannot take the method {method}")
    return OPS["attention"].infer(*operands, **attrs)


def _attention(*operands: Value, method: str, **attrs: Any) -> Value:
    narrowed = [_narrowed(x, method) for x in operands[:3]]
    return apply("attention", *narrowed, *operands[3:], **attrs)


Op(
    *("narrow_attention", Kind.COMPOSITE, _attention_type),
    decompose=_attention,
    access=Access.ONCE,
    epilogue=True,
)
# Only the weights program holds this one, so it needs no kernel.
Op("narrow_panels", Kind.REDUCTION, _panels_type, _panels)
for _name, _infer, _decompose in ("matmul", _matmul_type, _matmul), ("conv", _conv_type, _conv):
    Op(
        *(f"narrow_{_name}", Kind.COMPOSITE, _infer),
        decompose=_decompose,
        access=_access,
        epilogue=True,
        flops=_flops,
    )
