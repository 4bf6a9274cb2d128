"""What ngbuild's runtime calls. It has checked the files, and checks every call's inputs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from ngbuild.plugin import Contents


def load(contents: Contents) -> Callable[[int, Sequence[np.ndarray]], Sequence[np.ndarray]]:
    program: dict[str, Any] = {}
    exec(contents.files["program.py"], program)

    def run(variant: int, inputs: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        with np.errstate(all="ignore"):  # NaN and infinity are results like any other
            return program["VARIANTS"][variant](contents.weights, *inputs)

    return run
