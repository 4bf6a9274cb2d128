"""A scan becomes a Loop.

OpenVINO lets a body's layers write over its parameters, and hands on the states one after another.
Either would spoil an invariant, or a state that shares a parameter's memory. So the body reads each
parameter only through a Gather, whose index is not known in advance, and which therefore copies.
"""

from ngbuild.emit.openvino import layers
from ngbuild.emit.openvino.layers import Body, Layer, Port, integers, layer, stored
from ngbuild.emit.openvino.ops.movement import reversed_along
from ngbuild.emit.openvino.table import Views, converts
from ngbuild.emit.openvino.views import View
from ngbuild.ir import DType, Graph, Node, TensorType, build


def _as_row(x: View) -> Port:
    return layers.reshape(x.whole(), (1, *x.shape))


@converts("scan")
def _scan(node: Node, views: Views) -> list[View]:
    body: Graph = node["body"]
    carries, stepped = node["carries"], node["carries"] + node["sequences"]
    turn = layers.parameter(TensorType(DType.I32, ()))
    zero = layer("Minimum-1", [turn, integers(0)], turn.type)
    from_the_end = layer("Subtract-1", [integers(node["length"] - 1), turn], turn.type)
    step = from_the_end if node["reverse"] else turn

    inputs, parameters, arguments = [], [], {}
    for position, (outer, inner) in enumerate(zip(node.operands, body.parameters, strict=True)):
        if not inner.type.size:
            continue
        if position >= stepped and views[outer].port.static:
            arguments[inner] = views[outer]  # so that the body's products see their weights
            continue
        is_sequence = carries <= position < stepped
        inputs.append(views[outer].whole() if is_sequence else _as_row(views[outer]))
        parameters.append(layers.parameter(inputs[-1].type))
        operands = parameters[-1], step if is_sequence else zero, integers(0)
        arguments[inner] = View.of(layer("Gather-8", operands, inner.type, batch_dims=0))

    inside = Views(views.weights)
    inside.convert(body, arguments)
    true = stored(build.constant(True))
    results = [_as_row(inside[y]) for y in body.outputs if y.type.size]
    states = [y for y in node.results[:carries] if y.type.size]
    stacks = [y for y in node.results[carries:] if y.type.size]
    ports = Layer(
        "Loop-5",
        (integers(node["length"]), true, *inputs),
        (*(result.type for result in results[: len(states)]), *(y.type for y in stacks)),
        body=Body([turn, *parameters], [true, *results], len(states)),
    ).ports
    backwards = [0] if node["reverse"] else []
    return [
        *(View.of(port).reshaped(port.shape[1:]) for port in ports[: len(states)]),
        *(reversed_along(View.of(port), backwards) for port in ports[len(states) :]),
    ]
