"""What to build: the meaning of a pipeline file, or of the arguments of `compile`."""

import math
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import field
from pathlib import Path
from typing import Annotated, Any

from ngbuild.errors import PipelineError
from ngbuild.frontends.options import LARGEST_CONSTANT, ImportOptions
from ngbuild.keys.document import Entry
from ngbuild.keys.forms import (
    NATURAL,
    PATH,
    PATHS,
    TEXT,
    Form,
    by_name,
    choice,
    either,
    keys_of,
    record,
    some,
)
from ngbuild.passes import FUNCTION
from ngbuild.pipeline.limits import Limits
from ngbuild.pipeline.passes import PASSES, Passes
from ngbuild.pipeline.targets import TARGETS
from ngbuild.records import frozen

PRECISIONS = ("fp32", "fast", "bf16")
QUANTISATIONS = ("int8", "int4")
METRICS = ("error", "cosine", "top1", "distance")
REFERENCES = ("interpreter", "onnxruntime", "pytorch")
_HUB_FILE = re.compile(r"hf://([\w.-]+/[\w.-]+)(?:@(refs/pr/\d+|[^/]+))?(?:/(.*[^/])?)?")


@frozen
class HubFile:
    repository: str
    revision: str
    file: str  # empty for the repository's checkpoint

    def __str__(self) -> str:
        return f"hf://{self.repository}@{self.revision}/{self.file}".removesuffix("/")


@frozen
class Function:
    reference: str  # module:name


@frozen
class InMemory:
    value: object  # an ngbuild.Graph, an onnx.ModelProto, an imported Model or one of PyTorch's


Source = Path | HubFile | Function | InMemory


def parse_source(text: str, folder: Path) -> Source:
    if text.lower().startswith("hf:"):
        match = _HUB_FILE.fullmatch("hf" + text[2:].replace("\\", "/"))
        if not match or (match[3] and {"", ".", ".."} & set(match[3].split("/"))):
            raise PipelineError(f"{text!r} is not of the form hf://ORG/REPO[@REVISION][/FILE]")
        return HubFile(match[1], match[2] or "main", match[3] or "")
    if re.match(r"\w\w+://", text):
        raise PipelineError(f"{text!r} cannot be fetched: give a local file, or an hf:// URL")
    if not text or re.search("[\0-\x1f]", text):  # "models\new.onnx" holds a line break
        raise PipelineError(f"{text!r} is not a file name: in a path, write / for \\")
    path = folder / os.path.expanduser(text)
    if os.path.exists(path):
        return path
    if FUNCTION.fullmatch(text):
        return Function(text)
    return folder / os.path.expanduser(text.replace("\\", "/"))


def parse_tolerance(text: str) -> float:
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise PipelineError(f"{text!r} is not a tolerance: give a number such as 1e-3")


# YAML 1.1 takes 1e-3 for a string.
_TOLERANCE = either(
    {"type": "number", "minimum": 0}, TEXT.schema | {"pattern": r"^[\d.]+[eE]-?\d+$"}
)


def _per_output(form: Form) -> Form:
    """One value for all outputs, or a mapping of their names."""
    named = by_name(form)
    return Form(
        either(form.schema, named.schema), lambda x: (named if x.is_mapping else form).read(x)
    )


@frozen
class Gradient:
    of: Annotated[str, TEXT, "The output to differentiate."]
    wrt: Annotated[
        tuple[str, ...],
        Form(some(TEXT.schema, minItems=1), Entry.names),
        "Inputs or weights. Each adds an output grad/NAME.",
    ]

    def __post_init__(self) -> None:
        if not self.wrt:
            raise PipelineError("it needs `wrt`, a list of inputs or weights")


@frozen
class Verification:
    against: Annotated[str, choice("reference", REFERENCES), "The reference."] = REFERENCES[0]
    inputs: Annotated[Path | None, PATH, "An .npz file, in place of generated inputs."] = None
    tolerance: Annotated[
        float | Mapping[str, float] | None,
        _per_output(Form(_TOLERANCE, lambda entry: parse_tolerance(entry.text()))),
        "The most that the metric may be. For the error, the default is the precision's promise.",
    ] = None
    seed: Annotated[int, NATURAL, "For the generated inputs."] = 0
    targets: Annotated[tuple[str, ...], TARGETS, "Those to verify. The default is all."] = ()
    metric: Annotated[
        str | Mapping[str, str] | None,
        _per_output(choice("metric", METRICS)),
        "How outputs are compared. The error is the largest difference over the largest magnitude.",
    ] = None
    original: Annotated[
        Path | None, PATH, "The float model that the source was made from, for the metric distance."
    ] = None


_VERIFICATION = record(Verification, short="against")


def _verification(entry: Entry) -> Any:
    if not entry.is_mapping and isinstance(switch := entry.plain(), bool):
        return Verification() if switch else None
    return _VERIFICATION.read(entry)


@frozen
class ModelSpec:
    """A model's keys are the annotated fields here, and those of `ImportOptions`."""

    name: str
    source: Annotated[
        Source,
        Form(TEXT.schema, lambda entry: parse_source(entry.text().strip(), entry.scope["folder"])),
        "A file or folder, hf://ORG/REPO[@REVISION][/FILE], or package.module:function.",
    ]
    project: Path  # where the user's modules are
    targets: Annotated[tuple[str, ...], TARGETS, "What to build for. cpu is this machine."] = (
        "cpu",
    )
    precision: Annotated[
        str,
        choice("precision", PRECISIONS),
        "The least accuracy of products: float32's, TF32's (fast) or bfloat16's.",
    ] = "fp32"
    prefer: Annotated[
        str,
        choice("preference", ("speed", "size")),
        "size forgoes the methods that make the weights larger.",
    ] = "speed"
    quantize: Annotated[
        str | None,
        choice("quantisation", QUANTISATIONS),
        "Store the weights of products and embeddings in 8 or about 4 bits.",
    ] = None
    weights: Annotated[
        Path | None, PATH, "A safetensors or npz file, whose tensors replace the source's by name."
    ] = None
    needs: Annotated[
        tuple[Path, ...], PATHS, "Files that its function or passes read. doit makes them first."
    ] = ()
    grad: Annotated[Gradient | None, record(Gradient), "Add gradients to the outputs."] = None
    verify: Annotated[
        Verification | None,
        Form(either({"type": "boolean"}, _VERIFICATION.schema), _verification),
        "Publish an artifact only if it agrees with a reference.",
    ] = None
    passes: Annotated[Passes, PASSES, "Reorder, add, disable and configure passes."] = field(
        default_factory=Passes
    )
    limits: Annotated[Limits, record(Limits), "On work at build time."] = field(
        default_factory=Limits
    )
    imports: ImportOptions = field(default_factory=ImportOptions)
    places: Mapping[str, str] = field(default_factory=dict)  # of its keys, for later errors


# No manifest lists these among its options: they name local files, or have no say in an artifact.
UNRECORDED = {"name", "source", "project", "targets", "weights", "needs", "verify", "limits"}
_IMPORT_KEYS = keys_of(ImportOptions)
MODEL_KEYS = keys_of(ModelSpec) | _IMPORT_KEYS


def model_spec(
    name: str, project: Path, given: Mapping[str, Any], places: Mapping[str, str]
) -> ModelSpec:
    """`given` has values for some of `MODEL_KEYS`."""
    options = {key: x for key, x in given.items() if key in _IMPORT_KEYS}
    most = given.get("limits", Limits()).constants
    imports = ImportOptions(**options, largest_constant=most if most > LARGEST_CONSTANT else None)
    own = {key: x for key, x in given.items() if key not in _IMPORT_KEYS}
    return ModelSpec(name, project=project, imports=imports, places=places, **own)
