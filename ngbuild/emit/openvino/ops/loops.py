"""A scan becomes a Loop."""

from ngbuild.emit.openvino import layers
from ngbuild.emit.openvino.layers import Body, Layer, integers, stored
from ngbuild.emit.openvino.ops.movement import reversed_along
from ngbuild.emit.openvino.table import Views, converts
from ngbuild.emit.openvino.views import View
from ngbuild.ir import Graph, Node, build


@converts("scan")
def _scan(node: Node, views: Views) -> list[View]:
    body: Graph = node["body"]
    carries, stepped = node["carries"], node["carries"] + node["sequences"]
    backwards = [0] if node["reverse"] else []
    true = stored(build.constant(True))
    inputs, parameters, arguments = [integers(node["length"]), true], [], {}
    for position, (outer, inner) in enumerate(zip(node.operands, body.parameters, strict=True)):
        if not inner.type.size:
            continue
        if position >= stepped and views[outer].port.static:
            arguments[inner] = views[outer]  # so that the body's products see their weights
            continue
        is_sequence = carries <= position < stepped
        inputs.append(reversed_along(views[outer], backwards if is_sequence else []).whole())
        parameters.append(layers.parameter(inner.type.with_shape((1,) * is_sequence + inner.shape)))
        arguments[inner] = View.of(parameters[-1]).reshaped(inner.shape)

    inside = Views(views.weights)
    inside.convert(body, arguments)
    states, rows = (
        [inside[y].whole() for y in part if y.type.size]
        for part in (body.outputs[:carries], body.outputs[carries:])
    )
    results = [*states, *(layers.reshape(row, (1, *row.shape)) for row in rows), true]
    sequences = sum(x.type.size > 0 for x in node.operands[carries:stepped])
    types = tuple(y.type for y in node.results if y.type.size)
    step = Body(parameters, results, len(states), sequences)
    made = list(map(View.of, Layer("Loop-5", tuple(inputs), types, body=step).ports))
    return made[: len(states)] + [reversed_along(y, backwards) for y in made[len(states) :]]
