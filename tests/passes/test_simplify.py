import pytest

from tests.passes.rewrites import assert_becomes, assert_stays


def over(parameters, body):
    return f"graph({parameters}) {{ {body} }}"


def filled(name, literal, shape="[2,3]"):
    return f"%c = constant(value={literal}) %{name} = broadcast(%c, axes=[], shape={shape})"


X, N = "%x: f32[2,3]", "%x: i32[2,3]"
ROWS = "%b = broadcast(%x, axes=[1,2], shape=[4,2,3])"
LEFT = "%l = slice(%x, starts=[0,0], strides=[1,1], shape=[2,1])"
RIGHT = "%r = slice(%x, starts=[0,1], strides=[1,1], shape=[2,2])"
CONV = "strides=[1], dilations=[1], input_dilations=[1], groups=1"
IMAGE = "%x: f32[1,5,2], %w: f32[3,2,4]"

REWRITES = {
    "times one": (X, f"{filled('k', 'f32[]{1}')} %y = mul(%k, %x) return %y", "return %x"),
    "minus zero": (X, f"{filled('k', 'f32[]{0}')} %y = sub(%x, %k) return %y", "return %x"),
    "integer plus zero": (N, f"{filled('k', 'i32[]{0}')} %y = add(%k, %x) return %y", "return %x"),
    "square": (
        X,
        f"{filled('k', 'f32[]{2}')} %y = pow(%x, %k) return %y",
        "%y = mul(%x, %x) return %y",
    ),
    "division by a power of two": (
        X,
        f"{filled('k', 'f32[]{8}')} %y = div(%x, %k) return %y",
        f"{filled('k', 'f32[]{0.125}')} %y = mul(%x, %k) return %y",
    ),
    "lossless convert": (
        X,
        "%w = convert(%x, dtype=f64) %y = convert(%w, dtype=f32) return %y",
        "return %x",
    ),
    "reshapes": (
        X,
        "%f = reshape(%x, shape=[6]) %y = reshape(%f, shape=[2,3]) return %y",
        "return %x",
    ),
    "transposes": (
        X,
        "%t = transpose(%x, perm=[1,0]) %y = transpose(%t, perm=[1,0]) return %y",
        "return %x",
    ),
    "transpose of a unit axis": (
        "%x: f32[1,3]",
        "%y = transpose(%x, perm=[1,0]) return %y",
        "%y = reshape(%x, shape=[3,1]) return %y",
    ),
    "arithmetic before a broadcast": (
        X,
        f"{ROWS} %y = exp(%b) return %y",
        "%e = exp(%x) %y = broadcast(%e, axes=[1,2], shape=[4,2,3]) return %y",
    ),
    "sum of a broadcast": (
        X,
        f'{ROWS} %y = reduce(%b, axes=[0], combine="add") return %y',
        f"{filled('k', 'f32[]{4}')} %y = mul(%x, %k) return %y",
    ),
    "concat of slices": (X, f"{LEFT} {RIGHT} %y = concat(%l, %r, axis=1) return %y", "return %x"),
    "slice of a concat": (
        f"{X}, %z: f32[2,3]",
        "%c = concat(%z, %x, axis=0)"
        "%y = slice(%c, starts=[2,0], strides=[1,1], shape=[2,3]) return %y",
        "return %x",
    ),
    "empty part": (f"{X}, %z: f32[0,3]", "%y = concat(%z, %x, axis=0) return %y", "return %x"),
    "empty maximum": (
        "%x: f32[2,3,0]",
        '%y = reduce(%x, axes=[2], combine="max") return %y',
        f"{filled('y', 'f32[]{-inf}')} return %y",
    ),
    "zero padding into a convolution": (
        IMAGE,
        "%z = constant(value=f32[]{0})"
        "%p = pad(%x, %z, padding=[[0,0],[1,2],[0,0]], interior=[0,0,0])"
        f"%y = conv(%p, %w, padding=[[1,0]], {CONV}) return %y",
        f"%y = conv(%x, %w, padding=[[2,2]], {CONV}) return %y",
    ),
}

NEAR_MISSES = {
    "times zero keeps NaN": (X, f"{filled('k', 'f32[]{0}')} %y = mul(%x, %k) return %y"),
    "plus zero changes -0.0": (X, f"{filled('k', 'f32[]{0}')} %y = add(%x, %k) return %y"),
    "a third is not exact": (X, f"{filled('k', 'f32[]{3}')} %y = div(%x, %k) return %y"),
    "x - x keeps NaN": (X, "%y = sub(%x, %x) return %y"),
    "lossy convert": (X, "%w = convert(%x, dtype=f16) %y = convert(%w, dtype=f32) return %y"),
    "swapped slices": (X, f"{LEFT} {RIGHT} %y = concat(%r, %l, axis=1) return %y"),
    "reshape across a broadcast": (X, f"{ROWS} %y = reshape(%b, shape=[8,3]) return %y"),
    "other padding": (
        IMAGE,
        "%z = constant(value=f32[]{1})"
        "%p = pad(%x, %z, padding=[[0,0],[1,2],[0,0]], interior=[0,0,0])"
        f"%y = conv(%p, %w, padding=[[0,0]], {CONV}) return %y",
    ),
}


@pytest.mark.parametrize("name", REWRITES)
def test_rewrites(name):
    parameters, before, after = REWRITES[name]
    assert_becomes("simplify", over(parameters, before), over(parameters, after))


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_misses(name):
    assert_stays("simplify", over(*NEAR_MISSES[name]))
