"""Compile a module in this process, with no store: quick, and open to made-up CPU descriptions."""

import dataclasses
import hashlib
import io
import pkgutil
import tempfile
from functools import cache
from pathlib import Path

from ngbuild.emit.cpu import link, llvm
from ngbuild.emit.cpu.kernel import kernel_source
from ngbuild.emit.cpu.target import resolve
from ngbuild.emit.weights import write_weights
from ngbuild.ir.verify import verify_rewrite
from ngbuild.passes import NATIVE_LOWERING, OPTIMISATIONS, PASSES
from ngbuild.passes.plan_memory import plan_memory
from ngbuild.runtime import load
from ngbuild.runtime.manifest import MANIFEST, File, Manifest, Tensor, Variant

HOST = resolve("cpu")

_support_object = cache(link.support_object)
_compile_object = cache(llvm.compile_object)


def run_passes(module, names=OPTIMISATIONS + NATIVE_LOWERING, target=HOST):
    for name in names:
        kind = pkgutil.resolve_name(PASSES[name])
        needs_target = any(field.name == "target" for field in dataclasses.fields(kind))
        rewritten = (kind(target=target) if needs_target else kind())(module)
        verify_rewrite(module, rewritten)
        module = rewritten
    return module


def load_fused(module, weights=(), target=HOST, threads=None):
    plan, kernels = plan_memory(module)
    objects = {
        digest: _compile_object(kernel_source(body, target), target)
        for digest, body in kernels.items()
    }
    stored = io.BytesIO()
    write_weights(module.weights_program, weights, stored)
    contents = {
        "library": link.link(plan, objects, _support_object(HOST), target),
        "weights": stored.getvalue(),
    }
    variants = tuple(
        Variant(_tensors("x", graph.parameters), _tensors("y", graph.outputs))
        for graph in module.graphs
    )
    with tempfile.TemporaryDirectory() as folder:
        files = {}
        for role, data in contents.items():
            files[role] = File.for_role(role, len(data), hashlib.sha256(data).hexdigest())
            Path(folder, files[role].name).write_bytes(data)
        manifest = Manifest("cpu", "cpu", variants, files, target.triple, target.features)
        Path(folder, MANIFEST).write_bytes(manifest.dump())
        return load(folder, threads=threads)


def _tensors(prefix, values):
    return tuple(Tensor(f"{prefix}{i}", x.shape, x.dtype.numpy.name) for i, x in enumerate(values))
