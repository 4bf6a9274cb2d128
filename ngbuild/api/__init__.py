"""Write graphs in Python, in numpy's habits.

    import ngbuild.api as ng

    graph = ng.Graph()
    x = graph.input("x", (8, 64))
    graph.output("y", ng.relu(x @ graph.weight("w", array)))

Every release keeps the names in `__all__`. The modules beneath this one are not public.
"""

from ngbuild.api.elementwise import (
    arccos,
    arcsin,
    arctan,
    ceil,
    cos,
    cosh,
    erf,
    exp,
    floor,
    fmod,
    log,
    maximum,
    minimum,
    relu,
    sigmoid,
    sign,
    sin,
    sinh,
    sqrt,
    tan,
    tanh,
    trunc_divide,
    where,
)
from ngbuild.api.functional import (
    grad,
    reduce,
    reduce_window,
    scan,
    select_and_scatter,
    stop_gradient,
)
from ngbuild.api.graph import Graph
from ngbuild.api.layers import (
    avg_pool,
    batch_norm,
    batch_statistics,
    conv,
    conv_transpose,
    log_softmax,
    lrn,
    max_pool,
    softmax,
)
from ngbuild.api.movement import (
    broadcast_to,
    concatenate,
    flip,
    one_hot,
    pad,
    replace_slice,
    reverse_sequence,
    stack,
)
from ngbuild.api.reductions import argmax, argmin, max, mean, min, prod, sum, tensordot, var
from ngbuild.api.tensor import Tensor

__all__ = [
    "Graph",
    "Tensor",
    "arccos",
    "arcsin",
    "arctan",
    "argmax",
    "argmin",
    "avg_pool",
    "batch_norm",
    "batch_statistics",
    "broadcast_to",
    "ceil",
    "concatenate",
    "conv",
    "conv_transpose",
    "cos",
    "cosh",
    "erf",
    "exp",
    "flip",
    "floor",
    "fmod",
    "grad",
    "log",
    "log_softmax",
    "lrn",
    "max",
    "max_pool",
    "maximum",
    "mean",
    "min",
    "minimum",
    "one_hot",
    "pad",
    "prod",
    "reduce",
    "reduce_window",
    "relu",
    "replace_slice",
    "reverse_sequence",
    "scan",
    "select_and_scatter",
    "sigmoid",
    "sign",
    "sin",
    "sinh",
    "softmax",
    "sqrt",
    "stack",
    "stop_gradient",
    "sum",
    "tan",
    "tanh",
    "tensordot",
    "trunc_divide",
    "var",
    "where",
]
