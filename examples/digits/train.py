"""Train digit classifiers with a compiled training step, then build them for inference.

    python -m examples.digits.train [mlp] [cnn] [--save FOLDER]

The data is the copy that scikit-learn ships of the UCI set of handwritten digits.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.datasets import load_digits

import ngbuild
from examples.digits.networks import Network, Weights, classifier, cnn, mlp, training_step

NETWORKS = {"mlp": mlp, "cnn": cnn}
BATCH, RATE, EPOCHS = 32, 0.1, 30


class Digits(NamedTuple):
    images: np.ndarray
    labels: np.ndarray


def load_data() -> tuple[Digits, Digits]:
    """The digits to train on, and a random fifth that is held out."""
    data = load_digits()
    images = (data.images / 16).astype(np.float32)
    order = np.random.default_rng(0).permutation(len(images))
    held_out, rest = np.split(order, [len(order) // 5])
    return Digits(images[rest], data.target[rest]), Digits(images[held_out], data.target[held_out])


def train(network: Network, digits: Digits) -> Weights:
    graph, weights = training_step(network, BATCH, RATE)
    step = ngbuild.compile(graph, inputs=weights)  # the weights change, so each run is given them
    random = np.random.default_rng(0)
    for epoch in range(1, EPOCHS + 1):
        order, losses = random.permutation(len(digits.labels)), []
        for batch in order[len(order) % BATCH :].reshape(-1, BATCH):
            weights = step.run(
                {"images": digits.images[batch], "labels": digits.labels[batch], **weights}
            )
            losses.append(weights.pop("loss"))
        if epoch % 10 == 0:
            print(f"  epoch {epoch}: loss {np.mean(losses):.4f}")
    return weights


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("networks", nargs="*", metavar="NETWORK", help="mlp or cnn (default: both)")
    parser.add_argument("--save", type=Path, metavar="FOLDER", help="write NETWORK.ngb files here")
    arguments = parser.parse_args()
    if unknown := set(arguments.networks) - set(NETWORKS):
        parser.error(f"there is no network {min(unknown)!r}: choose from {', '.join(NETWORKS)}")
    training, held_out = load_data()
    for name in arguments.networks or NETWORKS:
        print(name)
        graph = classifier(NETWORKS[name], train(NETWORKS[name], training), len(held_out.labels))
        (digits,) = ngbuild.compile(graph)(held_out.images)
        print(
            f"  {np.mean(digits == held_out.labels):.1%} of {len(digits)} held-out digits are right"
        )
        if arguments.save:
            arguments.save.mkdir(parents=True, exist_ok=True)
            graph.save(arguments.save / f"{name}.ngb")


if __name__ == "__main__":
    main()
