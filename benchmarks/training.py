"""Time the digit example's training steps beside eager PyTorch's.

    python -m benchmarks.training [--threads 1 2] [--batches 32 256] [--cpu-time]

Both start from the same weights, and must agree on the loss over ten steps. A step is the forward
pass, the gradients and the update. Engines take turns, and only times of one round are compared.
"""

import argparse
import time
from collections.abc import Callable
from statistics import median

import numpy as np
import torch
from torch import nn

import ngbuild
from examples.digits.networks import Weights, training_step
from examples.digits.train import BATCH, NETWORKS, RATE, Digits, load_data

Step = Callable[[], float]
ROUNDS, TURN_SECONDS = 9, 0.15


def compiled_step(graph: ngbuild.Graph, weights: Weights, batch: Digits, threads: int) -> Step:
    model, state = ngbuild.compile(graph, inputs=weights, threads=threads), list(weights.values())

    def step() -> float:
        loss, *state[:] = model(*batch, *state)
        return float(loss)

    return step


def torch_network(name: str) -> nn.Module:
    if name == "mlp":
        hidden = nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 64), nn.ReLU()
        return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(64, 10))
    layers = []
    for channels, width in (1, 16), (16, 32):
        layers.append(nn.Conv2d(channels, width, 3, padding=1, bias=False))
        layers += [nn.BatchNorm2d(width), nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(128, 10))


def eager_step(name: str, weights: Weights, batch: Digits, threads: int) -> Step:
    torch.set_num_threads(threads)
    network = torch_network(name)
    learned = [x for key, x in weights.items() if not key.endswith((".mean", ".variance"))]
    for parameter, x in zip(network.parameters(), learned, strict=True):
        parameter.data.copy_(torch.from_numpy(x.T if x.ndim == 2 else x))
    optimiser = torch.optim.SGD(network.parameters(), RATE)
    images, labels = torch.from_numpy(batch.images[:, None]), torch.from_numpy(batch.labels)

    def step() -> float:
        optimiser.zero_grad()
        loss = nn.functional.cross_entropy(network(images), labels)
        loss.backward()
        optimiser.step()
        return loss.item()

    return step


def turn(step: Step, clock: Callable[[], float]) -> float:
    """The median seconds per step."""
    time.sleep(0.05)  # for the other engine's threads to stop spinning
    seconds, end = [], time.perf_counter() + TURN_SECONDS
    while time.perf_counter() < end or len(seconds) < 3:
        start = clock()
        step()
        seconds.append(clock() - start)
    return median(seconds)


def compare(name: str, batch: Digits, threads: int, clock: Callable[[], float]) -> str:
    graph, weights = training_step(NETWORKS[name], len(batch.labels), RATE)
    steps = compiled_step(graph, weights, batch, threads), eager_step(name, weights, batch, threads)
    np.testing.assert_allclose(*([step() for _ in range(10)] for step in steps), rtol=1e-3)
    rounds = [[turn(step, clock) for step in steps] for _ in range(ROUNDS)]
    ours, theirs = np.median(rounds, axis=0) * 1e6
    return f"{ours:.0f} | {theirs:.0f} | {median(b / a for a, b in rounds):.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--batches", type=int, nargs="+", default=[BATCH, 256])
    parser.add_argument("--cpu-time", action="store_true", help="for a machine that is busy")
    arguments = parser.parse_args()
    clock = time.process_time if arguments.cpu_time else time.perf_counter
    digits, _ = load_data()
    print("| Network | Batch | Threads | ngbuild (us) | PyTorch (us) | Speed-up |")
    print("|---|---|---|---|---|---|")
    for name in NETWORKS:
        for size in arguments.batches:
            batch = Digits(*(np.resize(x, (size, *x.shape[1:])) for x in digits))
            for threads in arguments.threads:
                print(f"| {name} | {size} | {threads} | {compare(name, batch, threads, clock)} |")


if __name__ == "__main__":
    main()
