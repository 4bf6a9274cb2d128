"""The plan of one inference: which kernels run, in what order, and on what memory."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from ngbuild.ir.types import TensorType

ALIGNMENT = 64  # a cache line, and the widest vector

# A routine addresses memory through numbered bases: these two, then its inputs and outputs.
ARENA, WEIGHTS, FIRST_ARGUMENT = 0, 1, 2


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def weight_offsets(types: Iterable[TensorType]) -> list[int]:
    """Where each output of a weights program starts in the weights file, then the file's size."""
    offsets = [0]
    for type in types:
        offsets.append(offsets[-1] + aligned(type.nbytes))
    return offsets


@dataclass(frozen=True)
class Address:
    """`offset` bytes past a base.

    In the arguments of a loop it moves: by `stride` at each turn, and by `swing` on odd turns.
    """

    base: int
    offset: int = 0
    stride: int = 0
    swing: int = 0


@dataclass(frozen=True)
class Launch:
    """Run the kernel whose graph has this digest, on its inputs and then its outputs."""

    kernel: str
    arguments: tuple[Address, ...]
    origins: tuple[int, ...] = ()


@dataclass(frozen=True)
class Copy:
    source: Address
    target: Address
    size: int


@dataclass(frozen=True)
class Loop:
    """Run `steps` `count` times, as a routine with these arguments and the same weights.

    The routine's arena starts at `arena`.
    """

    count: int
    arena: Address
    arguments: tuple[Address, ...]
    steps: tuple[Step, ...]


Step = Launch | Copy | Loop


@dataclass(frozen=True)
class Extent:
    """What the caller must provide for one input or output, in bytes."""

    size: int
    alignment: int


@dataclass(frozen=True)
class Routine:
    """The steps of one variant, and the memory that they need."""

    steps: tuple[Step, ...]
    arena_size: int
    inputs: tuple[Extent, ...]
    outputs: tuple[Extent, ...]


@dataclass(frozen=True)
class Work:
    """What one launch of a kernel does, for profiles."""

    op: str  # the one that costs most
    signature: str
    flops: int
    bytes: int


@dataclass(frozen=True)
class Plan:
    variants: tuple[Routine, ...]
    kernels: Mapping[str, Work]  # by digest
    weights_size: int

    def dump(self) -> bytes:
        return json.dumps(self, default=vars, separators=(",", ":")).encode()

    @staticmethod
    def load(data: bytes) -> Plan:
        document = json.loads(data)
        kernels = {digest: Work(**work) for digest, work in document["kernels"].items()}
        return Plan(tuple(map(_routine, document["variants"])), kernels, document["weights_size"])


def _routine(document: dict[str, Any]) -> Routine:
    inputs, outputs = (tuple(Extent(**x) for x in document[side]) for side in ("inputs", "outputs"))
    return Routine(_steps(document["steps"]), document["arena_size"], inputs, outputs)


def _steps(documents: list[dict[str, Any]]) -> tuple[Step, ...]:
    return tuple(map(_step, documents))


def _step(document: dict[str, Any]) -> Step:
    if "size" in document:
        return Copy(Address(**document["source"]), Address(**document["target"]), document["size"])
    arguments = tuple(Address(**argument) for argument in document["arguments"])
    if "kernel" in document:
        return Launch(document["kernel"], arguments, tuple(document["origins"]))
    arena = Address(**document["arena"])
    return Loop(document["count"], arena, arguments, _steps(document["steps"]))
