import math

import pytest

from ngbuild.ir import build
from ngbuild.ir.graph import apply
from tests.graphs import Example
from tests.passes.rewrites import assert_becomes, ops, rewritten

COMPOSITES = {"attention", "gelu", "layer_norm", "rms_norm", "softmax"}


def recovered(write):
    example = Example()
    (graph,) = example.module(write(example)).graphs
    for name in ("simplify", "cse", "recover"):
        graph = rewritten(name, graph)
    return [name for name in ops(graph) if name in COMPOSITES]


def test_gelu_as_text():
    before = """graph(%x: f32[]) {
      %root = constant(value=f32[]{1.4142135})
      %one = constant(value=f32[]{1})
      %half = constant(value=f32[]{0.5})
      %a = div(%x, %root)
      %b = erf(%a)
      %c = add(%b, %one)
      %d = mul(%x, %c)
      %y = mul(%d, %half)
      return %y
    }"""
    assert_becomes(
        "recover", before, "graph(%x: f32[]) { %y = gelu(%x, approximate=false) return %y }"
    )


def gelu(x, scale=math.sqrt(0.5), other=None):  # noqa: B008
    return (x * 0.5) * (1 + apply("erf", (other or x) * scale))


def tanh_gelu(x, cubic=0.044715):
    inner = math.sqrt(2 / math.pi) * (x + cubic * build.elementwise("pow", x, 3))
    return 0.5 * x * (apply("tanh", inner) + 1)


def norm(x, axis=-1, centre=True, count=None):
    x = x - build.mean(x, [axis], keepdims=True) if centre else x
    squares = build.reduce(build.elementwise("pow", x, 2), "add", [axis], keepdims=True)
    return x / apply("sqrt", squares / (count or x.shape[axis]) + 1e-5)


def softmax(x, keepdims=True):
    e = apply("exp", x - build.reduce(x, "max", [-1], keepdims=True))
    return e / build.reduce(e, "add", [-1], keepdims)


def attention(e, score=lambda s: s / 3, axis=-1, also=lambda scores, shares: []):
    scores = build.matmul(e.input(2, 6, 4), e.input(2, 4, 6))
    shares = build.softmax(score(scores), axis)
    return [build.matmul(shares, e.input(2, 6, 5)), *also(scores, shares)]


def masked_per_head(e):
    def score(scores):
        return build.reshape(build.reshape(scores, (1, 2, 6, 6)) + e.input(1, 1, 6, 6), (2, 6, 6))

    return attention(e, score)


SPELLINGS = {
    "gelu": (lambda e: gelu(e.input(9)), ["gelu"]),
    "tanh gelu": (lambda e: tanh_gelu(e.input(9)), ["gelu"]),
    "layer norm": (lambda e: norm(e.input(1, 4, 6)), ["layer_norm"]),
    "layer norm of one row": (lambda e: norm(e.input(1, 1, 8)), ["layer_norm"]),
    "rms norm": (lambda e: norm(e.input(4, 6), centre=False), ["rms_norm"]),
    "softmax": (lambda e: softmax(e.input(4, 6)), ["softmax"]),
    "attention": (attention, ["attention"]),
    "capped attention": (lambda e: attention(e, lambda s: apply("tanh", s / 5) * 5), ["attention"]),
    "attention with reshapes": (masked_per_head, ["attention"]),
    # Near misses.
    "gelu with another scale": (lambda e: gelu(e.input(9), scale=0.7), []),
    "gelu of two tensors": (lambda e: gelu(e.input(9), other=e.input(9)), []),
    "tanh gelu with another cubic": (lambda e: tanh_gelu(e.input(9), cubic=0.0447), []),
    "norm of columns": (lambda e: norm(e.input(6, 6), axis=0), []),
    "unbiased variance": (lambda e: norm(e.input(4, 6), count=5), []),
    "softmax with sums along the other axis": (lambda e: softmax(e.input(6, 6), False), []),
    "attention over queries": (lambda e: attention(e, axis=1), ["softmax"]),
    "attention that shows its shares": (lambda e: attention(e, also=lambda _, p: [p]), ["softmax"]),
    "attention that shows its scores": (lambda e: attention(e, also=lambda s, _: [s]), ["softmax"]),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_spellings(name):
    write, expected = SPELLINGS[name]
    assert recovered(write) == expected
