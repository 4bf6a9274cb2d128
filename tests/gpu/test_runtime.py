"""A loaded CUDA model: graphs, device arrays, threads, memory, and what can be wrong."""

import gc
import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from ngbuild.errors import ArtifactError, DeviceMemoryError, InputError
from ngbuild.ir import DType, Graph, Module, TensorType, build
from ngbuild.runtime import load
from ngbuild.runtime.launches import Launches, unroll

HERE = Path(__file__).parent
WEIGHT = np.arange(64, dtype=np.float32).reshape(8, 8)
X, Y = np.random.default_rng(0).integers(-9, 9, (2, 2, 8)).astype(np.float32)


@pytest.fixture(scope="module")
def artifact(gpu, tmp_path_factory):
    def layer(x, y):
        return build.matmul(x, build.weight(0, TensorType.of(WEIGHT))) + y, y

    graphs = (Graph.trace(layer, [TensorType(DType.F32, (rows, 8))] * 2) for rows in (2, 1))
    return gpu.write(tmp_path_factory.mktemp("artifact"), Module(tuple(graphs)), [WEIGHT])


@pytest.fixture
def model(artifact):
    return load(artifact)


@pytest.fixture
def foreign(gpu):
    """Makes device arrays as another library would, which may be late in filling them."""
    device, held = gpu.device, {}

    class Foreign:
        def __init__(self, array, offset=0, own_stream=False, **changes):
            with device.current():
                held[self] = [device.driver.mem_alloc(array.nbytes + offset), array.copy(), None]
                address = int(held[self][0]) + offset
                if own_stream:
                    held[self][2] = device.driver.Stream(1)
                    changes["stream"] = held[self][2].handle
                device.driver.memcpy_htod_async(address, *held[self][1:])
            facts = {"shape": array.shape, "typestr": array.dtype.str, "data": (address, False)}
            self.__cuda_array_interface__ = {"version": 3, **facts, **changes}

    yield Foreign
    with device.current():
        device.wait_for(0)
        held.clear()


def check(outputs, x=X, y=Y):
    np.testing.assert_array_equal(outputs, [x @ WEIGHT + y, y])


def test_results_belong_to_the_caller_and_each_variant_runs(model):
    first, second = model(X, Y), model(X[:1].astype(np.float64), Y[::-1][:1])
    check(first)
    check(second, X[:1], Y[1:])
    with pytest.raises(InputError, match="'x0' has shape"):
        model(X.T, Y)


def test_an_inference_is_one_graph_and_moves_no_weights(standin, model):
    model(X, Y)
    before = type(standin.state).from_buffer_copy(standin.state)
    check(model(Y, X), Y, X)
    after = standin.state
    assert (after.replays, after.captures) == (before.replays + 1, before.captures)
    assert after.direct_launches == 0
    assert after.uploaded - before.uploaded == 3 * 256  # two inputs and the fault record


@pytest.mark.parametrize("options", [{}, {"own_stream": True}, {"offset": 4}, {"strides": (32, 4)}])
def test_device_arrays_go_in_and_out(model, foreign, options):
    outputs = model(foreign(X, **options), Y)
    again = model(*outputs)
    check([y.get() for y in outputs])
    check([y.get() for y in again], X @ WEIGHT + Y)
    facts = outputs[0].__cuda_array_interface__
    assert (facts["shape"], facts["typestr"], facts["stream"]) == ((2, 8), "<f4", None)


def test_the_same_device_arrays_need_no_copy_and_no_new_graph(standin, model, foreign):
    x, y = foreign(X), foreign(Y)
    model(x, y)
    captures, uploaded = standin.state.captures, standin.state.uploaded
    model(x, y)
    assert (standin.state.captures, standin.state.uploaded) == (captures, uploaded + 256)


def test_outputs_outlive_their_model_and_later_calls(artifact, foreign):
    model = load(artifact)
    outputs = [model(foreign(X + i), Y) for i in range(25)]  # more than there are graphs
    del model
    for i, pair in enumerate(outputs):
        check([y.get() for y in pair], X + i)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"typestr": "<i4"}, "must be float32, not int32"),
        ({"strides": (4, 8)}, "must be contiguous"),
        ({"shape": (8, 2)}, r"has shape \(8, 2\)"),
        ({"data": (X.ctypes.data, False)}, "is not on the model's GPU"),
        ({"data": None}, "has a bad __cuda_array_interface__"),
    ],
)
def test_a_wrong_device_array_is_refused(model, foreign, changes, message):
    with pytest.raises(InputError, match=f"'x0' .*{message}"):
        model(foreign(X, **changes), Y)


def test_pytorch_tensors_are_shared(gpu, model):
    if gpu.standin:
        pytest.skip("PyTorch needs a real GPU")
    torch = pytest.importorskip("torch")
    outputs = model(torch.tensor(X).cuda() * 1, torch.tensor(Y).cuda())
    tensors = [torch.as_tensor(y, device="cuda") for y in outputs]
    assert tensors[0].data_ptr() == outputs[0].address
    check([tensor.cpu().numpy() for tensor in tensors])


def test_threads_share_a_model(model):
    def call(i):
        for _ in range(20):
            check(model(X + i, Y), X + i)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(call, range(8)))


@pytest.mark.filterwarnings("error")
def test_any_thread_frees_all_that_a_model_held(standin, artifact):
    gc.collect()
    before, models = standin.state.objects, [load(artifact)]
    models[0](X, Y)
    assert standin.state.objects > before
    with ThreadPoolExecutor(1) as pool:
        pool.submit(models.clear).result()
    assert standin.state.objects == before


def test_too_little_memory_says_how_much_is_needed(standin, artifact, monkeypatch):
    gc.collect()
    with pytest.raises(DeviceMemoryError), monkeypatch.context() as patch:
        patch.setattr(standin.state, "memory", 0)
        load(artifact)  # which gives up the memory kept for outputs
    before = standin.state.objects
    monkeypatch.setattr(standin.state, "memory", standin.state.allocated + 300)
    with pytest.raises(DeviceMemoryError, match=r"intermediate results: [\d,]+ bytes .* 44 of"):
        load(artifact)
    assert standin.state.objects == before


@pytest.mark.parametrize(
    ("capability", "outcome"),
    [(90, 0), (120, 2), (86, "sm_90.* is sm_86: build it for cuda-sm86"), (75, "sm_80 or later")],
)
def test_a_newer_gpu_gets_ptx_and_an_older_one_is_refused(
    gpu, standin, artifact, monkeypatch, capability, outcome
):
    monkeypatch.setattr(standin.state, "capability", capability)
    monkeypatch.setattr(gpu.device, "capability", divmod(capability, 10))
    standin.state.ptx_loads = 0
    if isinstance(outcome, str):
        with pytest.raises(ArtifactError, match=outcome):
            load(artifact)
    else:
        check(load(artifact)(X, Y))
        assert standin.state.ptx_loads == outcome


def test_a_wrong_device_is_refused(artifact):
    with pytest.raises(ArtifactError, match="no CUDA device 99"):
        load(artifact, device=99)
    with pytest.raises(InputError, match="number of a GPU"):
        load(artifact, device="cuda:0")


@pytest.mark.parametrize("pattern", ["launches-*", "*.cubin", "weights-*"])
def test_a_cut_off_file_is_named(artifact, tmp_path, pattern):
    folder = shutil.copytree(artifact, tmp_path / "copy")
    path = next(folder.glob(pattern))
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(ArtifactError, match=f"{path.name} is cut off"):
        load(folder)


def test_the_first_format_of_launches_is_still_read():
    data = (HERE / "launches-format-1.json").read_bytes()
    launches = Launches.parse(data, "it")
    steps = list(unroll(launches.plan.variants[0].steps, [0, 0, 1000, 2000, 3000, 4000]))
    assert [addresses[1] for step, addresses in steps if hasattr(step, "kernel")] == [2000, 2016]
    with pytest.raises(ArtifactError, match="format 2, not 1: upgrade"):
        Launches.parse(json.dumps({**json.loads(data), "format": 2}).encode(), "it")


SCRIPT = """
import os, sys, threading, numpy
from ngbuild.runtime import load
if sys.argv[2]:
    from tests.gpu.standin import StandIn
    state = StandIn(sys.argv[2]).state
{before}
model, x = load(sys.argv[1]), numpy.ones((2, 8), "f")
model(x, x)
{after}
"""
CALLS_FOR_EVER = """
def work():
    while True:
        model(x, x)
threading.Thread(target=work, daemon=True).start()
model(x, x)
raise KeyError("mine")
"""
FORKS = """
if pid := os.fork():
    sys.exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
model(x, x)
"""


def last_words(artifact, standin, before="", after=""):
    script = SCRIPT.format(before=before, after=after)
    command = [sys.executable, "-c", script, artifact, standin.folder if standin else ""]
    done = subprocess.run(command, cwd=HERE.parents[1], capture_output=True, text=True, timeout=120)
    assert done.returncode == 1, done.stderr
    return done.stderr


def test_an_exception_ends_the_process_cleanly(gpu, artifact):
    assert last_words(artifact, gpu.standin, after=CALLS_FOR_EVER).endswith("KeyError: 'mine'\n")


def test_a_forked_process_is_told_why_it_cannot_call(gpu, artifact):
    assert "the method spawn" in last_words(artifact, gpu.standin, after=FORKS)


@pytest.mark.parametrize(
    ("before", "message"),
    [
        ("state.devices = 0", "finds no GPU"),
        ("state.version = 12040", "install driver 580"),
        ("sys.modules['pycuda'] = None", "pip install 'ngbuild[gpu]'"),
    ],
)
def test_what_is_missing_is_named(standin, artifact, before, message):
    assert message in last_words(artifact, standin, before)


def test_a_missing_driver_is_named(standin, artifact):
    if (
        subprocess.run(
            [sys.executable, "-c", "import ctypes; ctypes.CDLL('libcuda.so.1')"],
            capture_output=True,
        ).returncode
        == 0
    ):
        pytest.skip("this machine has a driver")
    assert "no NVIDIA driver" in last_words(artifact, None)
