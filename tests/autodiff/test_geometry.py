"""Gradients of linear ops on random geometry: sum(f(x) * delta) must equal sum(x * gradient)."""

import random
from itertools import pairwise

import numpy as np
import pytest

from ngbuild.ir import build
from ngbuild.passes import OPTIMISATIONS
from ngbuild.passes.autodiff.reverse import gradients
from tests.backend.compiling import load_fused, run_passes
from tests.backend.random_graphs import Whole


def draw(rng, rank, low, high):
    return [rng.randint(low, high) for _ in range(rank)]


def ends(rng, rank, low):
    return [draw(rng, 2, low, 2) for _ in range(rank)]


def conv(rng, example):
    rank, (batch, groups, depth, out) = rng.randint(1, 2), draw(rng, 4, 1, 3)
    x = example.input(batch, *draw(rng, rank, 2, 7), groups * depth)
    filters = example.input(*draw(rng, rank, 1, 3), depth, groups * out)
    strides, dilations, spread = (draw(rng, rank, 1, 3) for _ in range(3))
    return build.conv(x, filters, strides, ends(rng, rank, -1), dilations, spread, groups)


def pool(rng, example):
    """A maximum too is linear in what it picks, if no window is all padding."""
    x = example.input(*draw(rng, 2, 3, 9))
    window, strides, dilations = draw(rng, 2, 1, 3), draw(rng, 2, 1, 3), draw(rng, 2, 1, 2)
    combine = rng.choice(["add", "max", "min"])
    padding = ends(rng, 2, -1) if combine == "add" else [(0, taps // 3) for taps in window]
    return build.reduce_window(
        x, combine, window, rng.choice([window, strides]), padding, dilations
    )


def slices(rng, example):
    x, axis = example.input(4, 6), rng.randint(0, 1)
    cuts = [0, *sorted(draw(rng, 2, 0, 4)), rng.choice([4, 6]), *draw(rng, rng.randint(0, 1), 0, 6)]
    return build.concat([build.slice_axis(x, axis, *pair) for pair in pairwise(cuts)][::-1], axis)


def check(make, seed, run):
    example = Whole(seed)
    y = make(random.Random(seed), example)
    operands, delta = list(example.parameters), example.input(*y.shape)
    module = example.module([y, *gradients(y, operands, [""] * len(operands), delta)])
    result, *derived = run(example, module)
    for x, gradient in zip(example.inputs, derived, strict=False):
        assert np.sum(x * gradient) == np.sum(result * example.inputs[-1]), f"seed {seed}"


@pytest.mark.parametrize("make", [conv, pool, slices])
def test_optimised(make):
    for seed in range(150):
        check(make, seed, lambda e, module: e.interpret(run_passes(module, OPTIMISATIONS)))


@pytest.mark.slow
@pytest.mark.parametrize("make", [conv, pool, slices])
def test_compiled(make):
    for seed in range(40):
        check(make, seed, lambda e, module: load_fused(run_passes(module))(*e.inputs))
