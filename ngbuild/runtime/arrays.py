"""Turn what a caller passes into arrays that kernels can read, and compare results."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ngbuild.errors import InputError

Array = NDArray[Any]


def as_array(name: str, given: ArrayLike) -> Array:
    try:
        array = np.asarray(given)
    except (RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"input {name!r} is not an array: {error}") from None
    if array.dtype.kind not in "biuf":
        held = array.dtype if isinstance(given, np.ndarray) else type(given).__name__
        raise InputError(f"input {name!r} must be an array of real numbers, not of {held}")
    return array


def conform(name: str, array: Array, dtype: np.dtype[Any]) -> Array:
    """Return a contiguous, aligned array of `dtype`, copying only if it has to."""
    with np.errstate(all="ignore"):
        result = np.require(array, dtype, ("C", "A"))
    if not _is_faithful(array, result):
        raise InputError(
            f"input {name!r} must be {dtype}, and converting this {array.dtype.name} array could "
            f"change its values: call .astype(numpy.{dtype}) if that is intended"
        )
    return result


def relative_error(actual: Array, expected: Array) -> float:
    """Largest difference over largest magnitude. NaN and infinity must be where they belong."""
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    if actual.shape != expected.shape:
        return math.inf
    finite = np.isfinite(expected) & np.isfinite(actual)
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True):
        return math.inf
    difference = np.abs(actual[finite] - expected[finite]).max(initial=0)
    return float(difference / (np.abs(expected[finite]).max(initial=0) or 1))


def _is_faithful(given: Array, converted: Array) -> bool:
    source, target = given.dtype, converted.dtype
    if source.kind == "f" and target.kind != "f":
        return not given.size  # even whole numbers are likelier a mistake than meant as integers
    if (source.name, target.name) == ("float64", "float32"):
        return True
    # numpy calls int64 to float64 safe, but it rounds.
    if np.can_cast(source, target) and (source.kind == target.kind or source.itemsize < 8):
        return True
    return np.array_equal(given.astype(np.longdouble), converted, equal_nan=True)
