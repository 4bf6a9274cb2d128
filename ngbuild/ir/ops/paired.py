"""Products by Winograd's inner product, which trades one multiplication for two additions.

    x0 * w0 + x1 * w1 = (x0 + w1) * (x1 + w0) - x0 * x1 - w0 * w1

The last two terms each belong to one operand, so they are summed once, as the *correction* of a row
or of a column. Of each *period* of the depth, the first two elements go that way. A period of three
keeps multipliers and adders equally busy, but only a core that takes two cycles for a vector can
issue that many instructions, and only for floats. The rest take four.

Integers stay exact. Floats lose about a bit, provided that both operands have one size. Every
second pair of floats takes differences, so that terms of one sign cancel and do not pile up.
"""

from typing import Any

import numpy as np

from ngbuild.ir.graph import Value, apply
from ngbuild.ir.op import OPS, Access, Kind, Op, require
from ngbuild.ir.types import Array, DType, TensorType

# The second has a period of three, and so saves a third of the multiplications.
PAIRED_FLOAT32, THIRDS_FLOAT32 = FLOAT_METHODS = "paired_float32", "paired_thirds_float32"
SIZES = 2.0**-40, 2.0**40  # between these, no square comes near the ends of float32's range
_SPREAD = 16  # by which a row or column of a panel may be larger or smaller than is usual


def is_paired(method: str) -> bool:
    return method.startswith("paired_")


def period_of(method: str) -> int:
    return 3 if method == THIRDS_FLOAT32 else 4


def turn_of(method: str) -> int:
    """A sum and a difference. What whole turns leave of the depth is not paired."""
    return 2 * period_of(method)


def integer_corrections(panel: Array, runs: int, method: str) -> Array:
    """From [word, column, half] to [run, column]. They wrap, as the sums do."""
    period, turn = period_of(method), turn_of(method)
    by_run = panel.reshape(runs, -1, *panel.shape[1:])
    paired = by_run[:, : by_run.shape[1] // turn * turn]
    terms = paired[:, ::period].astype(np.int32) * paired[:, 1::period]
    corrections: Array = -terms.sum(1, np.int32).sum(-1, np.int32)
    return corrections


def _corrections_type(panels: TensorType, *, method: str) -> tuple[TensorType, TensorType]:
    """The correction of each column, and the usual magnitude of a weight.

    NaN marks a panel that must go the plain way. It has a zero, which ignores its input exactly;
    only whole numbers, whose products may be exact; or a row or column of an unusual size, whose
    small results would drown in the other terms.
    The usual magnitude is NaN if no panel suits, or if scaling rows to it could overflow a product.
    """
    require(panels.rank == 3 and panels.dtype.is_float, "it takes one matrix of float panels")
    require(method in FLOAT_METHODS, f"it cannot take the method {method}")
    return TensorType(DType.F32, panels.shape[::2]), TensorType(DType.F32, ())


def _corrections(panels: Array, *, method: str) -> tuple[Array, Array]:
    """One panel at a time, to save memory. Sums down columns have one order on every machine."""
    (count, depth, width), period, turn = panels.shape, period_of(method), turn_of(method)
    corrections, sizes = np.zeros((count, width), np.float32), np.zeros((count, 3))
    for number, stored in enumerate(panels):
        panel = np.ascontiguousarray(stored, np.float32)
        turns, magnitudes = panel[: depth // turn * turn].reshape(-1, turn, width), abs(panel)
        terms = turns[:, period] * turns[:, period + 1] - turns[:, 0] * turns[:, 1]
        corrections[number] = terms.sum(0, np.float64)
        lines = np.concatenate([magnitudes.mean(0), magnitudes.T.copy().mean(0)])
        smallest = lines.min() if magnitudes.all() and not _counts(panel) else 0
        sizes[number] = smallest, np.sort(lines)[len(lines) // 2], lines.max()
    least, usual, most = sizes[:, 0], np.sort(sizes[:, 1])[count // 2], sizes[:, 2]
    is_safe = SIZES[0] < usual and most.max() < SIZES[1]
    suits = (least > usual / _SPREAD) & (most < usual * _SPREAD) & is_safe
    corrections[~suits] = np.nan
    return corrections, np.array(usual if suits.any() else np.nan, np.float32)


def _counts(panel: Array) -> bool:
    """Whether it holds only whole numbers that float32 can count to. One row mostly shows."""
    return all((abs(x) < 2**24).all() and (x == np.rint(x)).all() for x in (panel[0], panel))


def _matmul_type(
    a: TensorType, panels: TensorType, *corrections: TensorType, method: str, columns: int
) -> Any:
    """A `packed_matmul`, with the results of `pair_corrections`."""
    require(a.dtype is DType.F32, "it multiplies float32")
    require(
        corrections == _corrections_type(panels, method=method), "the corrections misfit the panels"
    )
    return OPS["packed_matmul"].infer(a, panels, columns=columns)


def _matmul(a: Value, panels: Value, *corrections: Value, method: str, columns: int) -> Value:
    return apply("packed_matmul", a, panels, columns=columns)


# Only the weights program holds this one, so it needs no kernel.
Op("pair_corrections", Kind.REDUCTION, _corrections_type, _corrections)
Op(
    *("paired_matmul", Kind.COMPOSITE, _matmul_type),
    decompose=_matmul,
    access=lambda _, position: Access.MEMORY if position else Access.ONCE,
    epilogue=True,
    flops=lambda node: 2 * node.operands[0].shape[-1] * node.result.type.size,
)
