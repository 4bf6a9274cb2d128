import pytest

from tests.passes.rewrites import assert_becomes, assert_stays

INPUTS = "%x: f32[1,7,2], %wide: f32[3,2,2], %a: f32[1,2,2], %b: f32[1,2,2]"


def conv(x, filters, stride=1, padding=0):
    geometry = f"strides=[{stride}], padding=[[{padding},{padding}]]"
    return f"conv(%{x}, %{filters}, {geometry}, dilations=[1], input_dilations=[1], groups=1)"


def block(second=conv("r", "b", 2), outputs="%y, %z"):  # noqa: B008
    """The end of a residual block, and the two branches that begin the next stage."""
    return f"""graph({INPUTS}) {{
        %p = {conv("x", "wide", padding=1)} %t = tanh(%p) %q = {conv("t", "a")} %r = add(%q, %x)
        %y = {conv("r", "a", 2)} %z = {second} return {outputs} }}"""


def test_the_stride_moves_to_the_last_wide_convolution():
    after = f"""graph({INPUTS}) {{
        %p = {conv("x", "wide", 2, padding=1)} %t = tanh(%p) %q = {conv("t", "a")}
        %s = slice(%x, starts=[0,0,0], strides=[1,2,1], shape=[1,4,2]) %r = add(%q, %s)
        %y = {conv("r", "a")} %z = {conv("r", "b")} return %y, %z }}"""
    assert_becomes("early-strides", block(), after)


@pytest.mark.parametrize(
    "change",
    [
        {"second": conv("r", "wide", 2)},
        {"second": conv("r", "b", 3)},
        {"second": conv("r", "b", 2, padding=1)},
        {"outputs": "%y, %r"},
    ],
)
def test_it_stays_if_other_pixels_are_read(change):
    assert_stays("early-strides", block(**change))


def test_it_stays_if_no_convolution_gains():
    assert_stays(
        "early-strides", f"graph({INPUTS}) {{ %t = tanh(%x) %y = {conv('t', 'a', 2)} return %y }}"
    )
