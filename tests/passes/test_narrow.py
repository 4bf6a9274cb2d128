from tests.passes.rewrites import assert_becomes, assert_stays

SLICED = """graph(%x: f32[8,4]) {{
  %e = softmax(%x, axis={axis})
  %y = slice(%e, starts=[2,0], strides=[2,1], shape=[2,4])
  return {outputs}
}}"""


def test_a_slice_moves_before_an_op_on_rows():
    after = """graph(%x: f32[8,4]) {
      %rows = slice(%x, starts=[2,0], strides=[1,1], shape=[3,4])
      %e = softmax(%rows, axis=1)
      %y = slice(%e, starts=[0,0], strides=[2,1], shape=[2,4])
      return %y
    }"""
    assert_becomes("narrow", SLICED.format(axis=1, outputs="%y"), after)


def test_it_does_not_cut_the_axis_that_the_op_mixes():
    assert_stays("narrow", SLICED.format(axis=0, outputs="%y"))


def test_it_does_not_cut_what_is_also_read_whole():
    assert_stays("narrow", SLICED.format(axis=1, outputs="%y, %e"))
