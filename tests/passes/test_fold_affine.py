import pytest

from tests.passes.rewrites import assert_becomes, assert_stays

SCALED = """graph(%x: f32[4,4], %given: f32[4]) {{
  %w = weight(slot=0, type=f32[4,4])
  %s = weight(slot=1, type=f32[4])
  %p = matmul(%x, %w)
  %wide = broadcast({scale}, axes=[{axis}], shape=[4,4])
  %y = mul(%p, %wide)
  return {outputs}
}}"""


def test_a_shift_and_a_scale_move_into_the_weights():
    before = """graph(%x: f32[1,5,2]) {
      %w = weight(slot=0, type=f32[3,2,4])
      %mean = weight(slot=1, type=f32[4])
      %gamma = weight(slot=2, type=f32[4])
      %p = conv(%x, %w, strides=[1], padding=[[0,0]], dilations=[1], input_dilations=[1], groups=1)
      %m = broadcast(%mean, axes=[2], shape=[1,3,4])
      %g = broadcast(%gamma, axes=[2], shape=[1,3,4])
      %centred = sub(%p, %m)
      %y = mul(%g, %centred)
      return %y
    }"""
    after = """graph(%x: f32[1,5,2]) {
      %w = weight(slot=0, type=f32[3,2,4])
      %mean = weight(slot=1, type=f32[4])
      %gamma = weight(slot=2, type=f32[4])
      %g = broadcast(%gamma, axes=[2], shape=[3,2,4])
      %scaled = mul(%w, %g)
      %p = conv(%x, %scaled, strides=[1], padding=[[0,0]],
                dilations=[1], input_dilations=[1], groups=1)
      %negated = neg(%mean)
      %bias = mul(%negated, %gamma)
      %b = broadcast(%bias, axes=[2], shape=[1,3,4])
      %y = add(%p, %b)
      return %y
    }"""
    assert_becomes("fold-affine", before, after)


@pytest.mark.parametrize(
    "change",
    [{"axis": 0}, {"scale": "%given"}, {"outputs": "%y, %p"}],
    ids=["per row", "not a weight", "the product is read elsewhere"],
)
def test_near_misses(change):
    assert_stays(
        "fold-affine", SCALED.format(**{"scale": "%s", "axis": 1, "outputs": "%y"} | change)
    )
