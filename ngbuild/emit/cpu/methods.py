"""Which method of `ir.ops.narrow` a CPU takes, and on which unit. Passes and kernels both ask."""

from typing import Protocol

from ngbuild.dims import LONGEST, ceil_div
from ngbuild.ir import DType
from ngbuild.ir.ops.narrow import RUNS, STORAGE, equal_parts
from ngbuild.ir.ops.paired import PAIRED_FLOAT32, THIRDS_FLOAT32

SIDE = 16  # the rows of one of AMX's tiles, and the most words in each
BLOCK = 2 * SIDE
PAIRED_VECTORS = 2  # in a row of a panel; a pair holds two such rows in registers
# The depth and columns of the smallest product that repays its corrections.
_SMALLEST_PAIRED, _SMALLEST_THIRDS = (128, 256), (64, 96)


class Features(Protocol):
    @property
    def triple(self) -> str: ...
    @property
    def vector_bytes(self) -> int: ...
    @property
    def spare_adders(self) -> bool: ...
    @property
    def half_width(self) -> bool: ...
    def has(self, feature: str) -> bool: ...


def repays_pairs(target: Features, method: str, depth: int, columns: int) -> bool:
    least_depth, fewest_columns = _SMALLEST_THIRDS if method == THIRDS_FLOAT32 else _SMALLEST_PAIRED
    return target.spare_adders and depth >= least_depth and columns >= fewest_columns


def paired_float_method(target: Features) -> str:
    return THIRDS_FLOAT32 if target.half_width else PAIRED_FLOAT32


def paired_width(target: Features) -> int:
    return PAIRED_VECTORS * target.vector_bytes // 4


def float_method(target: Features, precision: str, may_scale: bool) -> str | None:
    """The quickest that keeps a precision. Scaling needs rows that are summed on their own."""
    if precision == "fp32":
        return None
    if precision == "bf16" and any(map(target.has, ("amx_bf16", "avx512_bf16", "bf16"))):
        return "bfloat16"
    if may_scale and target.has("amx_int8"):
        return "split_int16"
    if target.has("amx_bf16"):
        return "split_bfloat16"
    return "int16" if may_scale and target.triple.startswith("x86") else None


def uses_tiles(target: Features, method: str) -> bool:
    unit = "amx_bf16" if "bfloat16" in method else "amx_int8"
    return method not in RUNS and target.has(unit)


def element_of(target: Features, method: str) -> DType:
    """Of the rows, as the instruction takes them. Where none takes bytes, they are widened."""
    if method != "int8":
        return STORAGE[method][0]
    if target.has("asimddp"):
        return DType.I8
    takes_bytes = any(map(target.has, ("amx_int8", "avx512_vnni", "avx_vnni", "i8mm")))
    return DType.U8 if takes_bytes else DType.I16


def group_of(target: Features, method: str) -> int:
    """How many elements share a word."""
    return 4 // element_of(target, method).itemsize


def longest_run(target: Features, method: str) -> int:
    """The most words of a row that are multiplied in one go."""
    return SIDE if uses_tiles(target, method) else RUNS.get(method, LONGEST)


def chunks_of(target: Features, method: str, channels: int) -> tuple[int, int]:
    """Into how many runs a row is cut, and the words in each."""
    return equal_parts(ceil_div(channels, group_of(target, method)), longest_run(target, method))
