"""Products by pairs: as good as plain ones where they apply, and plain ones everywhere else."""

import re
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from ngbuild import dims
from ngbuild.emit.cpu.kernel import kernel_source
from ngbuild.emit.cpu.llvm import assembly
from ngbuild.emit.cpu.target import NAMED
from ngbuild.ir import DType, build
from ngbuild.ir.interpreter import Interpreter
from ngbuild.ir.ops.paired import PAIRED_FLOAT32, THIRDS_FLOAT32
from ngbuild.passes.memory.planner import plan_memory
from tests.backend.compiling import linked, load_fused, run_passes
from tests.backend.open_axes import OpenExample, check_at_many_sizes
from tests.backend.test_narrow import PAIRS, TOLERANCES, within
from tests.graphs import Example

TARGETS = {PAIRED_FLOAT32: PAIRS, THIRDS_FLOAT32: replace(PAIRS, half_width=True)}
ROWS, DEPTH, COLUMNS = 16, 141, 261
METHODS = {"fp32": PAIRED_FLOAT32, "fast": "paired_int16", "bf16": "paired_long_int16"}
random = np.random.default_rng(0).standard_normal


def methods(module):
    return {node.attrs.get("method") for node in module.graphs[0].walk()} - {None}


@pytest.fixture(params=TARGETS)
def method(request):
    return request.param


def with_stages(method):
    return replace(TARGETS[method], l1=8 << 10, l2=16 << 10)


@cache
def lowered(method, rows=ROWS, **options):
    e = Example()
    module = e.module(build.matmul(e.input(rows, DEPTH), e.weight(DEPTH, COLUMNS)))
    return run_passes(module, target=with_stages(method), **options)


@cache
def library(method, **options):
    return linked(lowered(method, **options), with_stages(method))


def product(method, rows, weights, **options):
    module, code = lowered(method, **options), library(method, **options)
    model = load_fused(module, [weights.astype("f")], with_stages(method), library=code)
    return model(rows.astype("f"))[0]


def is_paired(method, weights):
    """For each panel."""
    outputs = Interpreter([weights.astype("f")]).run(lowered(method).weights_program)
    (corrections,) = (x for x in outputs if x.ndim == 2)
    return np.isfinite(corrections).all(1).tolist()


def test_few_rows_and_the_option_keep_the_plain_product(method):
    usual, short = lowered(method), lowered(method, rows=3)
    assert methods(usual) == {method}
    assert not methods(short) and not methods(lowered(method, winograd=False))
    assert short.weights_program.outputs[0].type in usual.weights_program.output_types


def test_integers_pair_alike_at_either_width(method):
    assert methods(lowered(method, precision="fast")) == {"paired_int16"}


@pytest.mark.parametrize(("half_width", "broadcasts"), [(False, 64), (True, 0)])
def test_the_inner_loop_keeps_its_sums_in_registers(half_width, broadcasts):
    e, target = Example(), replace(NAMED["x86-64-v4"], spare_adders=True, half_width=half_width)
    module = e.module(build.matmul(e.input(64, 384), e.weight(384, 384)))
    (kernel,) = plan_memory(run_passes(module, target=target))[1].values()
    blocks = assembly(kernel_source(kernel, target), target).split("\n.LBB")
    (loop,) = (block.partition("\n\tj")[0] for block in blocks if "vfnmadd" in block)
    assert loop.count("vfnmadd231ps") == 16 and loop.count("vbroadcastss") == broadcasts
    assert "rsp" not in loop and not re.search(r"vmovaps\s+%zmm", loop)


@pytest.mark.parametrize("offset", [0, 100])
@pytest.mark.parametrize("size", [1e-9, 1e9])
def test_each_row_keeps_its_digits(method, size, offset):
    rows = ((random((ROWS, DEPTH)) + offset) * np.logspace(-9, 9, ROWS)[:, None]).astype("f")
    weights = (random((DEPTH, COLUMNS)) * size).astype("f")
    assert is_paired(method, weights) == [True] * 8 + [False]  # the last is filled up with zeros
    result, exact = product(method, rows, weights), rows.astype("f8") @ weights
    assert (abs(result - exact).max(1) < 2e-6 * abs(exact).max(1)).all()
    assert (result != product(method, rows, weights, winograd=False))[:, :256].any(1).all()


@pytest.mark.parametrize("odd", [np.nan, -np.inf, 1e36, 1e-36, 0])
def test_a_row_of_no_ordinary_size_goes_the_plain_way(method, odd):
    rows, weights = random((ROWS, DEPTH)), random((DEPTH, COLUMNS))
    rows[3, 1:], rows[3, 0] = 0, odd
    result, plain = product(method, rows, weights), product(method, rows, weights, winograd=False)
    np.testing.assert_array_equal(result[3], plain[3])
    np.testing.assert_allclose(result, plain, 0, 1e-4)


@pytest.mark.parametrize(
    ("row", "factor", "others"),
    [(5, 0, True), (5, 1e9, True), (..., 1e-3, True), (5, np.inf, False), (5, np.nan, False)],
)
def test_a_panel_with_unusual_weights_goes_the_plain_way(method, row, factor, others):
    rows, weights = random((ROWS, DEPTH)), random((DEPTH, COLUMNS))
    weights[row, 40] *= factor
    assert is_paired(method, weights) == [others, False, *[others] * 6, False]
    result, plain = product(method, rows, weights), product(method, rows, weights, winograd=False)
    largest = np.nan_to_num(abs(plain[:, 40]), posinf=0).max()
    np.testing.assert_allclose(result[:, 40], plain[:, 40], 0, 1e-6 * largest)


def test_one_hot_rows_look_up_exactly(method):
    table = random((DEPTH, COLUMNS)).astype("f")
    np.testing.assert_array_equal(product(method, np.eye(ROWS, DEPTH, 3), table), table[3:19])


def test_whole_numbers_stay_exact(method):
    draw = np.random.default_rng(0).integers
    rows, weights = draw(0, 3, (ROWS, DEPTH)), draw(1, 30_000, (DEPTH, COLUMNS))
    np.testing.assert_array_equal(product(method, rows, weights), rows @ weights)


def test_small_products_pair_only_at_half_width(method):
    e = Example()
    module = e.module(build.matmul(e.input(ROWS, 65), e.weight(65, 97)))
    fused = run_passes(module, target=TARGETS[method])
    assert methods(fused) == {THIRDS_FLOAT32} & {method}
    (result,) = load_fused(fused, e.weights, TARGETS[method])(*e.inputs)
    exact = e.inputs[0].astype("f8") @ e.weights[0]
    assert abs(result - exact).max() < 2e-6 * abs(exact).max()


def test_a_shallow_product_stays_chained_to_its_window(method):
    e = Example()
    wide = build.conv(e.input(1, 56, 56, 64), e.weight(1, 1, 64, 384))
    module = e.module(build.conv(wide, e.weight(3, 3, 1, 384), groups=384))
    plan, _ = plan_memory(run_passes(module, target=TARGETS[method]))
    assert [work.op for work in plan.kernels.values()] == ["packed_matmul+conv"]


@pytest.mark.parametrize(("side", "is_worthwhile"), [(14, False), (56, True)])
def test_only_a_large_strided_convolution_pairs(side, is_worthwhile):
    e = Example()
    y = build.conv(e.input(1, side, side, 256), e.weight(1, 1, 256, 512), strides=(2, 2))
    assert bool(methods(run_passes(e.module(y), target=PAIRS))) == is_worthwhile


def test_a_matrix_that_selects_stays_exact(method):
    rows = (random((ROWS, DEPTH)) * np.logspace(-6, 6, DEPTH)).astype("f")
    np.testing.assert_array_equal(product(method, rows, np.eye(DEPTH, COLUMNS))[:, :DEPTH], rows)


@pytest.mark.slow
def test_open_rows_with_a_prologue_and_float16_weights(method):
    e = OpenExample()
    x = e.input(2, dims.symbol(0, 0, dims.LONGEST, ROWS), DEPTH)
    weights = build.convert(e.weight(DEPTH, COLUMNS, dtype=DType.F16), DType.F32)
    module = e.module(build.matmul(x * x, weights) + e.weight(COLUMNS))
    fused = run_passes(module, target=replace(TARGETS[method], spelled=("f16c",)))
    assert methods(fused) == {method}
    check_at_many_sizes(e, module, load_fused(fused, e.weights, TARGETS[method]), 12)


@pytest.mark.parametrize("precision", ["fast", pytest.param("bf16", marks=pytest.mark.slow)])
def test_integers_cannot_overflow_their_halves(precision):
    """The first row and column have all their weight in one pair. Other rows have outliers."""
    rows, weights = random((13, 530)).astype("f"), random((530, COLUMNS)).astype("f")
    rows[0, 3:], weights[3:, 0], rows[0, :3], weights[:3, 0] = 0, 0, 9, 9
    rows[1:, 7], rows[2, 9] = np.geomspace(1, 1000, 12), np.inf
    e = Example()
    module = e.module(build.matmul(e.given(rows), e.weight(*weights.shape)))
    fused = run_passes(module, target=PAIRS, precision=precision)
    assert methods(fused) == {METHODS[precision]}
    (result,) = load_fused(fused, [weights], PAIRS)(rows)
    assert np.isnan(result[2]).all()
    result, exact = np.delete(result, 2, 0), np.delete(rows, 2, 0).astype("f8") @ weights
    assert (abs(result - exact).max(1) < TOLERANCES["fast"] * abs(exact).max(1)).all()


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_strided_convolution_of_one_tap_at_open_sizes(precision):
    e = OpenExample(symbols={9: dims.symbol(0, 0, dims.LONGEST, 99)})
    filters = e.weight(1, 1, 2 * DEPTH, COLUMNS)
    module = e.module(build.conv(e.input(1, 9, 8, 2 * DEPTH), filters, strides=(2, 2)))
    fused = run_passes(module, target=PAIRS, precision=precision)
    assert methods(fused) == {METHODS[precision]}
    tolerance = 2e-6 if precision == "fp32" else TOLERANCES["fast"]
    check_at_many_sizes(e, module, load_fused(fused, e.weights, PAIRS), 8, within(tolerance))
