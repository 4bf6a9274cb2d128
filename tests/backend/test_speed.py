"""What makes CPU code fast, counted and never timed. Losing any of it changes no result."""

import re
from dataclasses import replace

import numpy as np
import pytest

from ngbuild import dims
from ngbuild.emit.cpu.target import TARGETS
from ngbuild.ir import build
from ngbuild.ir.graph import apply
from ngbuild.passes.memory.planner import plan_memory
from tests.backend import compiling
from tests.backend.cases import SAME, relu
from tests.backend.compiling import HOST, load_fused, run_passes
from tests.backend.open_axes import OpenExample
from tests.graphs import Example

# The schedules of AVX2 on any machine: LLVM maps them to the vectors that it has.
TARGET = replace(HOST, vector_bytes=32, registers=16)
CACHE_LINE = 64

_COUNTED = re.compile(r"^.*\bcall .*@llvm\.(?:fmuladd\.(?:v(\d+))?f32|(prefetch)).*$", re.MULTILINE)


class Meter:
    """Makes kernels count what they execute, by adding to their LLVM text."""

    def __init__(self, monkeypatch):
        self._counts = np.zeros(3, np.int64)
        plain = compiling.kernel_source
        monkeypatch.setattr(
            compiling, "kernel_source", lambda *args: _COUNTED.sub(self._counted, plain(*args))
        )

    def _counted(self, call):
        lanes, is_prefetch = call.groups()
        amounts = {2: 1} if is_prefetch else {0: 1, 1: lanes or 1}
        return call[0] + "".join(
            f"\n  %count{call.start()}.{slot} = atomicrmw add ptr inttoptr "
            f"(i64 {self._counts[slot:].ctypes.data} to ptr), i64 {amount} monotonic"
            for slot, amount in amounts.items()
        )

    def load(self, example, outputs, **options):
        """Return a function of inputs, which gives the counts of one call."""
        model = compiled(example, outputs, **options)

        def count(*inputs):
            self._counts[:] = 0
            model(*inputs)
            names = ("instructions", "multiply-adds", "prefetches")
            return dict(zip(names, self._counts.tolist(), strict=True))

        return count

    def __call__(self, write, **options):
        example = Example()
        return self.load(example, write(example), **options)(*example.inputs)


@pytest.fixture
def meter(monkeypatch):
    return Meter(monkeypatch)


def compiled(example, outputs, **options):
    module = run_passes(example.module(outputs), target=TARGET, **options)
    return load_fused(module, example.weights, TARGET, threads=1)


def linear(e, x, columns):
    return build.matmul(x, e.weight(x.shape[-1], columns)) + e.weight(columns)


def conv(e, x, side, columns, stride=1, groups=1):
    filters = e.weight(side, side, x.shape[-1] // groups, columns)
    padding = [(side // 2, side // 2)] * 2
    return build.conv(x, filters, strides=(stride, stride), padding=padding, groups=groups)


def pool(x):
    return build.reduce_window(x, "max", (1, 3, 3, 1), (1, 2, 2, 1), [(0, 0), *SAME, (0, 0)])


def attend(query, key, value, mask=0):
    scores = build.matmul(query, build.moveaxis(key, -1, -2)) * 0.25 + mask
    return build.matmul(build.softmax(scores, -1), value)


def chained(e):
    return conv(e, relu(conv(e, e.input(1, 112, 112, 8), 1, 32)), 3, 32, groups=32)


LARGE = {
    "product": lambda e: linear(e, e.input(96, 256), 512),
    "product of one row": lambda e: linear(e, e.input(1, 512), 2048),
    "convolution": lambda e: conv(e, e.input(1, 56, 56, 32), 3, 64, stride=2),
    "winograd": lambda e: conv(e, e.input(1, 56, 56, 64), 3, 64),
    "depthwise": lambda e: conv(e, e.input(1, 56, 56, 32), 3, 32, groups=32),
    "chain": chained,
    "pooling": lambda e: pool(e.input(1, 112, 112, 64)),
    "attention": lambda e: attend(*(e.input(12, 128, 64) for _ in range(3))),
    "softmax": lambda e: build.softmax(e.input(512, 512), -1),
    "norm": lambda e: apply("layer_norm", e.input(512, 512), epsilon=1e-5),
    "reduction": lambda e: build.reduce(e.input(1024, 1024), "add", [1]),
    "elementwise": lambda e: relu(e.input(1 << 20)),
    "transpose": lambda e: build.transpose(e.input(1024, 1024), (1, 0)),
}


def tasks_of_phases(write):
    example = Example()
    model = compiled(example, write(example))
    inputs = {spec.name: x for spec, x in zip(model.inputs, example.inputs, strict=True)}
    return [tasks for step in model.profile(inputs, runs=1).steps for tasks in step.phase_tasks]


@pytest.mark.parametrize("name", LARGE)
def test_every_phase_of_a_large_kernel_has_tasks_for_eight_threads(name):
    assert min(tasks_of_phases(LARGE[name])) >= 8


def test_a_small_kernel_wakes_no_thread():
    assert tasks_of_phases(lambda e: linear(e, e.input(4, 16), 32)) == [1]


@pytest.mark.parametrize(
    "write",
    [
        lambda e: linear(e, e.input(24, 8192), 16),
        lambda e: conv(e, e.input(1, 9, 9, 999), 3, 16, 2),
    ],
    ids=["product", "convolution"],
)
def test_the_middle_stages_of_a_deep_product_are_compiled_once(write):
    example, target = Example(), replace(TARGET, l2=256 << 10)
    _, kernels = plan_memory(run_passes(example.module(write(example)), target=target))
    (text,) = (compiling.kernel_source(kernel, target) for kernel in kernels.values())
    assert (text.count("noinline"), text.count(".body(ptr %")) == (3, 8)


def test_llvm_may_trace_only_the_pointers_that_step_with_a_products_inner_loop():
    _, kernels = planned(LARGE["product"], "x86-64-v3")
    (text,) = (compiling.kernel_source(kernel, TARGET) for kernel in kernels.values())
    moved = re.findall(r"(%v\d+) = getelementptr float, ptr %\w+, i64 %", text)
    traced = {x for x in moved if f"@llvm.strip.invariant.group.p0(ptr {x})" not in text}
    inner = [block for block in text.split(":\n") if "call <8 x float> @llvm.fmuladd" in block]
    assert traced and all(f"{x} = " in "".join(inner) for x in traced) and traced != set(moved)


def test_a_product_fills_its_vectors_and_prefetches_its_weights(meter):
    counts = meter(LARGE["product"])
    assert counts["multiply-adds"] == 96 * 256 * 512 == counts["instructions"] * TARGET.lanes
    assert counts["prefetches"] * CACHE_LINE >= 256 * 512 * 4


def test_a_product_of_open_height_wastes_no_row_and_prefetches_its_weights(meter):
    e = OpenExample()
    count = meter.load(e, linear(e, e.input(dims.symbol(0, typical=128), 256), 512))
    for rows in (3, 9, 47):
        counts = count(np.ones((rows, 256), "f"))
        assert counts["multiply-adds"] == rows * 256 * 512
        assert counts["prefetches"] * CACHE_LINE >= 256 * 512 * 4


@pytest.mark.parametrize("width, is_warm", [(128, True), (512, False)])
def test_a_loop_prefetches_only_weights_that_leave_the_cache(meter, width, is_warm):
    def recurrent(e):
        factor = e.weight(width, width)
        return build.scan(lambda h, _: [build.matmul(h, factor)], [e.input(4, width)], [e.input(9)])

    assert (meter(recurrent)["prefetches"] == 0) == is_warm


def test_a_product_prefetches_what_its_epilogue_reads(meter):
    plain = meter(LARGE["product"])
    with_residual = meter(lambda e: LARGE["product"](e) + e.input(96, 512))
    assert (with_residual["prefetches"] - plain["prefetches"]) * CACHE_LINE >= 0.9 * 96 * 512 * 4


def test_winograd_saves_half_the_multiplications_and_prefetches_its_filters(meter):
    counts = meter(LARGE["winograd"])
    assert 0 < counts["multiply-adds"] < 56 * 56 * 9 * 64 * 64 / 2
    assert counts["prefetches"] * CACHE_LINE >= 16 * 64 * 64 * 4


def test_attention_skips_the_keys_that_a_mask_hides(meter):
    e, length = Example(), 768
    count = meter.load(e, attend(*(e.input(length, 16) for _ in range(3)), e.input(length, length)))

    def work(allowed, penalty=-np.inf):
        return count(*e.inputs[:3], np.where(allowed, 0, penalty).astype("f"))["multiply-adds"]

    causal = np.tri(length, dtype=bool)
    padded = np.broadcast_to(np.arange(length) < length // 4, causal.shape)
    everything = work(np.ones_like(causal))
    assert work(causal) < 0.7 * everything
    assert work(causal, np.finfo("f").min) < 0.7 * everything
    assert work(padded, -10_000) < 0.4 * everything


def transformer(e):
    x, mask = e.input(1, 32, 64), e.input(32, 32)
    for _ in range(2):
        normal = apply("layer_norm", x, epsilon=1e-5) * e.weight(64) + e.weight(64)
        heads = (build.reshape(linear(e, normal, 64), (1, 32, 4, 16)) for _ in range(3))
        mixed = attend(*(build.moveaxis(head, 1, 2) for head in heads), mask)
        x = x + linear(e, build.reshape(build.moveaxis(mixed, 1, 2), x.shape), 64)
        normal = apply("layer_norm", x, epsilon=1e-5) * e.weight(64) + e.weight(64)
        x = x + linear(e, apply("gelu", linear(e, normal, 256), approximate=False), 64)
    return x


def residual_network(e):
    def layer(x, side, columns):
        y = build.moveaxis(conv(e, build.moveaxis(x, 1, -1), side, columns), -1, 1)
        return y * e.weight(columns, 1, 1) + e.weight(columns, 1, 1)

    x = relu(layer(e.input(1, 3, 32, 32), 3, 32))
    x = build.reduce_window(x, "max", (1, 1, 2, 2), (1, 1, 2, 2))
    for _ in range(2):
        x = relu(x + layer(relu(layer(x, 3, 32)), 3, 32))
    return linear(e, build.mean(x, (2, 3)), 10)


def planned(write, target):
    example = Example()
    plan, kernels = plan_memory(run_passes(example.module(write(example)), target=TARGETS[target]))
    return plan.variants[0], kernels


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("write", "launches", "distinct"), [(transformer, 14, 6), (residual_network, 9, 7)]
)
def test_a_network_takes_few_kernels(target, write, launches, distinct):
    routine, kernels = planned(write, target)
    assert len(routine.steps) <= launches
    assert len(kernels) <= distinct


def lone_pool(e):
    return build.reduce_window(e.input(1, 64, 112, 112), "max", (1, 1, 3, 3), (1, 1, 2, 2))


def waveform(e):
    y = build.conv(e.input(1, 16_000, 1), e.weight(10, 1, 512), strides=(5,))
    return build.moveaxis(relu(y + e.weight(512)), -1, 1)


@pytest.mark.parametrize("write", [lone_pool, waveform])
def test_cheap_windows_store_no_transposed_image(write):
    routine, _ = planned(write, "x86-64-v3")
    assert routine.arena_size < 1 << 19


@pytest.mark.parametrize("target", TARGETS)
def test_a_chain_never_stores_the_image_between_its_layers(target):
    routine, _ = planned(chained, target)
    assert (len(routine.steps), routine.arena_size) == (1, 0)
