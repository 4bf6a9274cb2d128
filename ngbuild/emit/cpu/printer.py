"""Print a loop IR kernel as LLVM IR, in the form that `native/` expects.

The module defines one constant, which lists the kernel's phases and its scratch sizes. If lengths
are open, the numbers in it are 0, and a function computes them.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Sequence
from itertools import count
from typing import Any

from ngbuild.dims import Length, Symbol
from ngbuild.emit.cpu.lengths import LengthPrinter
from ngbuild.emit.loop import ir
from ngbuild.emit.loop.ir import Accumulator, Pointer, Register
from ngbuild.ir import DType, Literal

# Without no-builtins, LLVM would turn loops into calls to memcpy and memset.
_ATTRIBUTES = 'nounwind "no-builtins" "min-legal-vector-width"="512" "prefer-vector-width"="512"'
_FRAME = "{ ptr, ptr, i64, i64, i64 }"  # shared and local scratch; a fault, its value and size
_PASSED_ON = "ptr %frame, i64 %task"
# Used only as a copy of a pointer, which alias analysis sees through and loop passes do not.
_SAME_POINTER = "@llvm.strip.invariant.group.p0"

# Per op: the instruction for floats, signed integers, and unsigned ones or bools.
_BINARY = {
    "add": ("fadd", "add", "add"),
    "sub": ("fsub", "sub", "sub"),
    "mul": ("fmul", "mul", "mul"),
    "div": ("fdiv", "sdiv", "udiv"),
    "rem": (None, "srem", "urem"),
    "and": (None, "and", "and"),
    "or": (None, "or", "or"),
    "xor": (None, "xor", "xor"),
    "shl": (None, "shl", "shl"),
    "shr": (None, "ashr", "lshr"),
    "eq": ("fcmp oeq", "icmp eq", "icmp eq"),
    "ne": ("fcmp une", "icmp ne", "icmp ne"),
    "lt": ("fcmp olt", "icmp slt", "icmp ult"),
    "le": ("fcmp ole", "icmp sle", "icmp ule"),
}
_FLOAT_INTRINSICS = {
    "abs": "fabs",
    "sqrt": "sqrt",
    "floor": "floor",
    "ceil": "ceil",
    "round": "roundeven",
    "fma": "fmuladd",
}


def print_kernel(kernel: ir.Kernel, symbol: str, symbols: Sequence[Symbol] = ()) -> str:
    """The kernel is passed one more argument: the values of `symbols`, by their numbers."""
    declarations: dict[str, None] = {}
    parts = [
        f"@zeros{number} = internal constant [{length} x {_stored(pointer.dtype)}] "
        "zeroinitializer, align 64"
        for number, (pointer, length) in enumerate(kernel.zeros.items())
    ]
    sizes = [kernel.shared.size, kernel.local.size, *(phase.count for phase in kernel.phases)]
    if symbols:
        parts.append(_sizes_function(f"@{symbol}_sizes", sizes, symbols))
    shared, local, *tasks = [0] * len(sizes) if symbols else sizes
    entries, functions = [], dict[Register, _Function]()  # by the register of their task
    for number, phase in enumerate(kernel.phases):
        name = f"@{symbol}.{number}"
        if phase.task not in functions:
            functions[phase.task] = _Function(kernel, declarations, symbols)
            parts.append(functions[phase.task].print(phase, f"{name}.body"))
        parts.append(functions[phase.task].entry(phase, name))
        entries.append(f"{{ ptr, i64 }} {{ ptr {name}, i64 {tasks[number]} }}")
    table = f"[{len(entries)} x {{ ptr, i64 }}]"
    parts.append(
        f"@{symbol} = hidden constant {{ i64, i64, i64, {table} }} {{ i64 {shared}, "
        f"i64 {local}, i64 {len(entries)}, {table} [{', '.join(entries)}] }}"
    )
    return "\n\n".join([*parts, *declarations, f"attributes #0 = {{ {_ATTRIBUTES} }}\n"])


def _sizes_function(name: str, sizes: Sequence[Length], symbols: Sequence[Symbol]) -> str:
    length = LengthPrinter(symbols)
    length.load_symbols("%lengths")
    stores = [
        f"  %size{n} = getelementptr i64, ptr %sizes, i64 {n}\n"
        f"  store i64 {length(size)}, ptr %size{n}"
        for n, size in enumerate(sizes)
    ]
    head = f"define hidden void {name}(ptr %lengths, ptr %sizes) #0 {{"
    return "\n".join([head, *length.lines, *stores, "  ret void\n}"])


def _element(dtype: DType) -> str:
    if dtype.is_float and dtype.bits > 16:
        return "float" if dtype.bits == 32 else "double"
    return "i1" if dtype is DType.BOOL else f"i{dtype.bits}"


def _stored(dtype: DType) -> str:
    return "i8" if dtype is DType.BOOL else _element(dtype)


def _vector(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"<{lanes} x {element}>"


def _type(value: Register | Pointer | Accumulator) -> str:
    return "ptr" if isinstance(value, Pointer) else _vector(_element(value.dtype), value.lanes)


def _constant(number: float, dtype: DType, lanes: int) -> str:
    if dtype is DType.F16:
        text = str(Literal.of(number, dtype).array.view("i2"))
    elif dtype.is_float:  # LLVM writes a float as the double of equal value
        text = "0x" + struct.pack(">d", Literal.of(number, dtype).array.item()).hex().upper()
    else:
        text = str(int(number))
    return text if lanes == 1 else f"splat ({_element(dtype)} {text})"


def _mask(lanes: Sequence[int]) -> str:
    return f"<{len(lanes)} x i32> <{', '.join(f'i32 {lane}' for lane in lanes)}>"


def _conversion(source: DType, target: DType) -> str:
    if source.is_float and target.is_float:
        return "fpext" if source.bits < target.bits else "fptrunc"
    if source.is_float:
        return "fptosi" if target.is_signed else "fptoui"
    if target.is_float:
        return "sitofp" if source.is_signed else "uitofp"
    if source is DType.BOOL or source.bits < target.bits:
        return "sext" if source.is_signed else "zext"
    return "trunc" if source.bits > target.bits else "bitcast"


def _has_loop(statement: ir.Statement) -> bool:
    if isinstance(statement, ir.If):
        return any(map(_has_loop, statement.body))
    return isinstance(statement, ir.Loop)


class _Function:
    """Prints one phase. Values are numbered as they appear, so equal code gives equal text."""

    def __init__(
        self, kernel: ir.Kernel, declarations: dict[str, None], symbols: Sequence[Symbol]
    ) -> None:
        self.kernel, self.symbols = kernel, symbols
        self.length = LengthPrinter(symbols)
        self.declarations = declarations
        self.names: dict[Register | Pointer | Accumulator, str] = {}
        self.numbers = count()
        self.allocations: list[str] = []
        self.lines: list[str] = []
        self.opening = ""  # of the body, up to the arguments that its entry passes on

    def print(self, phase: ir.Phase, name: str) -> str:
        kernel = self.kernel
        pointers = [*kernel.arguments, *kernel.shared.buffers, *kernel.local.buffers]
        self.names = {pointer: f"%p{number}" for number, pointer in enumerate(pointers)}
        self.names |= {pointer: f"@zeros{number}" for number, pointer in enumerate(kernel.zeros)}
        self.names[phase.task] = "%task"
        if phase.round:
            self.names[phase.round[0]] = "%round"
        self.block(phase.body)
        body, self.lines = [*self.allocations, *self.length.lines, *self.lines], []

        # A second function unpacks the arguments: only parameters can be declared not to alias.
        used, passed = set(re.findall(r"%p\d+", "\n".join(body))), {}
        for number, pointer in enumerate(kernel.arguments):
            if self.names[pointer] in used:
                passed[self.names[pointer]] = self.field("%arguments", "ptr", number)
        length = LengthPrinter(self.symbols)
        if self.symbols:
            length.load_symbols(self.field("%arguments", "ptr", len(kernel.arguments)))
        offsets = {**kernel.shared.buffers, **kernel.local.buffers}
        starts = {pointer: length(offset) for pointer, offset in offsets.items()}
        self.lines += length.lines
        for field, area in enumerate((kernel.shared, kernel.local)):
            base = self.field("%frame", "ptr", field)
            for pointer in area.buffers:
                passed[self.names[pointer]] = self.emit(
                    f"getelementptr i8, ptr {base}, i64 {starts[pointer]}"
                )
        parameters = "".join(f"ptr noalias {parameter}, " for parameter in passed)
        arguments = "".join(f"ptr {argument}, " for argument in passed.values())
        parameters += "".join(f"{parameter}, " for parameter in length.parameters)
        arguments += "".join(f"{parameter}, " for parameter in length.parameters)
        parameters += f"{_PASSED_ON}, i64 %round" if phase.round else _PASSED_ON
        self.opening = f"call void {name}({arguments}"
        head = f"define internal void {name}({parameters}) noinline #0 {{"
        return "\n".join([head, *body, "  ret void\n}"])

    def entry(self, phase: ir.Phase, name: str) -> str:
        """The function that the driver calls, once the body has been printed."""
        head = f"define internal void {name}(ptr %arguments, {_PASSED_ON}) #0 {{"
        rest = f"{_PASSED_ON}, i64 {phase.round[1]}" if phase.round else _PASSED_ON
        return "\n".join([head, *self.lines, f"  {self.opening}{rest})", "  ret void\n}"])

    def field(self, base: str, type: str, number: int) -> str:
        address = self.emit(f"getelementptr {type}, ptr {base}, i64 {number}")
        return self.emit(f"load {type}, ptr {address}")

    def emit(self, instruction: str) -> str:
        name = f"%v{next(self.numbers)}"
        self.lines.append(f"  {name} = {instruction}")
        return name

    def typed(self, value: Register | Pointer) -> str:
        return f"{_type(value)} {self.names[value]}"

    def allocate(self, type: str) -> str:
        name = f"%a{len(self.allocations)}"
        self.allocations.append(f"  {name} = alloca {type}")
        return name

    def block(self, statements: list[ir.Statement], counter: Register | None = None) -> None:
        """`counter` is that of the loop around it, if that is an innermost one."""
        steps = {counter}  # its constant multiples
        for statement in statements:
            self.statement(statement)
            match statement:
                case ir.Compute(Register() as result, "mul", (a, b)) if a in steps:
                    steps |= {result} if self.is_constant(b) else set()
                case ir.Compute(pointer, "advance", (_, offset)):
                    if offset not in steps and not self.is_constant(offset):
                        self.hide_origin(pointer)

    def is_constant(self, value: Register | Pointer) -> bool:
        return not self.names[value].startswith("%")

    def hide_origin(self, pointer: Register | Pointer) -> None:
        """LLVM would trace an address through all loops around it, slowly and in vain.

        Only a pointer that steps with an innermost loop gains by that.
        """
        self.declarations[f"declare ptr {_SAME_POINTER}(ptr)"] = None
        self.names[pointer] = self.emit(f"call ptr {_SAME_POINTER}({self.typed(pointer)})")

    def statement(self, statement: ir.Statement) -> None:
        names, add = self.names, self.lines.append
        match statement:
            case ir.Compute(Pointer() as result, "advance", (pointer, offset)):
                moved = f"{_stored(result.dtype)}, {self.typed(pointer)}, {self.typed(offset)}"
                names[result] = self.emit(f"getelementptr {moved}")
            case ir.Compute(result, "view", (pointer,)):
                names[result] = names[pointer]
            case ir.Instruction(name, operands):
                typed = [f"i8 {x}" if isinstance(x, int) else self.typed(x) for x in operands]
                types = ", ".join(operand.split()[0] for operand in typed)
                self.declarations[f"declare void @{name}({types})"] = None
                add(f"  call void @{name}({', '.join(typed)})")
            case ir.Compute(result, "select" | "choose", operands):
                names[result] = self.emit(f"select {', '.join(map(self.typed, operands))}")
            case ir.Compute(Register() as result, op, operands, detail):
                registers = [x for x in operands if isinstance(x, Register)]
                names[result] = self.compute(result, op, registers, detail)
            case ir.Load(result, pointer, is_apart):
                type = _vector(_stored(result.dtype), result.lanes)
                load = "load volatile" if is_apart else "load"
                name = self.emit(f"{load} {type}, {self.address(pointer)}")
                if result.dtype is DType.BOOL:
                    name = self.emit(f"icmp ne {type} {name}, zeroinitializer")
                names[result] = name
            case ir.Store(pointer, value):
                type, name = _vector(_stored(value.dtype), value.lanes), names[value]
                if value.dtype is DType.BOOL:
                    name = self.emit(f"zext {self.typed(value)} to {type}")
                # On aarch64, LLVM 22 aborts when it merges this store with a trunc from i64.
                store = "store volatile" if type == "<3 x i8>" else "store"
                add(f"  {store} {type} {name}, {self.address(pointer)}")
            case ir.Prefetch(pointer):
                self.declarations["declare void @llvm.prefetch.p0(ptr, i32, i32, i32)"] = None
                add(f"  call void @llvm.prefetch.p0({self.typed(pointer)}, i32 0, i32 2, i32 1)")
            case ir.Hold(value):
                self.declarations["declare void @llvm.fake.use(...)"] = None
                add(f"  call void (...) @llvm.fake.use({self.typed(value)})")
            case ir.Read(result, accumulator):
                names[result] = self.emit(f"load {_type(result)}, ptr {names[accumulator]}")
            case ir.Write(accumulator, value):
                if accumulator not in names:
                    names[accumulator] = self.allocate(_type(accumulator))
                add(f"  store {self.typed(value)}, ptr {names[accumulator]}")
            case ir.Report(fault, value, size):
                for field, stored in enumerate((int(fault), names[value], names[size]), 2):
                    address = self.emit(f"getelementptr {_FRAME}, ptr %frame, i64 0, i32 {field}")
                    add(f"  store i64 {stored}, ptr {address}")
            case ir.Loop(counter, start, stop, body):
                label, slot = f"loop{next(self.numbers)}", self.allocate("i64")
                add(f"  store {self.typed(start)}, ptr {slot}\n  br label %{label}\n{label}:")
                names[counter] = self.emit(f"load i64, ptr {slot}")
                self.branch(self.emit(f"icmp slt {self.typed(counter)}, {names[stop]}"), label)
                self.block(body, None if any(map(_has_loop, body)) else counter)
                add(f"  store i64 {self.emit(f'add nsw {self.typed(counter)}, 1')}, ptr {slot}")
                add(f"  br label %{label}\n{label}.end:")
            case ir.If(condition, body):
                label = f"if{next(self.numbers)}"
                self.branch(names[condition], label)
                self.block(body)
                add(f"  br label %{label}.end\n{label}.end:")

    def branch(self, condition: str, label: str) -> None:
        self.lines.append(f"  br i1 {condition}, label %{label}.body, label %{label}.end")
        self.lines.append(f"{label}.body:")

    def address(self, pointer: Pointer) -> str:
        return f"{self.typed(pointer)}, align {pointer.dtype.itemsize}"

    def compute(self, result: Register, op: str, operands: list[Register], detail: Any) -> str:
        if op == "constant":
            return _constant(detail, result.dtype, result.lanes)
        if op == "length":
            return self.length(detail)
        if op == "join":
            return self.join(_type(result), operands)
        if op == "shuffle":
            return self.shuffle(result, operands, detail)
        if op == "intrinsic":
            return self.call(detail, result, operands)
        x, dtype = operands[0], operands[0].dtype
        if op == "bitcast":
            return self.emit(f"bitcast {self.typed(x)} to {_type(result)}")
        if op == "convert" and {dtype, result.dtype} == {DType.F16, DType.F32}:
            return self.convert_half(x, result)
        assert DType.F16 not in (dtype, result.dtype), f"float16 has no {op}"
        if op == "convert" and result.dtype is DType.BOOL:
            return self.binary("ne", x, "zeroinitializer")
        if op == "convert":
            return self.emit(
                f"{_conversion(dtype, result.dtype)} {self.typed(x)} to {_type(result)}"
            )
        if op == "dot2":
            return self.dot2(operands)
        if op == "not":
            return self.binary("xor", x, _constant(-1, dtype, x.lanes))
        if op in _BINARY:
            return self.binary(op, x, self.names[operands[1]])
        if dtype.is_float and op == "neg":
            return self.emit(f"fneg {self.typed(x)}")
        if dtype.is_float:
            return self.intrinsic(_FLOAT_INTRINSICS[op], operands)
        negated = self.emit(f"sub {_type(x)} zeroinitializer, {self.names[x]}")
        if op == "neg":
            return negated
        assert op == "abs", f"integers have no {op}"
        below = f"{_vector('i1', x.lanes)} {self.binary('lt', x, 'zeroinitializer')}"
        return self.emit(f"select {below}, {_type(x)} {negated}, {self.typed(x)}")

    def binary(self, op: str, x: Register, other: str) -> str:
        instruction = _BINARY[op][0 if x.dtype.is_float else 1 if x.dtype.is_signed else 2]
        assert instruction, f"{x.dtype} has no {op}"
        return self.emit(f"{instruction} {self.typed(x)}, {other}")

    def intrinsic(self, name: str, operands: list[Register]) -> str:
        x = operands[0]
        callee = f"{_type(x)} @llvm.{name}.{f'v{x.lanes}' if x.lanes > 1 else ''}{x.dtype}"
        self.declarations[f"declare {callee}({', '.join(map(_type, operands))})"] = None
        return self.emit(f"call {callee}({', '.join(map(self.typed, operands))})")

    def call(self, which: ir.Intrinsic, result: Register, operands: list[Register]) -> str:
        def seen_as(element: str, x: Register) -> str:
            bits = {"float": 32, "bfloat": 16}.get(element) or int(element[1:])
            return _vector(element, x.lanes * x.dtype.bits // bits)

        types = list(map(seen_as, which.operands, operands))
        arguments = [
            f"{type} {self.emit(f'bitcast {self.typed(x)} to {type}')}"
            for type, x in zip(types, operands, strict=True)
        ]
        returned = seen_as(which.result, result) if which.result else _type(result)
        self.declarations[f"declare {returned} @{which.name}({', '.join(types)})"] = None
        name = self.emit(f"call {returned} @{which.name}({', '.join(arguments)})")
        return self.emit(f"bitcast {returned} {name} to {_type(result)}")

    def convert_half(self, x: Register, result: Register) -> str:
        halves = _vector("half", x.lanes)
        first, second = ("bitcast", "fpext") if x.dtype is DType.F16 else ("fptrunc", "bitcast")
        name = self.emit(f"{first} {self.typed(x)} to {halves}")
        return self.emit(f"{second} {halves} {name} to {_type(result)}")

    def dot2(self, operands: list[Register]) -> str:
        """Spelled in the one way that LLVM recognises as x86's pmaddwd."""
        lanes, words = operands[0].lanes, _type(operands[0])
        pairs, wide = f"<{2 * lanes} x i16>", f"<{2 * lanes} x i32>"
        halves = [self.emit(f"bitcast {self.typed(x)} to {pairs}") for x in operands]
        a, b = (self.emit(f"sext {pairs} {x} to {wide}") for x in halves)
        products = f"{wide} {self.emit(f'mul {wide} {a}, {b}')}"
        even, odd = (
            self.emit(
                f"shufflevector {products}, {wide} poison, {_mask(range(first, 2 * lanes, 2))}"
            )
            for first in (0, 1)
        )
        return self.emit(f"add {words} {even}, {odd}")

    def join(self, type: str, scalars: list[Register]) -> str:
        vector = "poison"
        for lane, scalar in enumerate(scalars):
            vector = self.emit(f"insertelement {type} {vector}, {self.typed(scalar)}, i32 {lane}")
        return vector

    def shuffle(self, result: Register, sources: list[Register], lanes: tuple[int, ...]) -> str:
        width = sources[0].lanes
        if result.lanes == 1:
            source = sources[lanes[0] // width]
            return self.emit(f"extractelement {self.typed(source)}, i32 {lanes[0] % width}")
        if width == 1:
            type = f"<{max(2, len(sources))} x {_type(sources[0])}>"
            first, second = self.join(type, sources), "poison"
        else:
            type = _type(sources[0])
            first, second, *_ = *(self.names[source] for source in sources), "poison"
        return self.emit(f"shufflevector {type} {first}, {type} {second}, {_mask(lanes)}")
