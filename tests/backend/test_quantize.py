"""The key `quantize`, and the product with block scales that it builds on."""

import hashlib
from dataclasses import replace

import numpy as np
import pytest

from ngbuild import dims
from ngbuild.emit.cpu.backend import Cpu
from ngbuild.emit.cpu.target import extended
from ngbuild.ir import DType, apply, build
from ngbuild.ir.op import OPS
from ngbuild.ir.ops.coded import WHOLE, block_counts
from ngbuild.passes import OPTIMISATIONS
from ngbuild.passes.memory.planner import plan_memory
from tests.backend.building import as_model, load_built
from tests.backend.compiling import HOST, load_fused, run_passes
from tests.backend.open_axes import OpenExample, check_at_many_sizes
from tests.graphs import Example, assert_same

# A matrix unit would take many rows in bfloat16, which has a test of its own.
VECTORS = replace(HOST, features=tuple(x for x in HOST.features if "amx" not in x), spelled=())
PLAIN = replace(extended(HOST, []), vector_bytes=32, registers=16)


def ops(module):
    return [node.op.name for node in module.graphs[0].walk()]


def stored_bytes(module):
    return sum(type.nbytes for type in module.weights_program.output_types)


def distance(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def quantised(module, quantize):
    return run_passes(module, (*OPTIMISATIONS, "quantize"), quantize=quantize)


def given(e, array):
    value = e.weight(*array.shape, dtype=DType.of(array.dtype))
    e.weights[-1] = array
    return value


def coded_rows(e, columns, depth, block, bits, scales="f4", zeros=None, codes="u1"):
    """Codes that use all of their range, so that any saturation shows."""
    counts, low = block_counts((columns, depth), (1, block)), -(codes == "i1") << bits - 1

    def integers(shape, dtype):
        return given(e, e.rng.integers(low, low + (1 << bits), shape).astype(dtype))

    middle = build.full(counts, low + (1 << bits - 1), DType.of(codes))
    operands = (
        integers((columns, depth), codes),
        given(e, e.rng.uniform(-1, 1, counts).astype(scales)),
        integers(counts, zeros) if zeros else middle,
    )
    return apply("dequantise", *operands, blocks=(1, block), bits=bits, unit=1.0)


FORMS = {
    "4 bits": {"depth": 96, "block": 32, "bits": 4},
    "8 bits, ragged": {"depth": 70, "block": 16, "bits": 8, "zeros": "u1", "scales": "f2"},
    "2 bits": {"depth": 256, "block": 128, "bits": 2, "zeros": "f4"},
    "signed columns": {"depth": 50, "block": WHOLE, "bits": 8, "codes": "i1", "zeros": "i1"},
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("target", [HOST, pytest.param(PLAIN, marks=pytest.mark.slow)])
def test_unrounded_rows_keep_the_accuracy_of_float32(form, target):
    e = Example()
    rows = coded_rows(e, 45, **FORMS[form])
    y = build.matmul(e.input(2, 4, rows.shape[1]), build.transpose(rows, (1, 0))) + e.weight(45)
    lowered = run_passes(e.module(y), target=target)
    assert "blocked_matmul:int8x3" in {x.op for x in plan_memory(lowered)[0].kernels.values()}
    expected = e.interpret(e.module(y))
    assert_same(load_fused(lowered, e.weights, target)(*e.inputs), expected)
    assert_same(e.interpret(lowered), expected)


def language_model(e, tokens, words=300, width=64):
    table = e.weight(words, width)
    hidden = build.gather(table, e.given(e.rng.integers(-words, words, dims.typical(tokens))))
    hidden = build.matmul(hidden, e.weight(width, width))
    return build.matmul(hidden, build.transpose(table, (1, 0)))


def test_any_number_of_rows_gives_what_the_interpreter_does():
    e = OpenExample(symbols={9: dims.symbol(0, 0, dims.LONGEST, 9)})
    module = quantised(e.module(build.matmul(e.input(9, 100), e.weight(100, 40))), "int4")
    model = load_fused(run_passes(module, Cpu.lowering, VECTORS), e.weights, VECTORS)
    check_at_many_sizes(e, module, model, 8)


@pytest.mark.slow
def test_many_rows_go_to_the_matrix_unit_and_few_stay_on_vectors():
    target = replace(HOST, vector_bytes=64, registers=32, spelled=("amx_bf16",))
    e = OpenExample(symbols={9: dims.symbol(0, 0, dims.LONGEST, 9)})
    module = quantised(e.module(build.matmul(e.input(9, 96), e.weight(96, 40))), "int4")
    model = load_fused(run_passes(module, Cpu.lowering, target), e.weights, target)
    for rows, low, high in (15, 0, 1e-5), (16, 1e-4, 0.01), (70, 1e-4, 0.01):
        e.inputs[0] = e.random((rows, 96), DType.F32)
        assert low <= distance(*model(*e.inputs), *e.interpret(module)) < high


@pytest.mark.parametrize("rows", [39, dims.symbol(0, 0, dims.LONGEST, 39)], ids=["fixed", "open"])
def test_rows_that_overflow_the_cache_go_in_blocks(rows):
    e = OpenExample(symbols={39: rows} if dims.is_open(rows) else {})
    target = replace(VECTORS, l1=512)
    y = build.matmul(e.input(39, 64), e.weight(64, 40)) + e.input(39, 40)
    module = quantised(e.module(y), "int8")
    model = load_fused(run_passes(module, Cpu.lowering, target), e.weights, target)
    assert_same(model(*e.inputs), e.interpret(module))


@pytest.mark.parametrize("quantize, error, bits", [("int8", 0.02, 8.5), ("int4", 0.09, 4.75)])
def test_a_tied_table_is_stored_once_in_8_bits(quantize, error, bits):
    e = Example()
    module = e.module(language_model(e, 5, words=320))
    lowered = run_passes(quantised(module, quantize), Cpu.lowering)
    assert stored_bytes(lowered) == pytest.approx((320 * 8.5 + 64 * bits) * 64 / 8, abs=64)
    (y,) = load_fused(lowered, e.weights)(*e.inputs)
    assert distance(y, *e.interpret(module)) < error


def test_a_large_table_has_4_bits_and_checks_its_indices():
    e = Example()
    module = quantised(e.module(build.gather(e.weight(2100, 40), e.given([[-1, 7, 0]]))), "int4")
    lowered = run_passes(module, Cpu.lowering)
    assert stored_bytes(lowered) == pytest.approx(2100 * 64 * 4.75 / 8, abs=64)
    model = load_fused(lowered, e.weights)
    assert_same(model(*e.inputs), e.interpret(module))
    with pytest.raises(IndexError, match="2100"):
        model(np.array([[0, 2100, 0]]))


def test_tables_of_factors_and_narrow_products_stay_as_they_are():
    e = Example()
    sines = build.gather(e.weight(4096, 64), e.given([1, 2]))
    y = build.matmul(e.input(2, 64) * sines, e.weight(64, 2))
    assert "fit_blocks" not in ops(quantised(e.module(y), "int4"))


def test_an_outlier_costs_only_its_own_block_any_digits():
    e = Example()
    y = build.matmul(e.input(3, 512), e.weight(512, 32))
    e.inputs[0][:, 40], e.weights[0][32:64] = 1e4, 0
    e.inputs[0][1, 0], e.inputs[0][2] = np.nan, 0
    lowered = run_passes(quantised(e.module(y), "int8"), Cpu.lowering)
    (result,), (exact,) = load_fused(lowered, e.weights)(*e.inputs), e.interpret(e.module(y))
    assert distance(result[0], exact[0]) < 0.015
    assert np.isnan(result[1]).all() and not result[2].any()


def restored(rows, bits):
    e = Example()
    module = e.module(build.gather(given(e, rows), e.given(np.arange(len(rows)))))
    return e.interpret(quantised(module, f"int{bits}"))[0]


def test_the_search_beats_the_range_of_each_block():
    rows = Example().random((2048, 32), DType.F32)
    low, step = rows.min(1, keepdims=True), np.ptp(rows, 1, keepdims=True) / 15
    plain = np.rint((rows - low) / step) * step + low
    assert distance(restored(rows, 4), rows) < 0.92 * distance(plain, rows)


@pytest.mark.parametrize("bits, error", [(8, 0.005), (4, 0.08)])
def test_odd_blocks_are_restored(bits, error):
    rows = Example().random((2048, 32), DType.F32)
    rows[0], rows[1], rows[2] = 0, -3, abs(rows[2]) + 5
    rows[3], rows[4], rows[5, 9] = rows[3] * 1e-25, rows[4] * 1e25, np.inf
    result = restored(rows, bits)
    assert (abs(result - rows)[:5].max(1) <= error * abs(rows[:5]).max(1)).all()
    assert np.isnan(result[5]).all() and np.isfinite(result[6:]).all()


def test_every_machine_chooses_the_same_codes():
    rows = (np.arange(70 * 100, dtype="u4") * 2654435761 >> 8).astype("f").reshape(70, 100) - 2**23
    parts = [x for bits in (4, 8) for x in OPS["fit_blocks"].evaluate(rows, bits=bits)]
    assert (
        hashlib.sha256(b"".join(x.tobytes() for x in parts)).hexdigest()[:16] == "6282a02777136d82"
    )


@pytest.mark.slow
def test_the_key_reaches_the_build():
    e = Example()
    module = e.module(language_model(e, 5))
    (y,) = load_built(as_model(e, module), Cpu("cpu", {}), quantize="int4")(*e.inputs)
    assert 0.01 < distance(y, *e.interpret(module)) < 0.09
