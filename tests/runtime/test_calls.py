"""What a caller may pass to a loaded model, and what comes back."""

import numpy as np
import pytest

from ngbuild.errors import DivisionByZeroError, IndexOutOfRangeError, InputError
from ngbuild.runtime import load
from ngbuild.runtime.arrays import conform
from tests.runtime.toys import HOST, TABLE, check_lookup, lookup, lookup_inputs


@pytest.fixture(scope="module", params=[HOST, "interpreter"], ids=["cpu", "interpreter"])
def model(request, tmp_path_factory):
    return load(lookup(tmp_path_factory.mktemp("model"), lengths=(64, 4), target=request.param))


def test_it_describes_itself(model):
    assert model.inputs == (("ids", (64,), np.int64), ("scale", (64,), np.int64))
    assert [output.name for output in model.outputs] == ["rows", "scaled"]
    assert [variant.outputs[0].shape for variant in model.variants] == [(64,), (4,)]
    assert "ids: int64[64]" in repr(model)


def test_shapes_pick_the_variant(model):
    for length in (4, 64, 4):
        check_lookup(model, length=length)


def test_outputs_come_in_graph_order_and_belong_to_the_caller(model):
    inputs = lookup_inputs()
    first = model.run(dict(reversed(inputs.items())))
    second = model(*lookup_inputs(seed=1).values())
    assert list(first) == ["rows", "scaled"] and type(second) is tuple
    assert all(y.flags.owndata and y.flags.writeable for y in (*first.values(), *second))
    assert np.array_equal(first["rows"], TABLE[inputs["ids"]])


def misaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1)


@pytest.mark.parametrize(
    "disguise",
    [
        lambda x: np.repeat(x, 2)[::2],
        lambda x: x[::-1].copy()[::-1],
        lambda x: np.frombuffer(x.tobytes(), x.dtype),
        lambda x: x.astype(">i8"),
        lambda x: x.astype(np.int32),
        lambda x: x.astype(np.uint64),
        lambda x: x.view(np.recarray),
        misaligned,
        np.ndarray.tolist,
        memoryview,
    ],
)
def test_arrays_in_any_layout_work(model, disguise):
    ids, scale = lookup_inputs().values()
    assert np.array_equal(model(disguise(ids), scale)[0], TABLE[ids])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"scale": None}, "input 'scale' is missing: the model takes 'ids', 'scale'"),
        ({"mask": 0}, "input 'mask' is unknown"),
        ({"ids": None, "id": 0}, "input 'ids' is missing; input 'id' is unknown"),
        ({"ids": np.zeros(5, int)}, r"'ids' has shape \(5,\), but was built for \(64,\) or \(4,\)"),
        ({"ids": np.zeros((1, 64), int)}, r"'ids' has shape \(1, 64\)"),
        ({"ids": np.zeros(4, int)}, r"no variant takes .* built for .*\(64,\).* or .*\(4,\)"),
        ({"ids": np.full(64, 0.5)}, "'ids' must be int64, and converting this float64"),
        ({"ids": np.full(64, 2**63, np.uint64)}, "'ids' must be int64"),
        ({"ids": np.zeros(64, complex)}, "'ids' must be an array of real numbers"),
        ({"ids": "text"}, "'ids' must be an array of real numbers, not of str"),
        ({"ids": [[1], [1, 2]]}, "'ids' is not an array"),
    ],
)
def test_wrong_inputs_are_named(model, changes, message):
    inputs = {name: x for name, x in (lookup_inputs() | changes).items() if x is not None}
    with pytest.raises(InputError, match=message):
        model.run(inputs)


def test_wrong_ways_of_calling(model):
    ids, scale = lookup_inputs().values()
    with pytest.raises(InputError, match="'scale' is missing"):
        model(ids)
    with pytest.raises(InputError, match="got 3 inputs, not 2"):
        model(ids, scale, scale)
    for wrong in ([ids, scale], ids, None):
        with pytest.raises(InputError, match="takes a mapping"):
            model.run(wrong)


@pytest.mark.parametrize(
    ("values", "source", "target", "accepted"),
    [
        ([0.1, 1e300], "f8", "f4", True),
        ([0.5, np.nan, -np.inf], "f4", "f2", True),
        ([0.1], "f4", "f2", False),
        ([2**24], "i8", "f4", True),
        ([2**24 + 1], "i4", "f4", False),
        ([2**53 + 1], "i8", "f8", False),
        ([2**63 - 1], "i8", "f8", False),
        ([-(2**31)], "i8", "i4", True),
        ([2**31], "i8", "i4", False),
        ([-1], "i1", "u8", False),
        ([0, 1], "i8", "?", True),
        ([2], "i8", "?", False),
        ([True], "?", "f4", True),
        ([1.0], "f4", "i8", False),
    ],
)
def test_types_are_converted_only_if_nothing_is_lost(values, source, target, accepted):
    arguments = "x", np.array(values, source), np.dtype(target)
    if accepted:
        assert conform(*arguments).dtype == target
    else:
        with pytest.raises(InputError, match="could change its values"):
            conform(*arguments)


@pytest.mark.parametrize("position", [0, 63])
@pytest.mark.parametrize(
    ("name", "value", "error", "message", "node"),
    [
        ("ids", 100, IndexOutOfRangeError, "index 100 is out of range .* length 100", "embed"),
        ("scale", 0, DivisionByZeroError, "division by zero", "rescale"),
    ],
)
def test_a_fault_leaves_the_model_usable(model, position, name, value, error, message, node):
    inputs = lookup_inputs()
    inputs[name][position] = value
    with pytest.raises(error, match=message) as caught:
        model.run(inputs)
    assert model.target == "interpreter" or f"in node '{node}'" in str(caught.value)
    check_lookup(model)
