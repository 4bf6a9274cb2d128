import pytest

from tests.passes.rewrites import assert_becomes, assert_stays


def graph(body):
    return f"graph(%x: f32[2,3,4,5], %w: f32[5,2], %v: f32[2,3,5,2]) {{ {body} return %y }}"


REWRITES = {
    '%y = reduce(%x, axes=[2,3], combine="add")': """%a = reshape(%x, shape=[6,20])
        %b = reduce(%a, axes=[1], combine="add") %y = reshape(%b, shape=[2,3])""",
    "%y = broadcast(%w, axes=[2,3], shape=[3,4,5,2])": """%a = reshape(%w, shape=[10])
        %b = broadcast(%a, axes=[1], shape=[12,10]) %y = reshape(%b, shape=[3,4,5,2])""",
    "%y = transpose(%x, perm=[0,2,3,1])": """%a = reshape(%x, shape=[2,3,20])
        %b = transpose(%a, perm=[0,2,1]) %y = reshape(%b, shape=[2,4,5,3])""",
    "%y = matmul(%x, %w)": """%a = reshape(%x, shape=[24,5])
        %b = matmul(%a, %w) %y = reshape(%b, shape=[2,3,4,2])""",
    "%y = matmul(%x, %v)": """%a = reshape(%x, shape=[6,4,5]) %b = reshape(%v, shape=[6,5,2])
        %c = matmul(%a, %b) %y = reshape(%c, shape=[2,3,4,2])""",
}


@pytest.mark.parametrize("before", REWRITES)
def test_adjacent_axes_merge(before):
    assert_becomes("collapse", graph(before), graph(REWRITES[before]))


@pytest.mark.parametrize(
    "body",
    [
        '%y = reduce(%x, axes=[0,2], combine="add")',
        "%y = broadcast(%w, axes=[0,2], shape=[5,3,2])",
        "%y = transpose(%x, perm=[0,2,1,3])",
        "%t = transpose(%w, perm=[1,0]) %y = matmul(%w, %t)",
    ],
)
def test_alternating_axes_stay(body):
    assert_stays("collapse", graph(body))
