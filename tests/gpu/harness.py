"""The GPU that the tests run on, real or not, and artifacts made for it without a store."""

import hashlib
import io
import tempfile
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from ngbuild.emit.gpu import nvrtc
from ngbuild.emit.gpu.cuda import kernel_source
from ngbuild.emit.gpu.target import TARGETS, newest_for
from ngbuild.emit.weights import write_weights
from ngbuild.passes import GPU_LOWERING, OPTIMISATIONS
from ngbuild.passes.plan_memory import plan_memory
from ngbuild.runtime import load
from ngbuild.runtime.cuda.device import Device
from ngbuild.runtime.cuda.launches import Launches
from ngbuild.runtime.manifest import MANIFEST, File, Manifest, Tensor, Variant
from tests.backend.compiling import run_passes

compile_cuda = cache(nvrtc.compile_cuda)


@dataclass
class Gpu:
    standin: object  # None on hardware

    @property
    def device(self):
        return Device.open(0)

    @property
    def target_name(self):
        return newest_for(self.device.capability)

    def learn(self, sources):
        if self.standin:
            self.standin.learn(sources)

    def learn_store(self, store):
        """Find the kernels that real builds have emitted."""
        blobs = (path for path in Path(store).rglob("*") if path.is_file())
        self.learn([path.read_text() for path in blobs if _is_source(path)])

    def write(self, folder, module, weights=(), *, passes=None, precision="fp32", **changes):
        """`changes` are to the description of the target."""
        target = replace(TARGETS[self.target_name], **changes)
        module = run_passes(module, OPTIMISATIONS + GPU_LOWERING if passes is None else passes)
        plan, kernels = plan_memory(module)
        emitted = {name: kernel_source(body, target, precision) for name, body in kernels.items()}
        self.learn([source for source, _ in emitted.values()])
        stored = io.BytesIO()
        write_weights(module.weights_program, weights, stored)
        launches = Launches.of(plan, {name: grids for name, (_, grids) in emitted.items()})
        contents = {"launches": launches.dump(), "weights": stored.getvalue()}
        for name, (source, _) in emitted.items():
            compiled = compile_cuda(source, target.architecture)
            assert not compiled.warnings, compiled.warnings[:2000]
            contents |= {f"cubin/{name}": compiled.cubin, f"ptx/{name}": compiled.ptx}

        files = {}
        for role, data in contents.items():
            files[role] = File.for_role(role, len(data), hashlib.sha256(data).hexdigest())
            Path(folder, files[role].name).write_bytes(data)
        sides = [(_tensors("x", g.parameters), _tensors("y", g.outputs)) for g in module.graphs]
        variants = tuple(Variant(*pair) for pair in sides)
        manifest = Manifest("cuda", self.target_name, variants, files, "", (target.architecture,))
        Path(folder, MANIFEST).write_bytes(manifest.dump())
        return folder

    def compile(self, module, weights=(), **options):
        with tempfile.TemporaryDirectory() as folder:
            return load(self.write(folder, module, weights, **options))

    def run(self, example, module, **options):
        return self.compile(module, example.weights, **options)(*example.inputs)


def _is_source(path):
    start = b'extern "C" __global__'
    with path.open("rb") as file:
        return file.read(len(start)) == start


def _tensors(prefix, values):
    return tuple(Tensor(f"{prefix}{i}", x.shape, x.dtype.numpy.name) for i, x in enumerate(values))
