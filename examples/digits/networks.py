"""Two digit classifiers, each as a training step and as a graph for inference."""

from collections.abc import Callable, Mapping

import numpy as np

import ngbuild.api as ng

Weights = Mapping[str, np.ndarray]


class Layers:
    """Makes layers in a graph. A weight starts from `trained` if it is there, or else at random."""

    def __init__(self, trained: Weights, training: bool, seed: int = 0) -> None:
        self.graph = ng.Graph()
        self.values = dict(trained)
        self.training = training
        self.averages: dict[str, ng.Tensor] = {}  # the next values of the running statistics
        self._random = np.random.default_rng(seed)

    def weight(self, name: str, initial: np.ndarray) -> ng.Tensor:
        return self.graph.weight(name, self.values.setdefault(name, initial.astype(np.float32)))

    def dense(self, name: str, x: ng.Tensor, width: int) -> ng.Tensor:
        matrix = self._random.normal(0, np.sqrt(2 / x.shape[1]), (x.shape[1], width))
        return x @ self.weight(name, matrix) + self.weight(f"{name}.bias", np.zeros(width))

    def conv(self, name: str, x: ng.Tensor, width: int) -> ng.Tensor:
        filters = self._random.normal(0, np.sqrt(2 / 9 / x.shape[1]), (width, x.shape[1], 3, 3))
        return ng.conv(x, self.weight(name, filters), padding=1)

    def batch_norm(self, name: str, x: ng.Tensor) -> ng.Tensor:
        zeros, ones = np.zeros(x.shape[1]), np.ones(x.shape[1])
        scale, bias = self.weight(f"{name}.scale", ones), self.weight(f"{name}.bias", zeros)
        mean, variance = self.weight(f"{name}.mean", zeros), self.weight(f"{name}.variance", ones)
        if not self.training:
            return ng.batch_norm(x, scale, bias, mean, variance)
        batch = ng.batch_statistics(x)
        self.averages[f"{name}.mean"] = 0.9 * mean + 0.1 * batch.mean
        self.averages[f"{name}.variance"] = 0.9 * variance + 0.1 * batch.variance
        return ng.batch_norm(x, scale, bias, *batch)


Network = Callable[[Layers, ng.Tensor], ng.Tensor]


def mlp(layers: Layers, images: ng.Tensor) -> ng.Tensor:
    x = images.reshape(len(images), -1)
    x = ng.relu(layers.dense("first", x, 128))
    x = ng.relu(layers.dense("second", x, 64))
    return layers.dense("last", x, 10)


def cnn(layers: Layers, images: ng.Tensor) -> ng.Tensor:
    x = images[:, None]
    for name, width in ("first", 16), ("second", 32):
        x = layers.batch_norm(f"{name}.norm", layers.conv(name, x, width))
        x = ng.max_pool(ng.relu(x), 2)
    return layers.dense("last", x.reshape(len(x), -1), 10)


def training_step(network: Network, batch: int, rate: float) -> tuple[ng.Graph, Weights]:
    """One step of gradient descent, and the weights to start from.

    Its outputs are the loss, and each weight's next value under that weight's name.
    """
    layers = Layers({}, training=True)
    graph = layers.graph
    logits = network(layers, graph.input("images", (batch, 8, 8)))
    targets = ng.one_hot(graph.input("labels", batch, "int64"), 10)
    loss = graph.output("loss", -ng.sum(targets * ng.log_softmax(logits)) / batch)
    gradients = ng.grad(loss, list(graph.weights.values()))
    for (name, weight), gradient in zip(graph.weights.items(), gradients, strict=True):
        graph.output(name, layers.averages.get(name, weight - rate * gradient))
    return graph, layers.values


def classifier(network: Network, trained: Weights, batch: int) -> ng.Graph:
    layers = Layers(trained, training=False)
    logits = network(layers, layers.graph.input("images", (batch, 8, 8)))
    layers.graph.output("digits", ng.argmax(logits, axis=1))
    return layers.graph
