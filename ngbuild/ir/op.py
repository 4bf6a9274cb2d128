"""The record that defines an op, and the table of all of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from ngbuild.errors import GraphError
from ngbuild.ir.types import TensorType


class Kind(Enum):
    """How an op's results depend on its operands."""

    SOURCE = auto()  # no operands
    ELEMENTWISE = auto()  # operands and result have one shape
    VIEW = auto()  # each element is one element of the only operand, at a fixed place
    MOVEMENT = auto()  # any other rearrangement
    REDUCTION = auto()
    CONTRACTION = auto()
    CONTROL = auto()  # runs the subgraph `body`
    COMPOSITE = auto()  # means whatever its decomposition means


@dataclass(frozen=True, eq=False, repr=False)
class Op:
    """An op's type rule and meaning. Each rule takes the operands, then attributes by keyword.

    `infer` maps types to a type, or to a tuple of them. `evaluate` does so for numpy arrays.
    A composite has `decompose` instead, which builds its results from simpler ops.
    """

    name: str
    kind: Kind
    infer: Callable[..., TensorType | tuple[TensorType, ...]]
    evaluate: Callable[..., Any] | None = None
    decompose: Callable[..., Any] | None = None
    commutative: bool = False

    def __post_init__(self) -> None:
        assert self.name not in OPS, f"{self.name} is defined twice"
        OPS[self.name] = self

    def __repr__(self) -> str:
        return self.name


OPS: dict[str, Op] = {}


def require(condition: object, problem: str) -> None:
    """State a condition of a type rule. The node adds the op's name and operand types."""
    if not condition:
        raise GraphError(problem)


def require_axes(axes: Sequence[int], rank: int) -> None:
    ascending = list(axes) == sorted(set(axes))
    require(
        ascending and all(type(axis) is int and 0 <= axis < rank for axis in axes),
        f"axes {list(axes)} must ascend and lie below {rank}",
    )
