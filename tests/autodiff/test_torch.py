"""Whole networks, compiled, against PyTorch's values and gradients."""

import numpy as np
import pytest

import ngbuild
import ngbuild.api as ng

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def torch():
    module = pytest.importorskip("torch", reason="PyTorch is the reference")
    module.manual_seed(0)
    return module


def assert_close(actual, expected, name):
    expected = expected.detach().numpy()
    tolerance = 2e-4 * np.abs(expected).max()
    np.testing.assert_allclose(actual, expected, 0, tolerance, equal_nan=False, err_msg=name)


def compare(torch, shapes, ours, theirs):
    """Each side maps tensors of `shapes` to a result. The first is an input, the rest weights."""
    tensors = {name: (torch.randn(shape) * 0.4).requires_grad_() for name, shape in shapes.items()}
    expected = theirs(**tensors)
    delta = torch.randn(expected.shape)
    expected.backward(delta)

    graph = ng.Graph()
    (_, x), *weights = ((name, tensor.detach().numpy()) for name, tensor in tensors.items())
    symbols = [graph.input("x", x.shape), *(graph.weight(*pair) for pair in weights)]
    y = graph.output("y", ours(*symbols))
    for name, gradient in zip(shapes, ng.grad(y, symbols, delta=delta.numpy()), strict=True):
        graph.output(f"grad/{name}", gradient)
    results = ngbuild.compile(graph).run({"x": x})
    assert_close(results["y"], expected, "y")
    for name, tensor in tensors.items():
        assert_close(results[f"grad/{name}"], tensor.grad, name)


def test_a_classifier_with_batch_norm(torch):
    functional, labels = torch.nn.functional, np.arange(6) % 5

    def ours(x, first, scale, bias, second, last):
        x = ng.conv(x, first, padding=1)
        x = ng.relu(ng.batch_norm(x, scale, bias, *ng.batch_statistics(x)))
        x = ng.conv(ng.max_pool(x, 3, stride=2, padding=1), second, padding=2, dilation=2, groups=4)
        x = ng.avg_pool(ng.tanh(ng.max_pool(x, 2)), 2, padding=1, count_padding=False)
        return -ng.mean(ng.log_softmax(x.reshape(6, -1) @ last.T) * np.eye(5)[labels]) * 5

    def theirs(x, first, scale, bias, second, last):
        x = functional.conv2d(x, first, padding=1)
        x = functional.batch_norm(x, None, None, scale, bias, training=True).relu()
        x = functional.max_pool2d(x, 3, stride=2, padding=1)
        x = functional.max_pool2d(functional.conv2d(x, second, padding=2, dilation=2, groups=4), 2)
        x = functional.avg_pool2d(x.tanh(), 2, padding=1, count_include_pad=False)
        return functional.cross_entropy(x.flatten(1) @ last.T, torch.from_numpy(labels))

    shapes = {"x": (6, 3, 12, 12), "first": (16, 3, 3, 3), "scale": (16,), "bias": (16,)}
    compare(torch, {**shapes, "second": (8, 4, 3, 3), "last": (5, 32)}, ours, theirs)


def test_an_autoencoder(torch):
    functional = torch.nn.functional
    geometry = {"stride": 2, "padding": 1, "output_padding": (1, 0), "groups": 2}

    def ours(x, down, up):
        code = ng.lrn(ng.conv(x, down, stride=2, padding=(1, 0)), 3, alpha=0.5)
        return ng.sigmoid(ng.conv_transpose(code, up, **geometry))

    def theirs(x, down, up):
        code = functional.conv2d(x, down, stride=2, padding=(1, 0))
        code = functional.local_response_norm(code, 3, alpha=0.5)
        return functional.conv_transpose2d(code, up, **geometry).sigmoid()

    compare(torch, {"x": (2, 3, 10, 9), "down": (8, 3, 3, 3), "up": (8, 3, 3, 3)}, ours, theirs)


def test_a_recurrent_network(torch):
    def ours(x, forward, recurrent):
        def step(hidden, cell, row):
            admit, keep, candidate, emit = (
                (row + hidden @ recurrent.T).reshape(3, 4, 8).transpose(1, 0, 2)
            )
            cell = ng.sigmoid(keep) * cell + ng.sigmoid(admit) * ng.tanh(candidate)
            hidden = ng.sigmoid(emit) * ng.tanh(cell)
            return hidden, cell, hidden

        return ng.scan(step, [np.zeros((3, 8), "f")] * 2, [x @ forward.T])[2]

    def theirs(x, forward, recurrent):
        weights = {"weight_ih_l0": forward, "weight_hh_l0": recurrent}
        return torch.func.functional_call(torch.nn.LSTM(5, 8, bias=False), weights, x)[0]

    compare(torch, {"x": (7, 3, 5), "forward": (32, 5), "recurrent": (32, 8)}, ours, theirs)


@pytest.mark.filterwarnings("ignore")
def test_an_exported_transformer(torch, tmp_path):
    class Network(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.embedding = torch.nn.Embedding(11, 16)
            self.layer = torch.nn.TransformerEncoderLayer(16, 2, 24, 0.0, "gelu", batch_first=True)
            self.head = torch.nn.Linear(16, 3)

        def forward(self, ids):
            return self.head(self.layer(self.embedding(ids))).square().mean()

    network, ids, path = Network(), torch.randint(11, (2, 9)), tmp_path / "network.onnx"
    for parameter in network.parameters():
        torch.nn.init.normal_(parameter, std=0.3)  # the exporter merges weights that are equal
    torch.onnx.export(
        network, (ids,), path, output_names=["loss"], do_constant_folding=False, dynamo=False
    )
    network(ids).backward()
    parameters = dict(network.named_parameters())
    model = ngbuild.compile(path, grad={"of": "loss", "wrt": list(parameters)})
    _, *derived = model(ids.numpy())
    for (name, parameter), gradient in zip(parameters.items(), derived, strict=True):
        assert_close(gradient, parameter.grad, name)
