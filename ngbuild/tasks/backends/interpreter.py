"""The target `interpreter`, whose artifact holds the module itself."""

from collections.abc import Mapping, Sequence

from ngbuild.errors import PipelineError
from ngbuild.passes import INTERPRETER_LOWERING
from ngbuild.tasks.backends import Backend, Generated, Output
from ngbuild.tasks.step import Step


def backend(name: str, settings: Mapping[str, int]) -> Backend:
    if settings:
        raise PipelineError(f"the target {name} has no settings")
    return Backend(INTERPRETER_LOWERING, None, _generate)


def _generate(path: Sequence[str], lowered: Step, precision: str) -> Generated:
    module = Output(lowered, "module")
    return Generated({"module": module}, module, {"backend": "interpreter"})
