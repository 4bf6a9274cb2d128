"""What ngbuild asks at build time."""

from collections.abc import Mapping

from ngbuild.ir import Module, Node
from ngbuild.plugin import Backend
from ngbuild_numpy.printer import EXPRESSIONS, program


class Numpy(Backend):
    def unsupported(self, node: Node) -> str | None:
        if node.op.name not in EXPRESSIONS:
            return "no expression for this op"
        if node.op.name == "div" and not node.result.dtype.is_float:
            return "numpy rounds integer quotients down"
        if (
            node.op.name == "convert"
            and node.operands[0].dtype.is_float
            and node["dtype"].is_integer
        ):
            return "numpy does not saturate"
        if node.op.name == "reduce" and node.operands[0].type.size == 0:
            return "numpy finds no extreme among no elements"
        return None

    def generate(self, module: Module, precision: str) -> Mapping[str, bytes]:
        return {"program.py": program(module).encode()}
