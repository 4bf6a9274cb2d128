"""A product and the window that reads it, one panel of channels and one band of rows at a time.

The product fills a ring of as many image rows as the window spans, just ahead of the window.
"""

from __future__ import annotations

from collections.abc import Sequence

from ngbuild.emit.body import Body
from ngbuild.emit.cpu.schedules.loops import in_parallel, pieces
from ngbuild.emit.cpu.schedules.product import Product, problem_of
from ngbuild.emit.cpu.schedules.window import Rows, Window
from ngbuild.emit.cpu.target import CpuTarget
from ngbuild.emit.loop import Index, IndexLike, Pointer, Register
from ngbuild.emit.loop.index import flatten, unflatten
from ngbuild.ir import Node
from ngbuild.ir.ops.movement import dilated

_ROWS_PER_REPEATED_ROW = 14  # neighbouring bands both compute the rows where they meet


class _Producer(Body):
    """Stores into one row of the ring, which holds one panel's channels of each pixel."""

    first_channel = Index()
    first_pixel = Index()
    width = 0

    def store(self, place: Sequence[IndexLike], elements: Register) -> None:
        pixel = flatten(place[:-1], self.result.shape[:-1]) - self.first_pixel
        self.builder.store(
            self.output, pixel * self.width + place[-1] - self.first_channel, elements
        )


def chain(body: Body, node: Node, target: CpuTarget) -> None:
    builder, image, window = body.builder, node.operands[0], Window(body, node, target)
    batch, height, length, channels = image.shape
    down = window.outer[-1]
    span = dilated(down.taps, down.dilation)

    producer = _Producer(image.node["body"], builder, [*body.pointers(image.node), body.output])
    assert producer.anchor is not None
    multiply = Product(producer, producer.anchor, target, problem_of(producer, producer.anchor))
    producer.width = width = multiply.width
    ring = builder.scratch(image.dtype, span * length * width)

    def slot(row: Index) -> Pointer:
        return builder.advance(ring, row % span * length * width)

    repeated = max(1, span - down.stride)
    bands = max(1, min(down.outputs, height // (repeated * _ROWS_PER_REPEATED_ROW)))
    cost = height // bands * length * width // multiply.lanes * multiply.depth
    for unit in in_parallel(builder, batch * bands * multiply.panels, cost):
        which, band, panel = unflatten(unit, (batch, bands, multiply.panels))
        first = band * down.outputs // bands
        done = builder.accumulator(builder.value(0))
        for row in builder.loop(first, (band + 1) * down.outputs // bands):
            start = builder.maximum(Index.variable(done.get(), 0, height), down.seen(row, 0))
            stop = builder.minimum(down.seen(row, 0) + span, height)
            for line in builder.loop(start, stop):
                producer.output, producer.first_channel = slot(line), panel * width
                producer.first_pixel = (which * height + line) * length
                multiply.write_rows(producer.first_pixel, length, panel)
            done.set(builder.value(builder.maximum(stop, 0)))
            for channel, count in pieces(builder, panel, width, channels):
                rows = Rows(lambda seen: slot(seen[-1]), width, channel)
                window.write_row((which, row), rows, count)
