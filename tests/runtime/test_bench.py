"""Profiles, `ngbuild bench` and benchmarks/speed.py. Nothing here depends on a timing."""

import json
import math
import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec
from itertools import pairwise

import numpy as np
import onnx
import pytest

from ngbuild.bench.limits import measure_limits
from ngbuild.bench.measure import Measurement, measure
from ngbuild.bench.tables import profile_tables
from ngbuild.emit.cpu import probes
from ngbuild.emit.cpu.target import NAMED
from ngbuild.errors import ArtifactError, BenchError
from ngbuild.ir import DType, Graph, TensorType, build
from ngbuild.ir.graph import originating
from ngbuild.ir.ops.narrow import STORAGE
from ngbuild.ir.ops.paired import FLOAT_METHODS
from ngbuild.passes.memory.work import work
from ngbuild.runtime import load
from ngbuild.runtime.manifest import Manifest
from ngbuild.runtime.profile import Counter, Profile
from tests.runtime.toys import integers, kernel, lookup, lookup_inputs, module_of, publish, scan
from tests.tasks.projects import ROOT

BRIEFLY = "--seconds", "0.05"


def save_float_model(path):
    """The usual test model has a quantised matrix, which onnxruntime's optimiser approximates."""
    text = """<ir_version: 9, opset_import: ["" : 17]>
        plain (float[batch, 3] x) => (float[batch, 2] y) <float[3, 2] w = {1, -2, 3, 4, -5, 6}> {
            product = MatMul(x, w)
            y = Tanh(product)
        }"""
    onnx.save(onnx.parser.parse_model(text), path)


def test_a_profile_counts_every_call_and_names_source_nodes(tmp_path):
    def step(state):
        with originating(0):
            return kernel("add", state, state)

    def function(x):
        (state,) = scan(step, [x], length=5)
        with originating(1):
            return kernel("add", state, x)

    module = module_of([Graph.trace(function, [integers(8)])])
    model = load(publish(tmp_path, module, nodes=["loop\x1b[2J", "last"]))
    profile = model.profile({"x0": np.arange(8)}, runs=3)
    assert [(x.op, x.calls, x.flops, x.bytes, x.nodes) for x in profile.steps] == [
        ("copy", 1, 0, 128, ()),
        ("elementwise", 5, 40, 960, ("loop\x1b[2J",)),
        ("elementwise", 1, 8, 192, ("last",)),
    ]
    (added,) = (x for x in profile.by_kernel() if x.op == "elementwise")
    assert (added.calls, added.phase_tasks, len(added.nodes)) == (6, (8, 8), 2)
    assert sum(map(profile.share, profile.by_op())) == pytest.approx(1)
    assert len(profile.timeline) == 1 + 6 * 2
    assert all(a.start <= a.end == b.start for a, b in pairwise(profile.timeline))
    assert "\x1b" not in profile_tables(profile)


def test_the_interpreter_has_no_profile(tmp_path):
    with pytest.raises(ArtifactError, match="no kernels to profile"):
        load(lookup(tmp_path, target="interpreter")).profile(lookup_inputs())


def test_work_is_counted_from_the_graph():
    def floats(*shape):
        return TensorType(DType.F32, shape)

    product = work(Graph.trace(lambda a, b: build.matmul(a, b) + 1, [floats(2, 3), floats(3, 5)]))
    assert (product.op, product.flops, product.bytes) == ("matmul", 2 * 30 + 10, 4 * 31)
    conv = work(Graph.trace(build.conv, [floats(1, 6, 6, 2), floats(3, 3, 2, 7)]))
    assert conv.flops == 2 * (4 * 4 * 7) * (3 * 3 * 2)
    rows = work(Graph.trace(build.gather, [floats(1000, 10), integers(2)]))
    assert (rows.op, rows.bytes) == ("gather", 80 + 16 + 80)


def measured(rounds=(), **outputs):
    return Measurement("", 1, rounds, 0, 0, {name: np.array(y) for name, y in outputs.items()})


def test_speedup_compares_within_rounds_against_the_faster_peer():
    ours = measured([[1, 1, 9], [10], [100]])
    slow, fast = measured([[5], [50], [500]]), measured([[2], [30], [1]])
    assert ours.speedup_over([slow]) == 5
    assert ours.speedup_over([slow, fast]) == 2


def test_errors_are_relative_and_nothing_hides_them():
    reference = measured(y=[10, np.nan, -np.inf], z=[0])
    assert measured(y=[11, np.nan, -np.inf], z=[0]).error_from(reference) == pytest.approx(0.1)
    for wrong in ([np.nan, np.nan, -np.inf], [10, 0, -np.inf], [10, np.nan, np.inf], [10]):
        assert replace(reference, outputs={"y": np.array(wrong)}).error_from(reference) == math.inf
    assert measured(other=[1]).error_from(reference) == math.inf


def test_an_engine_that_fails_is_named(tmp_path):
    with pytest.raises(BenchError, match=r"ngbuild failed: .* is not an artifact"):
        measure([("ngbuild", tmp_path)], {}, 1)


def test_bench_prints_tables_and_writes_a_trace(built):
    run = built.command("bench", "net", "--profile", "--trace", "out/trace.json", *BRIEFLY)
    assert run.status == 0, run.output
    for expected in ("p99 ms", "peak MB", "GFLOP/s", "matmul", "a!", "The kernels add up to"):
        assert expected in run.output
    events = json.loads((built / "out/trace.json").read_text())["traceEvents"]
    assert all(event["ph"] == "X" and event["dur"] >= 0 for event in events)
    assert {"a!", "c!", "e!"} <= {node for event in events for node in event["args"]["nodes"]}


@pytest.mark.parametrize("peer", ["onnxruntime", "openvino"])
def test_bench_compares_with_a_peer(built, peer):
    if not find_spec(peer):
        pytest.skip(f"{peer} is not installed")
    save_float_model(built / "plain.onnx")
    np.savez(built / "x.npz", x=np.ones((2, 3)))
    options = "--against", peer, "-i", "x.npz", "--threads", "1", "--profile", "--json"
    run = built.command("bench", "plain.onnx", "-d", "batch=2", *options, *BRIEFLY)
    assert run.status == 0, run.output
    document = json.loads(run.output[run.output.index("{") :])  # after the build's notice
    assert list(document["engines"]) == ["ngbuild", peer] and document["threads"] == 1
    assert document["engines"][peer]["difference"] < 2e-4
    percentiles = list(document["engines"]["ngbuild"]["latency_seconds"].values())
    assert percentiles == sorted(percentiles)
    assert sum(op["share"] for op in document["profile"]["ops"]) == pytest.approx(1)
    assert list(document["profile"]["limits"]["gflops_per_second"]) == ["float32"]


def test_three_terms_of_bytes_count_as_one_product_on_vectors():
    plain, tiles = NAMED["x86-64-v4-vnni"], NAMED["x86-64-v4-amx"]
    assert probes.arithmetic(tiles, "int8x3").amount * 3 == probes.arithmetic(plain, "int8").amount


def test_a_kernel_is_held_to_the_limit_of_its_own_arithmetic(tmp_path):
    methods = [*STORAGE, *FLOAT_METHODS, "int8x3"]
    kernels = [Counter("", f"matmul:{x}", "", (), 10**9, 0, seconds=1) for x in methods]
    limits = measure_limits(Manifest.read(lookup(tmp_path)), Profile(tuple(kernels), (), 1), 1)
    speeds = [limits.gflops_per_second[method] for method in methods]
    assert list(map(limits.share, kernels)) == pytest.approx([1 / speed for speed in speeds])
    assert all(0 < rate < 1e5 for rate in (*speeds, limits.gigabytes_per_second))


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["nte"], 2, "did you mean"),
        (["net", "--against", "onnxruntim"], 2, "did you mean"),
        (["net", "--seconds", "nan"], 2, "not a number of seconds"),
        (["artifacts/net/cpu", "--against", "openvino"], 2, "name it by --onnx"),
        (["net", "-i", "wrong.npz"], 1, "has shape (3,), but was built for (2, 6)"),
    ],
)
def test_bench_explains_mistakes(built, arguments, status, message):
    np.savez(built / "wrong.npz", x=np.ones(3))
    run = built.command("bench", *arguments)
    assert run.status == status and message in run.output, run.output


@pytest.mark.slow
def test_the_speed_benchmark_reports_each_model_and_each_failure(tmp_path):
    for name in ("good", "broken"):
        (tmp_path / name).mkdir()
        np.savez(tmp_path / name / "inputs.npz", x=np.ones((5, 3), np.float32))
    save_float_model(tmp_path / "good" / "model.onnx")
    (tmp_path / "broken" / "model.onnx").touch()
    command = [sys.executable, ROOT / "benchmarks" / "speed.py", tmp_path, "--no-openvino"]
    command += ["--rounds", "1", "--starts", "1", "--threads", "1"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 1 and "broken: the build failed" in result.stderr
    assert [line.split()[0] for line in result.stdout.splitlines()[-2:]] == ["good", "geometric"]
