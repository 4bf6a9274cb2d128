import pytest

from ngbuild.ir import build
from ngbuild.ir.graph import apply
from tests.graphs import Example
from tests.passes.rewrites import assert_becomes, assert_stays, ops, rewritten


def test_transposes_cancel_across_elementwise_ops():
    before = """graph(%x: f32[2,3], %b: f32[3]) {
      %t = transpose(%x, perm=[1,0])
      %w = broadcast(%b, axes=[0], shape=[3,2])
      %s = add(%t, %w)
      %y = transpose(%s, perm=[1,0])
      return %y
    }"""
    after = """graph(%x: f32[2,3], %b: f32[3]) {
      %w = broadcast(%b, axes=[1], shape=[2,3])
      %y = add(%x, %w)
      return %y
    }"""
    assert_becomes("layout", before, after)


def test_a_transpose_that_would_only_multiply_stays():
    assert_stays(
        "layout",
        "graph(%x: f32[3,3]) { %t = transpose(%x, perm=[1,0]) %y = add(%x, %t) return %y }",
    )


BETWEEN = {
    "pool": lambda e, x: build.reduce_window(x, "max", (1, 1, 2, 2), (1, 1, 2, 2)),
    "pad": lambda e, x: build.pad(x, [(0, 0), (0, 0), (1, 2), (0, 1)], 1),
    "concat": lambda e, x: build.concat([x, -x], 1),
    "slice": lambda e, x: build.slice_axis(x, 1, 2, 6),
    "gate": lambda e, x: x * build.mean(x, (2, 3), keepdims=True),
    "resize": lambda e, x: build.gather(x, build.constant([0, 0, 1, 3]), 2),
    "upsample": lambda e, x: build.reshape(
        build.broadcast(x, (2, 8, 6, 2, 4), (0, 1, 2, 4)), (2, 8, 12, 4)
    ),
    "group norm": lambda e, x: build.reshape(
        apply("layer_norm", build.reshape(x, (2, 4, 48)), epsilon=0.1), x.shape
    ),
    "split channels": lambda e, x: build.reduce(build.reshape(x, (2, 4, 2, 6, 4)), "max", [2]),
}


@pytest.mark.parametrize("name", BETWEEN)
def test_no_transpose_is_left_between_convolutions(name):
    e = Example()
    x = BETWEEN[name](
        e, build.moveaxis(build.conv(e.input(2, 8, 6, 3), e.weight(3, 3, 3, 8)), -1, 1)
    )
    y = build.conv(build.moveaxis(x, 1, -1), e.weight(1, 1, x.shape[1], 5))
    assert "transpose" not in ops(rewritten("layout", e.module(y).graphs[0]))


def test_tokens_that_become_an_image_stay_channels_last():
    e = Example()
    image = build.reshape(build.moveaxis(e.input(1, 12, 8), 1, 2), (1, 8, 3, 4))
    resized = build.gather(image, build.constant([0, 0, 1, 2]), 2) + 1
    y = build.conv(build.moveaxis(resized, 1, -1), e.weight(1, 1, 8, 5))
    assert "transpose" not in ops(rewritten("layout", e.module(y).graphs[0]))
