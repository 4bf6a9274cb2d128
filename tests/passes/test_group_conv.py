import pytest

from ngbuild.ir import build
from ngbuild.passes import OPTIMISATIONS
from tests.backend.compiling import run_passes
from tests.graphs import Example, assert_same
from tests.passes.rewrites import assert_becomes, assert_stays

INPUTS = "%x: f32[2,5,5], %v: f32[3,2,3], %w: f32[3,2,3], %z: f32[2,5,5]"
CONV = "strides=[1], dilations=[1], input_dilations=[1]"


def sliced(source="%x", start=3, padding="[[1,1]]", axis=2, outputs="%y"):
    return f"""graph({INPUTS}) {{
        %a = slice(%x, starts=[0,0,1], strides=[1,1,1], shape=[2,5,2])
        %b = slice({source}, starts=[0,0,{start}], strides=[1,1,1], shape=[2,5,2])
        %p = conv(%a, %v, {CONV}, groups=1, padding=[[1,1]])
        %q = conv(%b, %w, {CONV}, groups=1, padding={padding})
        %y = concat(%p, %q, axis={axis}) return {outputs} }}"""


def test_adjacent_slices_become_groups():
    after = f"""graph({INPUTS}) {{
        %s = slice(%x, starts=[0,0,1], strides=[1,1,1], shape=[2,5,4]) %f = concat(%v, %w, axis=2)
        %y = conv(%s, %f, {CONV}, groups=2, padding=[[1,1]]) return %y }}"""
    assert_becomes("group-conv", sliced(), after)


@pytest.mark.parametrize(
    "change",
    [{"source": "%z"}, {"start": 2}, {"padding": "[[2,0]]"}, {"axis": 0}, {"outputs": "%y, %q"}],
)
def test_near_misses(change):
    assert_stays("group-conv", sliced(**change))


@pytest.mark.parametrize("channels", [1, 2])
def test_a_channels_first_export_comes_out_grouped(channels):
    example = Example()
    x, filters = example.input(1, 3 * channels, 5, 5), example.weight(3, 3, channels, 6)
    for _ in range(2):
        pairs = zip(
            build.split(x, [channels] * 3, 1), build.split(filters, [2] * 3, 3), strict=True
        )
        parts = [build.moveaxis(build.conv(build.moveaxis(a, 1, 3), b), 3, 1) for a, b in pairs]
        x = build.elementwise("max", build.concat(parts, 1), 0)
    before = example.module(x)
    after = run_passes(before, OPTIMISATIONS)
    assert [node["groups"] for node in after.graphs[0].nodes if node.op.name == "conv"] == [3, 3]
    assert_same(example.interpret(after), example.interpret(before))
