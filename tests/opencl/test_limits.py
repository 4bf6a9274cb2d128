"""Kernels stay within a target's limits. This reads their text, as PoCL has room for anything."""

import re
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from ngbuild.emit.gpu.opencl import kernel_source
from ngbuild.emit.gpu.target import OPENCL
from ngbuild.ir import DType, build
from ngbuild.ir.graph import apply
from tests.gpu.artifacts import Kernels
from tests.gpu.cases import heads
from tests.gpu.test_suite import CASES
from tests.graphs import Example, assert_same
from tests.opencl.harness import sampled

SIZES = {"char": 1, "short": 2, "int": 4, "float": 4, "long": 8, "double": 8}
LIMITS = [(256, 32768), (1024, 32768), (256, 16384), (64, 8192), (256, 1000), (16, 32768), (1, 0)]


def hungry(e):
    """The schedules that want the most local memory, at the widest type."""
    x, wide = e.input(4096, 8, dtype=DType.F64), e.input(2, 9000, dtype=DType.F64)
    return [
        build.reduce(x, "add", [0]),
        apply("layer_norm", wide, epsilon=1e-5),
        apply("argreduce", wide, axis=1, combine="max"),
        *(
            build.matmul(e.input(700, 64, dtype=t), e.input(64, 700, dtype=t))
            for t in (DType.F32, DType.F64)
        ),
        heads(e, 128, 128, 70),
    ]


@cache
def module_of(name):
    e = Example()
    return e.module((CASES | {"hungry": hungry})[name](e))


def check_limits(module, threads, memory, **changes):
    target = replace(OPENCL, block_threads=threads, block_memory=memory, **changes)
    kernels = Kernels(module, target)
    for digest, text in kernels.emit(kernel_source).items():
        facts, used = kernels.facts[digest], []
        for function, (_, _, launched) in zip(
            text.split("__kernel")[1:], facts["launches"], strict=True
        ):
            assert f"reqd_work_group_size({launched}, 1, 1)" in function
            assert launched <= threads
            arrays = re.findall(r"__local (?:\w+ )?(\w+) \w+\[(\d+)\]", function)
            assert bool(arrays) == ("__local" in function)
            used.append(sum(-(-SIZES[type] * int(length) // 16) * 16 for type, length in arrays))
        assert max(used, default=0) == facts["needs"]["local_memory"] <= memory


@pytest.mark.parametrize("name", sampled(CASES, 8, ["hungry"]))
@pytest.mark.parametrize(("threads", "memory"), LIMITS)
def test_work_groups_and_local_memory(name, threads, memory):
    check_limits(module_of(name), threads, memory)


@pytest.mark.parametrize("depth", sampled(range(8, 129, 8), 1, [56]))
def test_attention_counts_the_memory_of_its_reductions(depth):
    for features in (32, 64, 96, 128):
        e = Example()
        check_limits(e.module(heads(e, depth, features, 70)), 256, 32768, multiprocessors=1)


@pytest.mark.parametrize("limits", [{"block_threads": 2}, {"block_memory": 100}], ids=str)
def test_the_schedules_for_tiny_blocks_are_right(gpu, limits):
    e = Example()
    image = build.conv(e.input(1, 6, 6, 4), e.weight(3, 3, 4, 8), padding=[(1, 1)] * 2)
    module = e.module([image, heads(e, 8, 8, 24)])
    assert_same(gpu.run(e, module, **limits), e.interpret(module))


@pytest.mark.slow
def test_a_kernel_may_have_more_operands_than_a_device_takes_arguments(gpu):
    e = Example()
    terms = [e.given(np.full(3, i, np.int8)) for i in range(-128, 128)]
    while len(terms) > 1:
        terms = [a + b * b for a, b in zip(terms[::2], terms[1::2], strict=True)]
    module = e.module(terms)
    assert max(len(body.parameters) for body in Kernels(module, OPENCL).bodies.values()) == 256
    assert_same(gpu.run(e, module), e.interpret(module))
