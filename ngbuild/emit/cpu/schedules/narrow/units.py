"""Multiply a block on vector registers, or on the matrix unit."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial

from ngbuild.dims import ceil_div, is_open, minimum, typical
from ngbuild.emit.cpu import dots, matrix_unit
from ngbuild.emit.cpu.matrix_unit import MatrixUnit
from ngbuild.emit.cpu.methods import BLOCK, SIDE
from ngbuild.emit.cpu.schedules.loops import pieces
from ngbuild.emit.cpu.schedules.narrow.blocks import Block, Blocks, Panels, long_tasks
from ngbuild.emit.cpu.schedules.narrow.image import Image
from ngbuild.emit.cpu.schedules.narrow.rows import PairSifter, Sifter
from ngbuild.emit.cpu.schedules.pairs import LOWEST, PairedTile
from ngbuild.emit.cpu.schedules.tile import (
    Lookahead,
    Tile,
    columns_of,
    prefetch_epilogue,
    row_tiles,
)
from ngbuild.emit.cpu.schedules.window import inside
from ngbuild.emit.cpu.target import CpuTarget
from ngbuild.emit.loop import Index, IndexLike, Pointer, Register
from ngbuild.emit.loop.index import Place, flatten, unflatten
from ngbuild.ir import DType
from ngbuild.ir.ops.narrow import equal_parts

_LINE = 16  # words
_SHALLOW = 128  # words; the sums of a deeper product pass through memory at no cost that shows
_SHORT_EPILOGUE = 20  # statements; a longer one would push sums out of their registers
_DOTS: dict[DType, Callable[[CpuTarget, Register, Register, Register], Register]] = {
    DType.U8: dots.dot4,
    DType.I8: dots.signed_dot4,
    DType.I16: dots.dot2,
    DType.U16: dots.bfloat16_dot2,
}


def multiply_words(
    target: CpuTarget, element: DType, row: Register, weights: Register, total: Register
) -> Register:
    if weights.dtype is DType.I16:  # two bytes, for rows that were widened
        weights = weights.regroup(DType.I8).convert(DType.I16).regroup(DType.I32)
    return _DOTS[element](target, row, weights, total)


class OnVectors(Blocks):
    """Rows are outputs: a register tile finds each of its own."""

    def __init__(self, image: Image, panels: Panels) -> None:
        rows, self.vectors = math.prod(image.outputs), ceil_div(panels.width, image.target.lanes)
        self.tallest = row_tiles(image.builder.anywhere(BLOCK), self.vectors, image.target).height
        tiles = 8 if isinstance(image.narrower, PairSifter) else 4  # its panels are half as wide
        height = tiles * self.tallest
        if not is_open(rows) and rows <= height * height:  # a short last block would show
            height = max(1, rows) if rows <= BLOCK else equal_parts(rows, height)[1]
        # With two bands, two threads each keep their rows from one kernel to the next.
        super().__init__(image, panels, rows, height, fewest_bands=1 + (typical(rows) > 3 * BLOCK))

    def cycles(self) -> int:
        return self.height * self.vectors * (self.panels.words + 16) // 2

    def write(self) -> None:
        """A task may start at any block, so that few panels still keep many threads busy."""
        for first, last in long_tasks(self.builder, math.prod(self.order), self.cycles()):
            self.write_task(first, last)

    def write_task(self, first: Index, last: Index) -> None:
        builder, narrower = self.builder, self.narrower
        sums = builder.scratch(
            DType.F32 if isinstance(narrower, Sifter) else narrower.sums, self.size
        )
        for number in builder.loop(first, last):
            block = self.block(number)
            if isinstance(narrower, Sifter):
                self._add_runs(block, narrower, sums)
            elif self._finishes_in_registers():
                for row, tile in self._multiply(block, 0, self.image.runs):
                    self._finish_tile(block, row, tile, sums)
                continue
            else:
                for row, tile in self._multiply(block, 0, self.image.runs):
                    tile.store(sums, tile.width, row * tile.width)
            self._finish_rows(block, Index(), block.height, sums)

    def _prefetch_epilogue(self, block: Block, start: Index, stop: Index) -> None:
        builder, image, width = self.builder, self.image, self.panels.width
        column = block.panel * width + Index.lane(self.target.lanes)
        zero = builder.constant(0, image.node.result.dtype)
        for line in builder.loop(start, stop):
            place = image.result_place(block.matrix, self._output(block, line), column)
            prefetch_epilogue(builder, partial(image.body.finish, place, zero), range(width))

    def _panel(self, block: Block) -> Pointer:
        assert isinstance(self.panels.source, Pointer)
        return self.stored_panel(block, self.panels.source)

    def _multiply(
        self, block: Block, first: IndexLike, last: IndexLike
    ) -> Iterator[tuple[Index, Tile]]:
        """Loop over a block's tiles, giving each one's first row and its sums over some runs."""
        builder, image, width = self.builder, self.image, self.panels.width
        panel, each = self._panel(block), row_tiles(self.height, self.vectors, self.target).count
        readers = minimum(self.turns * each, ceil_div(self.rows, self.tallest))
        for number, row, height in self._tiles(block):
            tile = self._start_tile(block, row, height, first)
            multiply = tile.multiply_by_pairs if isinstance(tile, PairedTile) else tile.multiply
            if height > 2 and image.columns >= width:
                with builder.when(builder.value(last).eq(image.runs)):
                    self._prefetch_epilogue(block, row, row + height)
            outputs = [self._output(block, row + i) for i in range(height)]
            start = partial(image.start, block.matrix, 0)
            positions = [builder.within(flatten(x, image.positions), 0, 2**40) for x in outputs]
            for run in builder.loop(first, last):
                weights = builder.advance(panel, run * image.run * width)
                is_worthwhile = self.streams and height > 2
                following = builder.advance(weights, self.plane)
                ahead = Lookahead(following, block.turn * each + number, readers)
                rows = [start(position, run) for position in positions]
                multiply(rows, weights, image.run, ahead=ahead if is_worthwhile else None)
            yield row, tile

    def _start_tile(self, block: Block, row: Index, height: int, run: IndexLike) -> Tile:
        """A paired one starts from the corrections of the only run that it takes."""
        narrower, image = self.narrower, self.image
        step = partial(multiply_words, self.target, narrower.dtype)
        form = self.builder, narrower.sums, height, self.panels.width, self.target.lanes, step
        if not isinstance(narrower, PairSifter) or height < LOWEST:
            return Tile(*form)
        tile, corrections = PairedTile(image.node["method"], *form), image.node.operands[2]
        tile.correct(
            [narrower.correction(block.row + row + i, run) for i in range(height)],
            [image.body.read(corrections, (block.panel, run, column)) for column in tile.columns],
        )
        return tile

    def _output(self, block: Block, line: Index) -> Place:
        return unflatten(block.row + line, self.image.outputs)

    def _finish_rows(self, block: Block, start: Index, stop: Index, sums: Pointer) -> None:
        for line in self.builder.loop(start, stop):
            self.finish(block, line, self._output(block, line), sums)

    def _finishes_in_registers(self) -> bool:
        builder, image, lanes = self.builder, self.image, self.target.lanes
        if self.panels.words > _SHALLOW or image.columns < lanes:
            return False
        column = builder.anywhere(image.columns // lanes) * lanes + Index.lane(lanes)
        output = unflatten(builder.anywhere(self.rows), image.outputs)
        place = image.result_place(builder.anywhere(image.matrices), output, column)
        sums = builder.constant(0, self.narrower.sums, lanes)
        return builder.cost(lambda: image.body.finish(place, sums)) <= _SHORT_EPILOGUE

    def _finish_tile(self, block: Block, row: Index, tile: Tile, spill: Pointer) -> None:
        """Only the usual tiles are worth a copy of the epilogue for each register."""
        image, results, width = self.image, tile.results(), self.panels.width
        for start, count in pieces(self.builder, block.panel, width, image.columns):
            if count != width or len(results) < self.tallest - 1:
                tile.store(spill, width, row * width)
                self._finish_rows(block, row, row + len(results), spill)
                continue
            for column, totals in zip(tile.columns, zip(*results, strict=True), strict=True):
                for i, total in enumerate(totals):
                    output = self._output(block, row + i)
                    image.body.finish(
                        image.result_place(block.matrix, output, start + column), total
                    )

    def _add_runs(self, block: Block, sifter: Sifter, sums: Pointer) -> None:
        """Each has its own scale. Its weights stay in L1 from one tile to the next."""
        builder, width = self.builder, self.panels.width
        for i in builder.loop(0, block.height):
            for column in columns_of(width, self.target.lanes):
                builder.store(sums, i * width + column, builder.constant(0, DType.F32))
        for run in builder.loop(0, self.image.runs):
            for row, tile in self._multiply(block, run, run + 1):
                for line, totals in enumerate(tile.results()):
                    step = sifter.step(block.row + row + line, run)
                    for column, total in zip(tile.columns, totals, strict=True):
                        offset = (row + line) * width + column
                        real = total.convert(DType.F32).fma(step, builder.load(sums, offset))
                        builder.store(sums, offset, real)
        for i in builder.loop(0, block.height):
            own = builder.advance(sums, i * width)
            sifter.complete(block.row + i, own, self._panel(block), width)

    def _tiles(self, block: Block) -> Iterator[tuple[Index, Index, int]]:
        builder = self.builder
        if is_open(self.rows):
            yield from row_tiles(block.height, self.vectors, self.target).each(builder)
            return
        for height in sorted({min(self.height, self.rows), self.rows % self.height} - {0}):
            with builder.when(builder.value(block.height).eq(height)):
                yield from row_tiles(height, self.vectors, self.target).each(builder)


class OnTiles(Blocks):
    """Rows are positions, as a tile's must be evenly spaced. While the matrix unit works on one
    block, the vector units finish the one before, a few rows for each step."""

    def __init__(self, image: Image, panels: Panels) -> None:
        end = flatten([n - 1 for n in image.outputs], image.positions).constant + 1
        super().__init__(image, panels, end if image.axes else image.batch, BLOCK)
        product = matrix_unit.PRODUCTS[self.narrower.dtype]
        self.unit = MatrixUnit.of(self.builder, self.target, product, image.run)
        self.steps = self.products * image.runs  # of one term

    def cycles(self) -> int:
        return 64 * self.steps + 8 * BLOCK

    def write_task(self, first: Index, last: Index) -> None:
        builder, source = self.builder, self.panels.source
        both = builder.scratch(self.narrower.sums, 2 * self.all_sums)
        decoded = builder.scratch(DType.I32, 0 if isinstance(source, Pointer) else self.plane)

        def at(number: Index) -> tuple[Block, Pointer]:
            """Outside the task, a block has no rows."""
            within = builder.maximum(first, builder.minimum(number, last - 1))
            block = self.block(builder.within(within, 0, math.prod(self.order) - 1))
            is_within = builder.value(within).eq(builder.value(number))
            height = Index.variable(is_within.select(builder.value(block.height), 0), 0, BLOCK)
            return block._replace(height=height), builder.advance(both, within % 2 * self.all_sums)

        with self.unit.configured():
            for number in builder.loop(first, last + 1):
                block, sums = at(number)
                if isinstance(source, Pointer):
                    panel = self.stored_panel(block, source)
                else:
                    panel = decoded
                    with builder.when(builder.value(block.turn).eq(0) & self._has(block, 0)):
                        source(block.panel, decoded)
                self._multiply(block, panel, sums, *at(number - 1))

    def _has(self, block: Block, half: int) -> Register:
        return self.builder.value(block.height) > half * SIDE

    def _multiply(
        self, block: Block, panel: Pointer, sums: Pointer, earlier: Block, its_sums: Pointer
    ) -> None:
        builder, image, unit, narrower = self.builder, self.image, self.unit, self.narrower
        done = builder.accumulator(builder.value(0))
        for turn in builder.loop(0, narrower.terms_of(block.row, block.height) * self.products):
            # The products of a split method are high by high, high by low, and low by high.
            term, product = turn // self.products, turn % self.products
            opens = builder.value(product) < narrower.parts
            closes = builder.value(product).eq(self.products - 1)
            if narrower.parts == 2:
                closes |= builder.value(product).eq(0)
            with builder.when(opens):
                unit.clear()
            for run in builder.loop(0, image.runs):
                step = turn * image.runs + run
                rows = image.start(block.matrix, term * self.planes + product // 2, block.row, run)
                columns = builder.advance(panel, product % 2 * self.plane + run * image.run * BLOCK)
                for half in (0, 1):
                    with builder.when(self._has(block, half)):
                        unit.load_rows(half, rows, image.stride, pass_by=self.turns != 1)
                        if not half:
                            unit.load_columns(columns)
                        unit.multiply(half)
                self._prefetch(block, panel, step)
                due = builder.minimum((step + 1) * BLOCK // self.steps, earlier.height)
                for line in builder.loop(Index.variable(done.get(), 0, BLOCK), due):
                    self._finish_position(earlier, line, its_sums)
                done.set(builder.value(due))
            part = term * narrower.parts + (product // 2 if narrower.parts == 2 else 0)
            for half in (0, 1):
                with builder.when(closes & self._has(block, half)):
                    unit.store(half, builder.advance(sums, part * self.size))

    def _prefetch(self, block: Block, panel: Pointer, step: Index) -> None:
        """The blocks that share a panel each fetch a part of the next."""
        if not self.streams or not isinstance(self.panels.source, Pointer):
            return
        builder, size = self.builder, self.planes * self.plane
        lines = ceil_div(size // _LINE, self.turns * self.steps)
        ahead = builder.advance(panel, (block.turn * self.steps + step) * lines * _LINE + size)
        for line in builder.loop(0, lines) if is_open(lines) else range(lines):
            builder.prefetch(ahead, line * _LINE)

    def _finish_position(self, block: Block, line: Index, sums: Pointer) -> None:
        builder, image = self.builder, self.image
        position = builder.within(block.row + line, 0, math.prod(image.positions) - 1)
        place = unflatten(position, image.positions)
        overhangs = [a != b for a, b in zip(image.positions, image.outputs, strict=True)]
        is_output = inside(builder, place, image.outputs, overhangs)
        with builder.when(is_output or builder.constant(1, DType.BOOL)):
            self.finish(block, line, place, sums)
