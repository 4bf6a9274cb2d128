"""Whole models against onnxruntime, and the layers that OpenVINO makes of them."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import ngbuild
from ngbuild.runtime.arrays import relative_error
from ngbuild.runtime.openvino.engine import shared_core
from tests.onnx.models import floats, imported, parse, reference
from tests.onnx.test_real_models import ZOO, needs_zoo
from tests.openvino.harness import compiled, needs_openvino

pytestmark = needs_openvino


def weights(**shapes):
    return {name: floats(*s, seed=i) / 4 for i, (name, s) in enumerate(shapes.items())}


RESIDUAL = parse(
    """net (float[1,3,32,32] x) => (float[1,16,8,8] y) {
    a = Conv <strides = [2, 2], pads = [1, 1, 1, 1]> (x, w1, b1)
    b = Relu(a)
    c = MaxPool <kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]> (b)
    d = Conv <group = 16, pads = [1, 1, 1, 1]> (c, w2, b2)
    e = Clip(d, low, high)
    f = Conv(e, w3, b3)
    g = Add(f, c)
    y = Relu(g) }""",
    **weights(w1=(16, 3, 3, 3), w2=(16, 1, 3, 3), w3=(16, 16, 1, 1), b1=[16], b2=[16], b3=[16]),
    low=np.float32(0),
    high=np.float32(6),
)
RECURRENT = parse(
    """net (float[7,2,8] x) => (float[7,1,2,16] y) { y = LSTM <hidden_size = 16> (x, w, r, b) }""",
    **weights(w=(1, 64, 8), r=(1, 64, 16), b=(1, 128)),
)
ENCODER = parse(
    "net (float[1,32,64] x, float[1,1,1,32] mask) => (float[1,32,64] y) {"
    + "".join(
        f"""{n}0 = MatMul(x, w{n}) {n}1 = Add({n}0, b{n}) {n}2 = Reshape({n}1, heads)
        {n} = Transpose <perm = {perm}> ({n}2) """
        for n, perm in {"q": [0, 2, 1, 3], "k": [0, 2, 3, 1], "v": [0, 2, 1, 3]}.items()
    )
    + """s = MatMul(q, k) t = Div(s, root) u = Add(t, mask) p = Softmax(u) a = MatMul(p, v)
    b = Transpose <perm = [0, 2, 1, 3]> (a) c = Reshape(b, rows)
    d = MatMul(c, wo) e = Gelu(d) y = LayerNormalization(e, scale) }""",
    **weights(**{f"w{n}": (64, 64) for n in "qkvo"}, bq=[64], bk=[64], bv=[64], scale=[64]),
    heads=np.array([1, 32, 2, 32]),
    rows=np.array([1, 32, 64]),
    root=np.float32(32**0.5),
)
DECODER = parse(
    """net (float[2,4,9,8] x) => (float[2,3,54,48] y) {
    a = Conv <pads = [1, 1, 1, 1]> (x, w1)
    b = GroupNormalization <num_groups = 4> (a, scale, bias)
    c = Swish(b)
    d = ConvTranspose <strides = [2, 2], pads = [1, 1, 1, 1], output_padding = [1, 1]> (c, w2, bias)
    e = Resize <mode = "nearest"> (a, , twice)
    f = Concat <axis = 1> (d, e)
    g = Conv <pads = [1, 1, 1, 1]> (f, w3)
    h = InstanceNormalization(g, scale, bias)
    i = Resize <mode = "linear"> (h, , half)
    j = ConvTranspose <strides = [2, 2], group = 2> (i, w4)
    k = AveragePool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (j)
    y = Conv(k, w5) }""",
    opset=24,
    **weights(w1=(16, 4, 3, 3), w2=(16, 16, 3, 3), w3=(16, 32, 3, 3), w4=(16, 4, 2, 2)),
    **weights(w5=(3, 8, 1, 1), scale=[16], bias=[16]),
    twice=np.float32([1, 1, 2, 2]),
    half=np.float32([1, 1, 1.5, 1.5]),
)
MODELS = {"residual": RESIDUAL, "recurrent": RECURRENT, "encoder": ENCODER, "decoder": DECODER}


def built(source):
    model = imported(source)
    return compiled(model.module, model.weights), model.names.inputs


def working_layers(network):
    """Those that take time. Weights are transposed just once, and reshapes are free."""
    kinds = Counter()
    for layer in network.get_runtime_model().get_ordered_ops():
        sources = [port.get_source_output().get_node() for port in layer.inputs()]
        if any(_kind(source) != "Const" for source in sources):
            kinds[_kind(layer)] += 1
    return Counter({kind: n for kind, n in kinds.items() if kind not in ("Reshape", "Output")})


def _kind(layer):
    return layer.get_rt_info()["layerType"].astype(str)


@pytest.mark.parametrize("name", MODELS)
def test_a_model_agrees_with_onnxruntime(name):
    model, names = built(MODELS[name])
    inputs = [floats(*spec.shape) for spec in model.inputs]
    (expected,) = reference(MODELS[name], dict(zip(names, inputs, strict=True)))
    assert relative_error(model(*inputs)[0], expected) < 2e-5


@pytest.mark.parametrize("name", ["residual", "recurrent", "encoder"])
def test_openvino_fuses_as_much_as_from_the_onnx_file(name):
    ours = built(MODELS[name])[0]._networks[0][0].engine.compiled
    options = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32"}
    core = shared_core()
    theirs = core.compile_model(core.read_model(MODELS[name].SerializeToString()), "CPU", options)
    assert working_layers(ours) <= working_layers(theirs)


def test_no_transpose_is_left_between_convolutions():
    layers = working_layers(built(DECODER)[0]._networks[0][0].engine.compiled)
    assert (layers["Convolution"], layers["Deconvolution"], layers["Transpose"]) == (3, 2, 0)


@pytest.mark.parametrize("perm", [[0, 1, 2, 3], [0, 2, 1, 3]])
@pytest.mark.parametrize("length", [4, 12])
def test_attention_with_as_many_heads_as_queries(length, perm):
    shape = [2, length, length, 8]
    source = parse(
        f"""net (float{shape} x, float{shape} keys, float{shape} v) => (float{shape} y) {{
        a = MatMul(x, w)
        q = Transpose <perm = [0, 2, 1, 3]> (a)
        k = Transpose <perm = [0, 1, 3, 2]> (keys)
        s = MatMul(q, k) p = Softmax(s) b = MatMul(p, v) c = Tanh(b)
        y = Transpose <perm = {perm}> (c) }}""",
        **weights(w=(8, 8)),
    )
    model, names = built(source)
    inputs = {name: floats(*shape, seed=seed) for seed, name in enumerate(names)}
    assert relative_error(model(*inputs.values())[0], reference(source, inputs)[0]) < 2e-5


@pytest.mark.slow
@needs_zoo
@pytest.mark.parametrize("name", ["detr", "segformer", "whisper", "wav2vec2", "t5", "smollm2"])
def test_real_models(name):
    path, dims = Path(ZOO, name, "model.onnx"), Path(ZOO, name, "dims.json")
    inputs = dict(np.load(path.with_name("inputs.npz")))
    model = ngbuild.compile(
        path, "openvino", json.loads(dims.read_text()) if dims.exists() else None
    )
    pairs = zip(model.run(inputs).values(), reference(path, inputs), strict=True)
    assert max(relative_error(*pair) for pair in pairs) < 2e-4
