"""Write a kernel statement by statement."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from typing import Any, TypeVar

from ngbuild import dims
from ngbuild.dims import Length, always_le, is_open
from ngbuild.emit.loop import ir
from ngbuild.emit.loop.index import Atom, Index, IndexLike, Lane, Variable
from ngbuild.emit.loop.ir import Accumulator, Operand, Pointer, Register
from ngbuild.ir import DType
from ngbuild.ir.plan import aligned

T = TypeVar("T", Register, Pointer)
_COMPARISONS = ("eq", "ne", "lt", "le")


class Builder:
    """Scalars are spread over lanes where they meet vectors. Nothing is computed twice."""

    # What only some machines differ in: see `ir`.
    has_float64 = True
    converts_float16 = False

    def __init__(self) -> None:
        self.kernel = ir.Kernel()
        # What is known in the current block and those around it. Others may add their own keys.
        self.known: dict[Hashable, Any] = {}
        self.constants: dict[Register, float] = {}  # the number in every lane of each
        self._numbers = count()
        self._block: list[ir.Statement] = []
        self._accesses: list[tuple[Pointer, Index]] = []

    # Memory

    def argument(self, dtype: DType) -> Pointer:
        self.kernel.arguments.append(Pointer(next(self._numbers), dtype))
        return self.kernel.arguments[-1]

    def scratch(self, dtype: DType, length: Length, shared: bool = False) -> Pointer:
        area = self.kernel.shared if shared else self.kernel.local
        pointer = Pointer(next(self._numbers), dtype)
        area.buffers[pointer] = area.size
        area.size += aligned(length * dtype.itemsize)
        return pointer

    def zeros(self, dtype: DType, length: int) -> Pointer:
        pointer = Pointer(next(self._numbers), dtype)
        self.kernel.zeros[pointer] = length
        return pointer

    def advance(self, pointer: Pointer, offset: IndexLike, lane: int = 0) -> Pointer:
        start, stride = Index.of(offset).split_lane()
        if start.terms:
            pointer = self._moved(pointer, self._sum(start, lane))
        # The constant goes last, where it costs nothing: it becomes part of the instruction.
        if (constant := start.constant + stride * lane) != 0:
            pointer = self._moved(pointer, self.constant(constant, DType.I64))
        return pointer

    def _moved(self, pointer: Pointer, elements: Register) -> Pointer:
        moved = Pointer(next(self._numbers), pointer.dtype)
        return self._compute(moved, "advance", (pointer, elements))

    def _sum(self, index: Index, lane: int) -> Register:
        """Of its terms. Most accesses share theirs with a neighbour."""
        key = (*index.terms.items(), lane)
        if (known := self.known.get(key)) is None:
            known = self.known[key] = self._scalar(index - index.constant, lane)
        return known

    def view(self, pointer: Pointer, dtype: DType) -> Pointer:
        if pointer.dtype is dtype:
            return pointer
        return self._compute(Pointer(next(self._numbers), dtype), "view", (pointer,))

    def choose(self, condition: Register, if_true: Pointer, if_false: Pointer) -> Pointer:
        chosen = Pointer(next(self._numbers), if_true.dtype)
        return self._compute(chosen, "choose", (condition, if_true, if_false))

    def load(self, pointer: Pointer, offset: IndexLike = 0) -> Register:
        """Read one element for each lane of `offset`."""
        offset = Index.of(offset)
        self._accesses.append((pointer, offset))
        if remembered := self.known.get((pointer, offset)):
            assert isinstance(remembered, Register)
            return remembered
        if offset.is_contiguous:
            return self._load(self.advance(pointer, offset), offset.lanes)
        lanes = range(offset.lanes)
        return self.join([self._load(self.advance(pointer, offset, lane), 1) for lane in lanes])

    def load_apart(self, pointer: Pointer, offset: IndexLike) -> Register:
        """Read one element, even if another load has it in a register already."""
        return self._load(self.advance(pointer, offset), 1, is_apart=True)

    def remember(self, pointer: Pointer, offset: Index, elements: Register) -> None:
        """Answer later loads of read-only memory with elements that are at hand already."""
        self.known[pointer, offset] = elements

    def _load(self, pointer: Pointer, lanes: int, is_apart: bool = False) -> Register:
        result = self._register(pointer.dtype, lanes)
        self._block.append(ir.Load(result, pointer, is_apart))
        return result

    def store(self, pointer: Pointer, offset: IndexLike, value: Register) -> None:
        offset = Index.of(offset)
        assert value.dtype == pointer.dtype
        self._accesses.append((pointer, offset))
        if offset.is_contiguous:
            value = self.spread(value, offset.lanes)
            self._block.append(ir.Store(self.advance(pointer, offset), value))
            return
        for lane in range(offset.lanes):
            self._block.append(
                ir.Store(self.advance(pointer, offset, lane), self.lane(value, lane))
            )

    def prefetch(self, pointer: Pointer, offset: IndexLike) -> None:
        self._block.append(ir.Prefetch(self.advance(pointer, offset)))

    # Values

    def constant(self, number: float, dtype: DType, lanes: int = 1) -> Register:
        """`number` may be an open length."""
        if is_open(number):
            length = self._compute(self._register(DType.I64), "length", (), number)
            return self.spread(length.convert(dtype), lanes)
        exact = float(number) if dtype.is_float else int(number)
        result = self._compute(self._register(dtype, lanes), "constant", (), exact)
        self.constants[result] = exact
        return result

    def op(self, op: str, *operands: Operand) -> Register:
        aligned = self._aligned(operands)
        dtype = DType.BOOL if op in _COMPARISONS else aligned[0].dtype
        return self._compute(self._register(dtype, aligned[0].lanes), op, aligned)

    def select(self, condition: Register, if_true: Operand, if_false: Operand) -> Register:
        a, b = self._aligned([if_true, if_false], condition.lanes)
        operands = (self.spread(condition, a.lanes), a, b)
        return self._compute(self._register(a.dtype, a.lanes), "select", operands)

    def cast(self, op: str, x: Register, dtype: DType, lanes: int | None = None) -> Register:
        if x.dtype == dtype:
            return x
        return self._compute(self._register(dtype, lanes or x.lanes), op, (x,))

    def intrinsic(self, which: ir.Intrinsic, like: Register, *operands: Register) -> Register:
        """The result has the type and lanes of `like`."""
        return self._compute(self._register(like.dtype, like.lanes), "intrinsic", operands, which)

    def instruction(self, name: str, *operands: Register | Pointer | int) -> None:
        self._block.append(ir.Instruction(name, operands))

    def hold(self, *values: Register) -> None:
        """Keep values in their registers until here."""
        self._block.extend(map(ir.Hold, values))

    def join(self, scalars: Sequence[Register]) -> Register:
        if len(scalars) == 1:
            return scalars[0]
        return self._compute(self._register(scalars[0].dtype, len(scalars)), "join", tuple(scalars))

    def shuffle(self, lanes: Sequence[int], *sources: Register) -> Register:
        """Pick lanes from one register, or from two of one width laid end to end."""
        if len(sources) == 1 and sources[0] in self.constants:
            return self.constant(self.constants[sources[0]], sources[0].dtype, len(lanes))
        result = self._register(sources[0].dtype, len(lanes))
        return self._compute(result, "shuffle", sources, tuple(lanes))

    def lane(self, x: Register, lane: int) -> Register:
        return x if x.lanes == 1 else self.shuffle([lane], x)

    def spread(self, x: Register, lanes: int) -> Register:
        assert x.lanes in (1, lanes), f"{x.lanes} lanes meet {lanes}"
        return x if x.lanes == lanes else self.shuffle([0] * lanes, x)

    def value(self, index: IndexLike) -> Register:
        """An index as an i64 register."""
        index = Index.of(index)
        return self.join([self._scalar(index, lane) for lane in range(index.lanes)])

    def _scalar(self, index: Index, lane: int) -> Register:
        parts = []
        for atom, factor in index.terms.items():
            part = self._atom(atom, lane)
            parts.append(part if factor == 1 else part * factor)
        if index.constant != 0 or not parts:
            parts.append(self.constant(index.constant, DType.I64))
        return sum(parts[1:], parts[0])

    def _atom(self, atom: Atom, lane: int) -> Register:
        if isinstance(atom, Lane):
            return self.constant(lane, DType.I64)
        if isinstance(atom, Variable):
            return self.lane(atom.register, lane)
        key = (atom, lane if atom.lanes > 1 else 0)  # nested quotients share much
        if key not in self.known:
            dividend = self._scalar(atom.dividend, lane).bitcast(DType.U64)
            self.known[key] = (dividend / atom.divisor).bitcast(DType.I64)
        quotient: Register = self.known[key]
        return quotient

    def minimum(self, a: IndexLike, b: IndexLike) -> Index:
        a, b = Index.of(a), Index.of(b)
        if not a.terms and not b.terms:
            return Index(dims.minimum(a.constant, b.constant))
        if always_le((a - b).high, 0) or always_le(0, (a - b).low):
            return a if always_le((a - b).high, 0) else b
        x, y = self.value(a), self.value(b)
        ends = dims.minimum(a.low, b.low), dims.minimum(a.high, b.high)
        return Index.variable((x < y).select(x, y), *ends)

    def within(self, index: IndexLike, low: Length, high: Length) -> Index:
        """The same index, where more is known of its range than its form shows."""
        return Index.variable(self.value(index), low, high)

    def maximum(self, a: IndexLike, b: IndexLike) -> Index:
        return self.minimum(a * -1, b * -1) * -1

    def _aligned(self, operands: Sequence[Operand], lanes: int = 1) -> tuple[Register, ...]:
        registers = [x for x in operands if isinstance(x, Register)]
        dtype, are_alike = registers[0].dtype, len(registers) == len(operands)
        for x in registers:
            assert x.dtype is dtype, f"{x.dtype} meets {dtype}"
            are_alike &= x.lanes == registers[0].lanes >= lanes
        if are_alike:
            return tuple(registers)
        lanes = max(lanes, *(x.lanes for x in registers))
        return tuple(
            self.spread(x, lanes) if isinstance(x, Register) else self.constant(x, dtype, lanes)
            for x in operands
        )

    def _register(self, dtype: DType, lanes: int = 1) -> Register:
        return Register(self, next(self._numbers), dtype, lanes)

    def _compute(
        self, result: T, op: str, operands: tuple[Register | Pointer, ...], detail: Any = None
    ) -> T:
        # By repr, as 0.0 equals -0.0. An enum is slow to hash.
        key = (op, operands, repr(detail), id(result.dtype), getattr(result, "lanes", None))
        known: T = self.known.get(key, result)
        if known is result:
            self.known[key] = result
            self._block.append(ir.Compute(result, op, operands, detail))
        return known

    # State and control

    def accumulator(self, initial: Register, lanes: int = 1) -> Accumulator:
        result = Accumulator(self, next(self._numbers), initial.dtype, max(lanes, initial.lanes))
        result.set(initial)
        return result

    def read(self, accumulator: Accumulator) -> Register:
        result = self._register(accumulator.dtype, accumulator.lanes)
        self._block.append(ir.Read(result, accumulator))
        return result

    def write(self, accumulator: Accumulator, value: Register) -> None:
        assert value.dtype == accumulator.dtype
        self._block.append(ir.Write(accumulator, self.spread(value, accumulator.lanes)))

    def report(self, fault: ir.Fault, value: Operand = 0, size: Length = 0) -> None:
        shown = value if isinstance(value, Register) else self.constant(value, DType.I64)
        self._block.append(ir.Report(fault, shown, self.constant(size, DType.I64)))

    @contextmanager
    def phase(self, tasks: Length) -> Iterator[Index]:
        """The block is one task of a parallel phase."""
        phase = ir.Phase(self._register(DType.I64), tasks, [])
        self.kernel.phases.append(phase)
        with self._inside(phase.body):
            yield Index.variable(phase.task, 0, tasks - 1)

    def rounds(self, times: int) -> Iterator[Index]:
        """As `loop`, but around phases, which then run again with no more code to compile."""
        if times == 1:
            yield Index()
            return
        phases, first = self.kernel.phases, len(self.kernel.phases)
        yield Index.variable(counter := self._register(DType.I64), 0, times - 1)
        phases[first:] = [
            replace(phase, round=(counter, n)) for n in range(times) for phase in phases[first:]
        ]

    def loop(self, start: IndexLike, stop: IndexLike) -> Iterator[Index]:
        """Use in a `for` statement, whose body is written once, or never if it would never run."""
        start, stop = Index.of(start), Index.of(stop)
        if stop - start == Index(1):
            yield start
        elif not always_le((stop - start).high, 0):
            loop = ir.Loop(self._register(DType.I64), self.value(start), self.value(stop), [])
            self._block.append(loop)
            with self._inside(loop.body):
                yield Index.variable(loop.counter, start.low, stop.high - 1)

    @contextmanager
    def when(self, condition: Register) -> Iterator[None]:
        statement = ir.If(condition, [])
        self._block.append(statement)
        with self._inside(statement.body):
            yield

    def cost(self, write: Callable[[], object]) -> int:
        """Count the statements that a function would write here, and keep none of them."""
        discarded: list[ir.Statement] = []
        with self._inside(discarded):
            write()
        return _weight(discarded)

    def accesses(self, write: Callable[[], object]) -> list[tuple[Pointer, Index]]:
        """Where a function would load and store here, as far as that is known before it runs."""
        first, newest = len(self._accesses), next(self._numbers)
        self.cost(write)
        return [
            (pointer, offset)
            for pointer, offset in self._accesses[first:]
            if max([pointer.number, *(x.number for x in offset.registers())]) < newest
        ]

    def anywhere(self, length: Length) -> Index:
        """An unknown position along an axis, for use in `cost`."""
        return Index.variable(self._register(DType.I64), 0, length - 1)

    @contextmanager
    def _inside(self, block: list[ir.Statement]) -> Iterator[None]:
        outer = self._block, self.known
        self._block, self.known = block, self.known.copy()
        yield
        self._block, self.known = outer


def _weight(block: list[ir.Statement]) -> int:
    """Constants and addresses are free, as they mostly become parts of other instructions."""
    total = 0
    for statement in block:
        if isinstance(statement, ir.Loop | ir.If):
            total += _weight(statement.body)
        else:
            total += getattr(statement, "op", None) not in ("constant", "length", "advance")
    return total
