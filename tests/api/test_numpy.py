"""The API's habits are numpy's: the same expression gives the same type, shape and values."""

import functools
import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from numpy.lib.stride_tricks import sliding_window_view

import ngbuild.api as ng
from ngbuild.errors import GraphError, IndexOutOfRangeError
from tests.api.running import evaluate

X = np.random.default_rng(0).standard_normal((2, 3, 4), np.float32)
N = np.array([[7, -7, 3, -2], [1, 5, -9, 4], [2, 2, 8, -1]], np.int32)
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)


def assert_equal(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    np.testing.assert_allclose(actual, expected, rtol=2e-6, atol=1e-6)


# Each takes the library, floats of [2, 3, 4] and integers of [3, 4].
EXPRESSIONS = [
    lambda lib, x, n: 2 - x * x[0] / 3 + x[..., :1],
    lambda lib, x, n: -(abs(x) ** 1.5) + 2**x + x**2,
    lambda lib, x, n: x * (x > 0) + X,
    lambda lib, x, n: X[0] - x,
    lambda lib, x, n: n**3 + n / 2,
    lambda lib, x, n: (n & 6) | (1 ^ ~n),
    lambda lib, x, n: ~(x <= 0) & (n != 2) | (0.5 >= x) ^ (n == n[0]),  # noqa: SIM300
    lambda lib, x, n: x @ x[0].T @ x[0, :, 0],
    lambda lib, x, n: X[0].T @ x,
    lambda lib, x, n: x.reshape(4, -1).transpose((1, 0)).reshape([2, 12]).astype("int8"),
    lambda lib, x, n: x[:, n[2] % 3, ::-2],
    lambda lib, x, n: x[1, :, [3, -1]],
    lambda lib, x, n: x[:, 1, None, np.array([[0], [2]])],
    lambda lib, x, n: x[:, 1, [0, 2, 1]],
    lambda lib, x, n: lib.exp(n) + lib.sqrt(abs(n)) + lib.log(n * n),
    lambda lib, x, n: lib.sin(x) + lib.cos(x) * lib.sinh(x) - lib.cosh(x) * lib.tanh(x),
    lambda lib, x, n: lib.arcsin(x / 9) + lib.arccos(x / 9) * lib.arctan(x) + lib.tan(x / 9),
    lambda lib, x, n: lib.floor(x) + lib.ceil(x) * lib.sign(x),
    lambda lib, x, n: lib.maximum(x, 0.5) + lib.minimum(x[0], x) + lib.fmod(x, 0.3),
    lambda lib, x, n: lib.where(n, x, -1) + lib.where(x > 0, 0, x[0]),
    lambda lib, x, n: lib.where(x > 0, 1, 2.5),
    lambda lib, x, n: lib.sum(x) + lib.prod(x, axis=(0, -1), keepdims=True),
    lambda lib, x, n: lib.sum(n, axis=0) + lib.sum(x > 0),
    lambda lib, x, n: lib.max(x, axis=1) - lib.min(x) + lib.sum(x, axis=())[:, 0],
    lambda lib, x, n: lib.mean(n, axis=1) + lib.var(x, axis=(0, 2)),
    lambda lib, x, n: lib.argmax(x) + lib.argmin(x, axis=-1),
    lambda lib, x, n: x.sum(0) * x.mean(axis=1, keepdims=True) + x.var() - x.prod(0),
    lambda lib, x, n: n.max(0) * n.min() + n.argmax(axis=0) - n.argmin(),
    lambda lib, x, n: lib.tensordot(x, x[0]),
    lambda lib, x, n: lib.tensordot(x, x[0], 0),
    lambda lib, x, n: lib.tensordot(x, x, ([2, 0], [2, 0])),
    lambda lib, x, n: lib.concatenate([x, X, x[:, :1]], axis=-2),
    lambda lib, x, n: lib.stack(list(x), axis=-1),
    lambda lib, x, n: lib.broadcast_to(x[:, :1], (5, 2, 3, 4)),
    lambda lib, x, n: lib.flip(x) + lib.flip(x, 1),
    lambda lib, x, n: lib.pad(x, [(0, 1), (2, 0), (1, 1)], constant_values=7),
    lambda lib, x, n: lib.pad(n, (1, 2)),
]


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_expression(expression):
    assert_equal(evaluate(functools.partial(expression, ng), X, N), expression(np, X, N))


@pytest.mark.parametrize("op", ["add", "mul", "truediv", "floordiv", "mod", "lt", "eq"])
def test_promotion(op):
    function = getattr(operator, op)
    operands = [N, N.astype("uint8"), N.astype("int64")[::-1], X[0], X[1].astype("float64")]
    for a in operands:
        for b in operands:
            assert_equal(evaluate(function, a, b), function(a, b))
        for number in 3, -2.5:
            assert_equal(evaluate(lambda x, n=number: function(x, n), a), function(a, number))
            assert_equal(evaluate(lambda x, n=number: function(n, x), a), function(number, a))


def test_floats_that_are_not_tensors_never_widen_one():
    assert evaluate(lambda x: x / np.sqrt(2) + np.ones(4) + [0.5], X).dtype == np.float32


@seeded
@given(st.data(), hnp.array_shapes(min_dims=0, min_side=0, max_dims=4))
def test_subscripts(data, shape):
    x = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    index = data.draw(hnp.basic_indices(shape, allow_newaxis=True))
    assert_equal(evaluate(lambda x: x[index], x), np.asarray(x[index]))
    expected = x.copy()
    expected[index] = -x[index]
    assert_equal(evaluate(lambda x: ng.replace_slice(x, index, -x[index]), x), expected)


def test_what_numpy_lacks():
    quotients = evaluate(lambda n: [ng.trunc_divide(n, 2), ng.trunc_divide(n, 2.0)], N[0])
    assert [q.tolist() for q in quotients] == [[3, -3, 1, -1]] * 2
    assert evaluate(lambda n: ng.pad(n, (1, -1), interior=1), N[0]).tolist() == [
        0,
        7,
        0,
        -7,
        0,
        3,
        0,
    ]
    assert evaluate(lambda n: ng.one_hot(n, 3, axis=0), [2, 0]).tolist() == [[0, 1], [0, 0], [1, 0]]
    turned = evaluate(lambda n: ng.reverse_sequence(n, [3, 0, 4]), N)
    assert turned.tolist() == [[3, -7, 7, -2], [1, 5, -9, 4], [-1, 8, 2, 2]]
    assert evaluate(ng.erf, 0.5) == pytest.approx(0.5204998778)
    shares = np.exp(X) / np.exp(X).sum((0, 2), keepdims=True)
    assert_equal(evaluate(lambda x: ng.softmax(x, (0, 2)), X), shares)
    assert evaluate(ng.log_softmax, [0.0, -2000.0]).tolist() == [0, -2000]


def test_one_hot_does_not_count_from_the_end():
    with pytest.raises(IndexOutOfRangeError):
        evaluate(lambda n: ng.one_hot(n, 3), [-1])


FOLDS = {
    "in any order": lambda a, b: b + a,
    "in order": lambda a, b: a * 0.5 - b,
    "one operand twice": lambda a, b: b + b,
    "not element-wise": lambda a, b: (a[None] * [0.25, 0.5])[1] - b,
    "a constant": lambda a, b: np.float32(3),
}


@pytest.mark.parametrize("fold", FOLDS.values(), ids=FOLDS)
def test_reduce_folds_in_row_major_order(fold):
    def folded(elements):
        return functools.reduce(fold, elements.flat, np.float32(2))

    reduced = evaluate(lambda x: ng.reduce(fold, x, (0, 2), initial=2), X)
    assert_equal(reduced, np.float32([folded(X[:, row]) for row in range(3)]))
    pooled = evaluate(lambda x: ng.reduce_window(fold, x, (2, 2), stride=(1, 2), initial=2), X[0])
    windows = sliding_window_view(X[0], (2, 2))[:, ::2]
    assert_equal(pooled, np.float32([list(map(folded, row)) for row in windows]))


def test_reduce_may_use_a_tensor_from_outside():
    result = evaluate(lambda n, k: ng.reduce(lambda a, b: a * k + b, n, initial=0), [1, 2, 3], 10)
    assert result == 123


@pytest.mark.parametrize("select", [operator.ge, lambda a, b: ng.argmax(ng.stack([a, b])) == 0])
def test_select_and_scatter(select):
    def scatter(x):
        return ng.select_and_scatter(select, lambda a, b: a * 10 + b, x, [1, 2, 3], 2, initial=0)

    assert evaluate(scatter, [1, 5, 2, 2]).tolist() == [0, 12, 0, 3]


def test_scan():
    def running_sum(n):
        return ng.scan(lambda total, row: [total + row] * 2, [n[0] * 0], [n], reverse=True)

    total, sums = evaluate(running_sum, N)
    assert_equal(total, N.sum(0, np.int32))
    assert_equal(sums, N[::-1].cumsum(0, np.int32)[::-1])


def test_layers_in_one_dimension():
    def layers(x):
        return [
            ng.conv(x, [[[1.0, 10.0]]], padding=[(1, 0)], stride=2),
            ng.conv_transpose(x, [[[1.0, 10.0]]], stride=2),
            ng.max_pool(-x, 2, padding=1),
            ng.avg_pool(x, 2, padding=1),
            ng.avg_pool(x, 2, padding=1, count_padding=False),
            ng.batch_norm(x, [2.0], [1.0], [3.0], [3.0], epsilon=1),
            ng.stack(ng.batch_statistics(x)),
            ng.lrn(x, 1, alpha=1, beta=0.5, bias=0),
        ]

    assert [y.ravel().tolist() for y in evaluate(layers, [[[1.0, 2.0, 3.0, 4.0]]])] == [
        [10, 32],
        [1, 10, 2, 20, 3, 30, 4, 40],
        [-1, -2, -4],
        [0.5, 2.5, 2],
        [1, 2.5, 4],
        [-1, 0, 1, 2],
        [2.5, 1.25],
        [1, 1, 1, 1],
    ]


MISTAKES = {
    r"\[2, 3, 4\] and \[2, 3\] do not broadcast": lambda x: x + x[..., 0],
    "inner axes differ": lambda x: x @ x,
    "axis 3 does not exist": lambda x: ng.sum(x, axis=3),
    "one axis twice": lambda x: ng.sum(x, axis=(0, -3)),
    "cannot take the shape": lambda x: x.reshape(5, -1),
    "expected an integer": lambda x: x.reshape(2.0, 12),
    "index 2 is out of range": lambda x: x[2],
    "too many indices": lambda x: x[0, 0, 0, 0],
    "indices must be integers": lambda x: x[x > 0],
    "only one tensor": lambda x: x[[0], [1]],
    "choose with `where`": lambda x: 1 if x > 0 else 2,
    "numpy cannot read it": np.asarray,
    "not supported": lambda x: x + 1j,
    "out of bounds for int8": lambda x: x.astype("int8") + 300,
    "different graphs": lambda x: x + ng.Graph().input("x", ()),
    "no operand is a Tensor": lambda x: ng.exp(X),
    "do not match the channels": lambda x: ng.conv(x, np.ones((1, 2, 2))),
    "do not fit": lambda x: ng.conv(x, np.ones((1, 3, 5))),
    "needs one entry": lambda x: ng.max_pool(x, (2, 2)),
    r"must map two f32\[\]": lambda x: ng.reduce(operator.gt, x, initial=0),
    "next states": lambda x: ng.scan(lambda state, row: row, [x], [x]),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_reported_where_it_is_made(message):
    with pytest.raises(GraphError, match=message):
        MISTAKES[message](ng.Graph().input("x", X.shape))
