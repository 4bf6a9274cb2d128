"""Inputs for commands that run a model."""

from __future__ import annotations

import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from ngbuild.errors import InputError
from ngbuild.runtime.arrays import Array
from ngbuild.runtime.model import TensorSpec


def read_inputs(path: Path) -> dict[str, Array]:
    """Read an .npz file. Nothing in it is unpickled."""
    with path.open("rb") as file:
        if file.read(2) != b"PK":
            raise InputError(f"{path} is not an .npz file: make one with numpy.savez(path, x=x)")
        file.seek(0)
        try:
            return dict(np.load(file, allow_pickle=False))
        except Exception as error:  # zipfile, zlib and numpy each have their own
            raise InputError(f"{path} cannot be read as arrays: {error}") from None


def save_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    """`np.savez` would add to the path, and take an array named `file` for its own argument."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.save(file, array, allow_pickle=False)


def random_inputs(specs: Iterable[TensorSpec], seed: int = 0) -> dict[str, Array]:
    """Floats are normal. Integers are 0 or 1, which suits token ids, masks and segments alike."""
    generator = np.random.default_rng(abs(seed))

    def values(spec: TensorSpec) -> Array:
        if spec.dtype.kind == "f":
            return generator.standard_normal(spec.shape)
        return generator.integers(0, 256 if spec.dtype == np.uint8 else 2, spec.shape)

    return {spec.name: np.asarray(values(spec), spec.dtype) for spec in specs}
