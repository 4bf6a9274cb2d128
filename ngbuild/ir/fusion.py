"""What the body of a fusion may hold: the contract between the `fuse` pass and the backends.

A body has one output and at most one *anchor*, the op that dictates its loops. Every other op is
*elemental*: any one element of it can be computed on its own, on demand. Those that depend on the
anchor form its *epilogue*, and turn each of its elements into exactly one element of the output.

On CPUs, the `chain` pass may also nest a whole fusion in a body, as the image that a window reads.
"""

from enum import Enum, auto

from ngbuild.ir.graph import Graph, Node, Value
from ngbuild.ir.op import Kind


class Access(Enum):
    """How an op reads an operand, which limits what may be fused in front of it."""

    ONCE = auto()  # each element about once: any elemental op
    REPEATED = auto()  # views only, as arithmetic would be repeated too
    MEMORY = auto()  # through pointers: nothing


_READ_MEMORY = (
    "packed_matmul",
    "quantised_matmul",
    "packed_conv",
    "winograd_conv",
    "conv",
    "reduce_window",
    "scan",
)
_READ_REPEATEDLY = ("matmul", "fold_window", "select_and_scatter", "argsort")
_REVISIT_THEIR_OUTPUT = ("scatter", "select_and_scatter", "update_slice", "argsort")


def is_pointwise(node: Node) -> bool:
    return node.op.kind is Kind.ELEMENTWISE or node.op.name == "gelu"


def is_elemental(node: Node) -> bool:
    return (
        is_pointwise(node)
        or node.op.kind is Kind.VIEW
        or node.op.name in ("gather", "iota", "constant")
    )


def anchor_of(body: Graph) -> Node | None:
    return next((node for node in reversed(body.nodes) if not is_elemental(node)), None)


def updated_parameter(body: Graph) -> Value | None:
    """The parameter of which the body changes only a part.

    The kernel writes just that part: the plan sees to it that the output already holds the rest.
    """
    last = body.outputs[0].node
    updates = last.op.name in ("scatter", "update_slice") and last.operands[0] in body.parameters
    return last.operands[0] if updates else None


def takes_epilogue(anchor: Node) -> bool:
    """Whether the anchor makes each element once, in few enough places to repeat code there."""
    fills_first = anchor.op.name == "pad" and any(anchor["interior"])
    return not (anchor.op.name in _REVISIT_THEIR_OUTPUT or fills_first or len(anchor.operands) > 8)


def access(node: Node, position: int) -> Access:
    name = node.op.name
    if name in _READ_MEMORY:
        return Access.MEMORY
    if name == "broadcast":
        grows = node.result.type.size > node.operands[0].type.size
        return Access.REPEATED if grows else Access.ONCE
    if name in _READ_REPEATEDLY or name == "gather" or (name, position) == ("pad", 1):
        return Access.REPEATED
    return Access.ONCE


def is_alias(node: Node) -> bool:
    """Whether the result is one unbroken run of its operand's memory, and so needs no kernel."""
    if node.op.name != "slice":
        return node.op.name == "reshape"
    whole, part = node.operands[0].shape, node.result.shape
    first = next((axis for axis, length in enumerate(part) if length > 1), len(part))
    return part[first + 1 :] == whole[first + 1 :] and node["strides"][first : first + 1] in (
        (),
        (1,),
    )
