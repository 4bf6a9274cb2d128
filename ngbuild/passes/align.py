"""Make every tensor whose size is a multiple of 16 bytes start at one, as GPU kernels assume.

Buffers, weights and the steps of a scan do so by themselves. Only a slice that is an alias may not,
and such a slice becomes a copy.
"""

import math
from dataclasses import dataclass

from ngbuild.ir import Graph, Module, Node
from ngbuild.ir.graph import apply
from ngbuild.ir.rewrite import Replacement, map_bodies, transform

_ALIGNMENT = 16


def _align(node: Node) -> Replacement:
    if node.op.name == "scan":
        return map_bodies(node, lambda body: transform(body, _align)).results
    if node.op.name != "slice" or not (size := node.result.type.nbytes) or size % _ALIGNMENT:
        return None
    (whole,) = node.operands
    first = sum(start * math.prod(whole.shape[i:]) for i, start in enumerate(node["starts"], 1))
    if whole.type.nbytes % _ALIGNMENT == first * whole.dtype.itemsize % _ALIGNMENT == 0:
        return None
    body = Graph.trace(lambda x: node.with_operands([x]).result, [whole.type])
    return apply("fusion", whole, body=body)


@dataclass(frozen=True)
class Align:
    def __call__(self, module: Module) -> Module:
        return module.map(lambda graph: transform(graph, _align))
