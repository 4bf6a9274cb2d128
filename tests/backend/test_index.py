"""Symbolic indices: whatever they simplify to must keep their value."""

import itertools
import random

from ngbuild.emit.loop import Builder, Index
from ngbuild.emit.loop.index import Quotient, flatten, unflatten


def evaluate(index, values):
    def atom(a):
        if not isinstance(a, Quotient):
            return values[a]
        assert evaluate(a.dividend, values) >= 0
        return evaluate(a.dividend, values) // a.divisor

    return index.constant + sum(factor * atom(a) for a, factor in index.terms.items())


def test_division_and_remainder_agree_with_python():
    rng, builder = random.Random(0), Builder()
    variables = [builder.anywhere(5), builder.anywhere(7), Index.lane(4)]
    atoms = [next(iter(variable.terms)) for variable in variables]
    for _ in range(150):
        a, b, c, d = (rng.choice([-8, -3, 0, 1, 2, 4, 6, 16, 24]) for _ in range(4))
        p, q = rng.randint(1, 24), rng.randint(1, 12)

        def formula(i, j, k):
            first = a * i + b * j + k + c  # noqa: B023
            return (first // p * d + first % q) // q  # noqa: B023

        index = formula(*variables)
        for values in itertools.product(range(5), range(7), range(4)):
            assert evaluate(index, dict(zip(atoms, values, strict=True))) == formula(*values)
            assert index.low <= formula(*values) <= index.high


def test_a_reshape_and_back_cancels():
    position = Builder().anywhere(105)
    assert flatten(unflatten(position, (3, 1, 5, 7)), (3, 1, 5, 7)) == position


def test_vectors_stay_contiguous_where_a_split_cannot_cut_them():
    position = Builder().anywhere(12) * 8 + Index.lane(8)
    assert flatten(unflatten(position, (3, 32)), (3, 100)).is_contiguous
    assert not flatten(unflatten(position, (8, 12)), (8, 100)).is_contiguous
