"""What the maths compiles to, on every target."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from ngbuild.emit.cpu.llvm import assembly, compile_object
from ngbuild.emit.cpu.target import TARGETS
from ngbuild.emit.maths import coefficients, elementwise, exp_nonpositive
from ngbuild.ir import DType
from tests.maths.kernels import source, undefined_symbols, uses


def every_op(dtype, lanes):
    def function(*operands):
        return [elementwise(op, *operands[-arity:], **attrs) for op, arity, attrs in uses(dtype)]

    return source(function, [DType.BOOL, dtype, dtype], lanes)[0]


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
@pytest.mark.parametrize("dtype", [DType.F16, DType.F32, DType.F64, DType.U64, DType.I8], ids=str)
def test_no_library_is_called(dtype, target):
    assert undefined_symbols(compile_object(every_op(dtype, 2), target)) == []


@pytest.mark.slow
@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
@pytest.mark.parametrize("dtype", DType, ids=str)
@pytest.mark.parametrize("lanes", [1, 3, 16])
def test_no_library_is_called_at_other_widths(lanes, dtype, target):
    assert undefined_symbols(compile_object(every_op(dtype, lanes), target)) == []


def test_three_lanes_narrow_to_bytes_on_aarch64():
    text, _ = source(lambda x: [elementwise("convert", x, dtype=DType.I8)], [DType.I64], 3)
    assert undefined_symbols(compile_object(text, TARGETS["aarch64"])) == []


def test_a_library_call_would_be_noticed():
    text = "define float @f(float %x) {\n %y = frem float %x, 3.0\n ret float %y\n}"
    assert undefined_symbols(compile_object(text, TARGETS["aarch64"])) == ["fmodf"]


def vector_instructions(function, name):
    """The names of all but those that load, store, copy or clear."""
    target = TARGETS[name]
    text = assembly(source(lambda x: [function(x)], [DType.F32], target.lanes)[0], target)
    lines = re.findall(r"^\tv?(\w+)\t(.*%[xyz]mm.*)", text, re.MULTILINE)
    return [
        op
        for op, operands in lines
        if not re.search("mov|broadcast", op)
        and not ("xor" in op and len(set(operands.split(", "))) == 1)
    ]


@pytest.mark.parametrize("name", ["x86-64-v2", "x86-64-v3", "x86-64-v4"])
def test_clipping_to_constants_takes_one_instruction_a_side(name):
    def clip(x):
        low, high = x.builder.constant(0, x.dtype), x.builder.constant(6, x.dtype)
        return elementwise("min", high, elementwise("max", x, low))

    assert vector_instructions(clip, name) == ["maxps", "minps"]


@pytest.mark.parametrize(
    ("function", "budget"),
    [
        (exp_nonpositive, 11),
        (lambda x: elementwise("exp", x), 18),
        (lambda x: elementwise("sigmoid", x), 16),
        (lambda x: elementwise("tanh", x), 17),
        (lambda x: elementwise("erf", x), 18),
        (lambda x: elementwise("gelu", x, approximate=False), 17),
        (lambda x: elementwise("gelu", x, approximate=True), 18),
        (lambda x: elementwise("log", x), 26),
        (lambda x: elementwise("pow", x, x.builder.constant(3, x.dtype)), 20),
    ],
)
def test_hot_functions_stay_short(function, budget):
    assert 0 < len(vector_instructions(function, "x86-64-v3")) <= budget


@pytest.mark.slow
def test_the_tool_reproduces_the_coefficients():
    tool = Path(__file__).parents[2] / "tools" / "fit_polynomials.py"
    printed = subprocess.run([sys.executable, tool], capture_output=True, text=True, check=True)
    assert printed.stdout == Path(coefficients.__file__).read_text()
