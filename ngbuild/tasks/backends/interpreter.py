"""The target `interpreter`, whose artifact holds the module itself."""

from collections.abc import Sequence

from ngbuild.passes import INTERPRETER_LOWERING
from ngbuild.tasks.backends.interface import Generated, Output, StagedBackend
from ngbuild.tasks.step import Step


class Interpreter(StagedBackend):
    lowering = INTERPRETER_LOWERING

    def steps(self, path: Sequence[str], lowered: Step, precision: str) -> Generated:
        module = Output(lowered, "module")
        return Generated({"module": module}, module, {"backend": "interpreter"})
