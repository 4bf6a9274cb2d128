"""What a pipeline may tell a frontend about a source."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class ImportOptions:
    # One binding of the symbolic dimensions per variant. A key such as "image[0]" binds an
    # unnamed axis of an input.
    dims: tuple[Mapping[str, int], ...] = field(default_factory=lambda: ({},))
    inputs: tuple[str, ...] = ()  # weights to be passed at run time, after the model's own inputs
    outputs: tuple[str, ...] = ()  # the tensors to compute, if not the model's own outputs
