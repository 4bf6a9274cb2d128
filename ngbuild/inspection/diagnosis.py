"""Say what made an artifact wrong, and find a small model that goes wrong in the same build."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace
from itertools import chain

from ngbuild.emit.backend import StagedBackend
from ngbuild.errors import NgbuildError
from ngbuild.inspection.kernels import kernel_name
from ngbuild.inspection.snapshot import Snapshot, inspecting, with_source
from ngbuild.ir import Graph, Module
from ngbuild.ir.graph import origins_of
from ngbuild.ir.interpreter import Interpreter
from ngbuild.ir.model import Model
from ngbuild.passes.memory.work import work
from ngbuild.pipeline.spec import InMemory, ModelSpec
from ngbuild.pipeline.targets import Target
from ngbuild.verification import kernels
from ngbuild.verification.cases import FAULTS
from ngbuild.verification.compare import compare, rounding_noise, worst
from ngbuild.verification.excerpts import Excerpt, excerpts
from ngbuild.verification.metrics import Criteria
from ngbuild.verification.passes import first_wrong_pass, values_and_lengths
from ngbuild.verification.subject import Case, call, load_files

_NOISE_MARGIN = 4  # one sample of the noise is only a rough measure of it


@dataclass(frozen=True)
class Diagnosis:
    finding: str
    origins: Sequence[int] = ()
    reproducer: Excerpt | None = None


def diagnose(snapshot: Snapshot, case: Case, tolerance: float) -> Diagnosis:
    subject = snapshot.subject

    def agrees(within: float) -> bool:
        return all(result.agrees for result in compare(subject, case, Criteria("error", within)))

    if agrees(tolerance):
        return Diagnosis(
            "the artifact agrees with the interpreter on the imported graph, so no pass or kernel "
            "is at fault: the import and onnxruntime read or round the model differently"
        )
    noise = rounding_noise(subject, case)
    limit = max(tolerance, _NOISE_MARGIN * noise)
    if agrees(limit):
        return Diagnosis(
            f"rounding alone moves this model's outputs by {noise:.2g}, as is common in quantised "
            f"models, so no pass or kernel can be blamed: a tolerance of {limit:.2g} would allow "
            "it, but --original or --metric cosine suits such a model better"
        )
    later = snapshot.passes[snapshot.passes.index(snapshot.unoptimised) + 1 :]
    modules = ((name, snapshot.module(name)) for name in later)
    if wrong := first_wrong_pass(subject, case, modules, limit):
        candidates = excerpts(subject, case, snapshot.names, wrong.origins)
        finding = f"the pass {wrong.name} is the first to change the results"
        return Diagnosis(finding, wrong.origins, _first_failing(snapshot, candidates, limit))
    if not snapshot.has_kernels:
        return Diagnosis("every pass is right, so the weights file or the backend is wrong")
    return _diagnose_code(snapshot, case, limit)


def _diagnose_code(snapshot: Snapshot, case: Case, tolerance: float) -> Diagnosis:
    subject, fused = snapshot.subject, snapshot.module(snapshot.passes[-1])
    graph = fused.graphs[case.variant]
    try:
        with inspecting(*probing(snapshot, case.variant), trial=True) as probe:
            probed = call(load_files(probe.files), case.inputs)
    except FAULTS as error:
        return Diagnosis(f"every pass is right, but a kernel reports a fault: {error}")
    interpreter = subject.interpreter(fused)
    if wrong := kernels.first_wrong_kernel(interpreter, graph, case.inputs, probed, tolerance):
        body: Graph = wrong.node["body"]
        origins, facts = origins_of([wrong.node]), work(body)
        _, lengths = values_and_lengths(interpreter, graph, case.inputs)
        alone = Excerpt.of(body, wrong.operands, lengths, subject, snapshot.names)
        candidates = chain([alone], excerpts(subject, case, snapshot.names, origins))
        finding = (
            f"every pass is right, and the kernel {kernel_name(wrong.node)} ({facts.op} "
            f"{facts.signature}) is the first to differ from its graph, by {wrong.error:.2g}"
        )
        return Diagnosis(finding, origins, _first_failing(snapshot, candidates, tolerance))
    if worst(probed, case.expected) <= tolerance:
        return Diagnosis(
            "every pass and kernel is right, and so is the model if no memory is reused: "
            "plan-memory, the link or the thread pool is wrong"
        )
    return Diagnosis("every pass and kernel is within the tolerance, but their errors add up")


def probing(snapshot: Snapshot, variant: int) -> tuple[ModelSpec, Target]:
    """What builds the probe of one variant: see `verification.kernels`."""
    graph = snapshot.final(variant)
    fused = Module((graph,), snapshot.module(snapshot.passes[-1]).weights_program)
    count = len(graph.results) + len(list(kernels.launches(graph)))
    inputs, outputs = (tuple(map(str, range(n))) for n in (len(graph.parameters), count))
    names = replace(snapshot.names, inputs=inputs, outputs=outputs, axes=())
    weights = tuple(snapshot.subject.weights)
    backend = copy(snapshot.target.backend)
    assert isinstance(backend, StagedBackend)  # a split one has no kernels of its own
    backend.lowering = [f"{kernels.__name__}:probe"]
    target = replace(snapshot.target, backend=backend)
    return _built_like(snapshot, Model(fused, names, weights), ()), target


def _first_failing(
    snapshot: Snapshot, candidates: Iterable[Excerpt], tolerance: float
) -> Excerpt | None:
    """Only what has been built and seen to fail is called a reproducer."""
    for excerpt in candidates:
        model, inputs = excerpt.model, excerpt.inputs
        expected = Interpreter(model.weights).run(model.module.graphs[0], *inputs)
        spec = _built_like(snapshot, model, snapshot.spec.passes.order)
        with (
            suppress(NgbuildError),  # a kernel's body need not suit the passes
            inspecting(spec, snapshot.target, trial=True) as trial,
        ):
            results = compare(
                trial.subject, Case(0, inputs, expected), Criteria("error", tolerance)
            )
            if not all(result.agrees for result in results):
                return excerpt
    return None


def _built_like(like: Snapshot, model: Model, optimisations: tuple[str, ...]) -> ModelSpec:
    passes = replace(like.spec.passes, order=optimisations)
    return replace(with_source(like.spec, InMemory(model)), passes=passes)
