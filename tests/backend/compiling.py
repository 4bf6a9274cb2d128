"""Compile a module in this process, with no store: quick, and open to made-up CPU descriptions."""

import dataclasses
import pkgutil
import tempfile
from functools import cache
from pathlib import Path

from ngbuild.emit.cpu import link, llvm
from ngbuild.emit.cpu.backend import Cpu
from ngbuild.emit.cpu.kernel import kernel_source
from ngbuild.emit.cpu.target import resolve
from ngbuild.emit.registry import all_passes
from ngbuild.ir.verify import verify_rewrite
from ngbuild.passes import OPTIMISATIONS
from ngbuild.passes.memory.planner import plan_memory
from ngbuild.runtime import load
from tests.runtime.artifacts import write_artifact

# The same plans anywhere.
HOST = dataclasses.replace(
    resolve("cpu"), l1=32 << 10, l2=512 << 10, spare_adders=False, half_width=False
)

_support_object = cache(link.support_object)
_compile_object = cache(llvm.compile_object)


def run_passes(module, names=OPTIMISATIONS + Cpu.lowering, target=HOST, **options):
    options["target"] = target
    for name in names:
        kind = pkgutil.resolve_name(all_passes()[name])
        fields = {field.name for field in dataclasses.fields(kind)}
        rewritten = kind(**{key: options[key] for key in fields & set(options)})(module)
        verify_rewrite(module, rewritten)
        module = rewritten
    return module


def linked(module, target=HOST):
    plan, kernels = plan_memory(module)
    objects = {
        digest: _compile_object(kernel_source(body, target), target)
        for digest, body in kernels.items()
    }
    return link.link(plan, objects, _support_object(HOST), target)


def load_fused(module, weights=(), target=HOST, threads=None, library=None):
    library = library or linked(module, target)
    with tempfile.TemporaryDirectory() as folder:
        return load(write_artifact(Path(folder), module, weights, target, library), threads=threads)
