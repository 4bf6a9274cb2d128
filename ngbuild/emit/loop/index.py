"""Symbolic index arithmetic.

An index is a constant plus multiples of atoms. A remainder is written `x - c * (x // c)`, so
splitting a position into coordinates and joining them again cancels by itself. The lane of a
vector is an atom too, which shows at a glance whether an access is contiguous.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ngbuild.emit.loop.ir import Register


@dataclass(frozen=True)
class Variable:
    """An i64 register whose values lie from `low` to `high`."""

    register: Register
    low: int
    high: int

    @property
    def lanes(self) -> int:
        return self.register.lanes


@dataclass(frozen=True)
class Lane:
    """The vector 0, 1, ..., lanes - 1."""

    lanes: int
    low = 0

    @property
    def high(self) -> int:
        return self.lanes - 1


@dataclass(frozen=True)
class Quotient:
    """The dividend is never negative."""

    dividend: Index
    divisor: int

    @property
    def lanes(self) -> int:
        return self.dividend.lanes

    @property
    def low(self) -> int:
        return self.dividend.low // self.divisor

    @property
    def high(self) -> int:
        return self.dividend.high // self.divisor


Atom = Variable | Lane | Quotient


class Index:
    __slots__ = ("_hash", "constant", "high", "lanes", "low", "terms")

    def __init__(self, constant: int = 0, terms: Iterable[tuple[Atom, int]] = ()) -> None:
        self.constant = constant
        self.terms = {atom: factor for atom, factor in terms if factor}
        extremes = [sorted((a.low * f, a.high * f)) for a, f in self.terms.items()]
        self.low: int = constant + sum(low for low, _ in extremes)
        self.high: int = constant + sum(high for _, high in extremes)
        self.lanes: int = max((atom.lanes for atom in self.terms), default=1)
        self._hash = hash((constant, frozenset(self.terms.items())))

    @staticmethod
    def of(like: IndexLike) -> Index:
        return like if isinstance(like, Index) else Index(like)

    @staticmethod
    def lane(lanes: int) -> Index:
        return Index(0, [(Lane(lanes), 1)] if lanes > 1 else [])

    @staticmethod
    def variable(register: Register, low: int, high: int) -> Index:
        return Index(0, [(Variable(register, low, high), 1)]) if low < high else Index(low)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Index):
            return NotImplemented
        return self.constant == other.constant and self.terms == other.terms

    def __hash__(self) -> int:
        return self._hash

    def __add__(self, other: IndexLike) -> Index:
        other = Index.of(other)
        terms = dict(self.terms)
        for atom, factor in other.terms.items():
            terms[atom] = terms.get(atom, 0) + factor
        return Index(self.constant + other.constant, terms.items())

    def __mul__(self, factor: int) -> Index:
        return Index(self.constant * factor, ((a, f * factor) for a, f in self.terms.items()))

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: IndexLike) -> Index:
        return self + other * -1

    def __rsub__(self, other: int) -> Index:
        return self * -1 + other

    def __mod__(self, divisor: int) -> Index:
        return self - (self // divisor) * divisor

    def __floordiv__(self, divisor: int) -> Index:
        whole, rest = self._split(divisor)
        shift = rest.low // divisor
        whole, rest = whole + shift, rest - shift * divisor
        if rest.high < divisor:
            return whole
        # With rest = g * coarse + fine, where 0 <= fine < g and g divides the divisor, the fine
        # part cannot matter. This is what keeps the lane out of most quotients.
        common = divisor
        for factor in sorted(map(abs, rest.terms.values()), reverse=True):
            common = math.gcd(common, factor)
            coarse, fine = rest._split(common)
            if common > 1 and fine.low >= 0 and fine.high < common:
                return whole + coarse // (divisor // common)
        return whole + Index(0, [(Quotient(rest, divisor), 1)])

    def _split(self, divisor: int) -> tuple[Index, Index]:
        """Return (a, b) such that this is a * divisor + b, with as much as divides in a."""
        terms = self.terms.items()
        return (
            Index(
                self.constant // divisor, ((a, f // divisor) for a, f in terms if not f % divisor)
            ),
            Index(self.constant % divisor, ((a, f) for a, f in terms if f % divisor)),
        )

    def split_lane(self) -> tuple[Index, int]:
        """Return (a, b) such that this is a + b * lane. Lanes may still hide in a's quotients."""
        stride = self.terms.get(Lane(self.lanes), 0)
        return self - Index.lane(self.lanes) * stride, stride

    def registers(self) -> Iterator[Register]:
        for atom in self.terms:
            if isinstance(atom, Variable):
                yield atom.register
            elif isinstance(atom, Quotient):
                yield from atom.dividend.registers()

    @property
    def is_contiguous(self) -> bool:
        """Whether the lanes are consecutive."""
        return (self - Index.lane(self.lanes)).lanes == 1


IndexLike = Index | int
Place = tuple[Index, ...]  # one index per axis of a tensor


def flatten(place: Sequence[IndexLike], shape: Sequence[int]) -> Index:
    """The row-major position of a place."""
    position = Index()
    for index, length in zip(place, shape, strict=True):
        position = position * length + index
    return position


def unflatten(position: Index, shape: Sequence[int]) -> Place:
    """The place of a row-major position, which must lie inside the shape."""
    place, outer = [], Index()
    for axis, length in enumerate(shape):
        so_far = position // math.prod(shape[axis + 1 :]) if length > 1 else outer
        place.append(so_far - outer * length)
        outer = so_far
    return tuple(place)
