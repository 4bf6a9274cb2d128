"""Compile a function of registers into a loop over arrays, and run it."""

import ctypes
import io
import math
from itertools import product

import llvmlite.binding as llvm
import numpy as np
from elftools.elf.elffile import ELFFile

from ngbuild.emit.cpu.llvm import compile_object
from ngbuild.emit.cpu.printer import print_kernel
from ngbuild.emit.cpu.target import TARGETS, resolve
from ngbuild.emit.loop import Builder, Index
from ngbuild.emit.maths.table import LOWERINGS
from ngbuild.errors import GraphError
from ngbuild.ir import DType, TensorType
from ngbuild.ir.ops import OPS

HOST = resolve("cpu")
RUNNABLE = {
    name: target
    for name, target in TARGETS.items()
    if target.triple == HOST.triple and set(target.features) <= set(HOST.features)
}
_TASK = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)


def uses(dtype):
    """Each (op, arity, attributes) that the type rules accept. Of three, the first is a bool."""
    choices = {
        "convert": [{"dtype": to} for to in DType],
        "bitcast": [{"dtype": to} for to in DType],
        "check_index": [{"size": 5}],
        "gelu": [{"approximate": False}, {"approximate": True}],
    }
    types = [TensorType(DType.BOOL, ()), TensorType(dtype, ()), TensorType(dtype, ())]
    for op, arity in product(LOWERINGS, (1, 2, 3)):
        for attrs in choices.get(op, [{}]):
            try:
                OPS[op].infer(*types[-arity:], **attrs)
            except (GraphError, TypeError):
                continue
            yield op, arity, attrs


def undefined_symbols(code):
    symbols = ELFFile(io.BytesIO(code)).get_section_by_name(".symtab").iter_symbols()
    return [symbol.name for symbol in symbols if symbol.name and symbol["st_shndx"] == "SHN_UNDEF"]


def source(function, dtypes, lanes, steps=1):
    """Return LLVM text, and the registers that the function gave: it returns a list of them."""
    builder = Builder()
    pointers = [builder.argument(dtype) for dtype in dtypes]
    with builder.phase(1):
        for step in builder.loop(0, steps):
            results = function(
                *(builder.load(p, step * lanes + Index.lane(lanes)) for p in pointers)
            )
            for result in results:
                place = step * result.lanes + Index.lane(result.lanes)
                builder.store(builder.argument(result.dtype), place, result)
    return print_kernel(builder.kernel, "kernel"), results


class Program:
    """A compiled function of arrays of one length. `fault` is what its last run reported."""

    def __init__(self, function, dtypes, length, lanes=8, target=HOST):
        self.length, self.lanes, self.steps = length, lanes, math.ceil(length / lanes)
        text, self.results = source(function, dtypes, lanes, self.steps)
        code = compile_object(text.replace("= hidden constant", "= constant"), target)
        machine = llvm.Target.from_triple(target.triple).create_target_machine()
        self.engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
        self.engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self.engine.finalize_object()
        table = (ctypes.c_uint64 * 4).from_address(self.engine.get_global_value_address("kernel"))
        self.task = _TASK(table[3])

    def __call__(self, *arrays):
        padded = [np.resize(array, self.steps * self.lanes) for array in arrays]
        outputs = [np.empty(self.steps * x.lanes, x.dtype.numpy) for x in self.results]
        arguments = np.array([array.ctypes.data for array in padded + outputs], np.uint64)
        frame = np.zeros(5, np.int64)
        self.task(arguments.ctypes.data, frame.ctypes.data, 0)
        self.fault = tuple(frame[2:].tolist())
        return [output[: self.length] for output in outputs]


def compiled_for(function, arrays, **options):
    return Program(function, [DType.of(x.dtype) for x in arrays], len(arrays[0]), **options)


def run(function, *arrays, **options):
    program = compiled_for(function, arrays, **options)
    results = program(*arrays)
    assert program.fault == (0, 0, 0)
    return results
