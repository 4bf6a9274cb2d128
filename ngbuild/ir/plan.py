"""The plan of one inference: which kernels run, in what order, and on what memory."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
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
    """`offset` bytes past a base. In the arguments of a loop, `stride` more at each turn."""

    base: int
    offset: int = 0
    stride: int = 0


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
class Routine:
    """The steps of one variant, and the size of the arena that they need."""

    steps: tuple[Step, ...]
    arena_size: int


@dataclass(frozen=True)
class Plan:
    variants: tuple[Routine, ...]

    def dump(self) -> bytes:
        return json.dumps(asdict(self), separators=(",", ":")).encode()

    @staticmethod
    def load(data: bytes) -> Plan:
        variants = json.loads(data)["variants"]
        return Plan(tuple(Routine(_steps(v["steps"]), v["arena_size"]) for v in variants))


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
