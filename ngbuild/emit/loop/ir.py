"""The values and statements of the loop IR. `Builder` makes them, and printers read them.

`Compute` has these ops, which every machine does in an instruction or a few:

    add sub mul div neg abs       numbers; an integer divisor is not 0, and div does not overflow
    sqrt floor ceil round fma     floats; round goes to even; fma may round once or twice
    rem shl shr                   integers; a shift's count is below the width
    dot2                          i32; each holds two i16, and the two products are added
    and or xor not                integers and bools
    eq ne lt le select            only ne holds for NaN
    convert bitcast               as in C; a float must fit the integer that it becomes
    constant join shuffle         a number in every lane; scalars as a vector; a choice of lanes
    length                        an open length, as an i64 scalar
    advance choose                a pointer moved by some elements; one of two pointers

A CPU has these too. Its bitcast may also change the number of lanes.

    view                          a pointer, to elements of another type
    intrinsic                     an instruction that only some have: see `Intrinsic`

On a GPU, each task of a phase is run by a block of threads, which have these as well:

    thread                        the thread's number in its block
    exchange                      a scalar, from the thread whose number differs by `detail` in xor
    tf32 bf16                     round float32 for tensor cores; bf16 gives its bits, as u16
    fragments mma                 load parts of matrices, and multiply them, with the whole warp

float16 is only a way to store: such a register can be moved, selected and bitcast. The rest of
the graph's element-wise ops are built from these, in `emit.maths`.

Two facts of a builder change that. If it `converts_float16`, convert does so to and from float32.
Unless it `has_float64`, the float32 functions that need it, such as sin and pow, are ops too.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import TYPE_CHECKING, Any, NamedTuple

from ngbuild.dims import Length
from ngbuild.ir import DType

if TYPE_CHECKING:
    from ngbuild.emit.loop.builder import Builder


def _operator(op: str, reflected: bool = False) -> Callable[[Register, Operand], Register]:
    def method(self: Register, other: Operand) -> Register:
        return self.builder.op(op, other, self) if reflected else self.builder.op(op, self, other)

    return method


# A kernel has tens of thousands of these values and statements. None is ever changed, but frozen
# ones would take four times as long to make.
@dataclass(eq=False, slots=True)
class Register:
    """A scalar or vector that is assigned once. Operators add statements; `==` is identity."""

    builder: Builder
    number: int
    dtype: DType
    lanes: int

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", reflected=True)
    __lt__, __gt__ = _operator("lt"), _operator("lt", reflected=True)
    __le__, __ge__ = _operator("le"), _operator("le", reflected=True)
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shl"), _operator("shr")
    eq, ne = _operator("eq"), _operator("ne")

    def __neg__(self) -> Register:
        return self.builder.op("neg", self)

    def __abs__(self) -> Register:
        return self.builder.op("abs", self)

    def __invert__(self) -> Register:
        return self.builder.op("not", self)

    def fma(self, factor: Operand, addend: Operand) -> Register:
        return self.builder.op("fma", self, factor, addend)

    def select(self, if_true: Operand, if_false: Operand) -> Register:
        return self.builder.select(self, if_true, if_false)

    def convert(self, dtype: DType) -> Register:
        return self.builder.cast("convert", self, dtype)

    def bitcast(self, dtype: DType) -> Register:
        return self.builder.cast("bitcast", self, dtype)

    def regroup(self, dtype: DType) -> Register:
        """The same bits, as more lanes or fewer."""
        return self.builder.cast("bitcast", self, dtype, self.lanes * self.dtype.bits // dtype.bits)


Operand = Register | float


@dataclass(eq=False, slots=True)
class Pointer:
    """The address of an element. Offsets from it count elements."""

    number: int
    dtype: DType


@dataclass(eq=False, slots=True)
class Accumulator:
    """A register that can be assigned again."""

    builder: Builder
    number: int
    dtype: DType
    lanes: int

    def get(self) -> Register:
        return self.builder.read(self)

    def set(self, value: Register) -> None:
        self.builder.write(self, value)


class Fault(IntEnum):
    """What a kernel can report to its caller."""

    INDEX_OUT_OF_RANGE = 1
    DIVISION_BY_ZERO = 2


@dataclass(eq=False, slots=True)
class Compute:
    result: Register | Pointer
    op: str
    operands: tuple[Register | Pointer, ...]
    detail: Any = None  # a constant's number, a length, or a shuffle's lanes


class Intrinsic(NamedTuple):
    """One of LLVM's, with the type of element as which it sees each vector."""

    name: str
    operands: tuple[str, ...]
    result: str | None = None  # if not the register's own


@dataclass(eq=False, slots=True)
class Instruction:
    """One for a CPU's matrix unit, whose tiles have plain numbers, or for a GPU's copies."""

    name: str
    operands: tuple[Register | Pointer | int, ...]


@dataclass(eq=False, slots=True)
class Load:
    """Read as many consecutive elements as the result has lanes."""

    result: Register
    pointer: Pointer
    # Never merged with an equal load, so that it can become a memory operand of its one user.
    is_apart: bool = False


@dataclass(eq=False, slots=True)
class Store:
    pointer: Pointer
    value: Register


@dataclass(eq=False, slots=True)
class Prefetch:
    """Ask for a cache line that will be read a while later. Any address is allowed."""

    pointer: Pointer


@dataclass(eq=False, slots=True)
class Hold:
    """Keep a value in its register until here, on a CPU. It takes no instruction."""

    value: Register


@dataclass(eq=False, slots=True)
class Read:
    result: Register
    accumulator: Accumulator


@dataclass(eq=False, slots=True)
class Write:
    accumulator: Accumulator
    value: Register


@dataclass(eq=False, slots=True)
class Report:
    """Record a fault, and carry on. `value` and `size` are i64 scalars for the message."""

    fault: Fault
    value: Register
    size: Register


@dataclass(eq=False, slots=True)
class Loop:
    counter: Register
    start: Register
    stop: Register
    body: list[Statement]
    unroll: bool = False


@dataclass(eq=False, slots=True)
class If:
    condition: Register
    body: list[Statement]


@dataclass(eq=False, slots=True)
class Barrier:
    """Wait for all threads of the block, and see what they stored in `local` scratch."""


_Flow = Loop | If | Barrier
Statement = Compute | Instruction | Load | Store | Prefetch | Hold | Read | Write | Report | _Flow


@dataclass(frozen=True)
class Phase:
    """`count` independent tasks. All of them finish before the next phase starts."""

    task: Register
    count: Length
    body: list[Statement]
    threads: int = 1  # in the block that runs each task, on a GPU
    # On a CPU, phases may share their body, and differ in the number that this register holds.
    round: tuple[Register, int] | None = None


@dataclass
class Scratch:
    """Uninitialised memory, cut into buffers at byte offsets."""

    buffers: dict[Pointer, Length] = field(default_factory=dict)
    size: Length = 0


@dataclass
class Kernel:
    """`shared` scratch is common to a launch; each task has its own `local` scratch."""

    arguments: list[Pointer] = field(default_factory=list)
    phases: list[Phase] = field(default_factory=list)
    shared: Scratch = field(default_factory=Scratch)
    local: Scratch = field(default_factory=Scratch)
    zeros: dict[Pointer, int] = field(default_factory=dict)  # read-only buffers, by length
