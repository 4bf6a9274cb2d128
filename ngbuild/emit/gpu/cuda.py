"""CUDA C++ as a dialect of the printer. The source needs no header."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ngbuild.emit.gpu.printer import Printer, scalar_type, vector_type
from ngbuild.emit.loop import Register
from ngbuild.ir import DType

_MMA = (
    "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
    "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
)


class _Cuda(Printer):
    block_number = "blockIdx.x"
    thread_number = "threadIdx.x"
    barrier = "__syncthreads();"

    def signature(self, name: str, threads: int) -> str:
        lengths = self.kernel.lengths
        *inputs, output = (
            f"{scalar_type(pointer.dtype)}* __restrict__ {name} /* {lengths[pointer]} */"
            for pointer, name in self.arguments.items()
        )
        parameters = [f"const {parameter}" for parameter in inputs] + [output]
        parameters += [f"char* __restrict__ scratch /* {self.kernel.kernel.shared.size} */"]
        parameters += ["long* __restrict__ fault /* 4 */", "long step"]
        listed = ",".join(f"\n    {parameter}" for parameter in parameters)
        # Without the 1, ptxas would spill a few registers to fit one more block.
        return f'extern "C" __global__ void __launch_bounds__({threads}, 1) {name}({listed})'

    def block_array(self, dtype: DType, name: str, length: int) -> str:
        return f"__shared__ __align__(16) {scalar_type(dtype)} {name}[{length}];"

    def address_space(self, is_local: bool) -> str:
        return ""

    def vector(self, dtype: DType, scalars: Sequence[str]) -> str:
        return f"make_{vector_type(dtype, len(scalars))}({', '.join(scalars)})"

    def reinterpret(self, x: str, source: DType, target: DType) -> str:
        real, whole = ("float", "uint") if source.bits == 32 else ("double", "longlong")
        if source.is_float:
            return f"__{real}_as_{whole}({x})"
        return f"__{whole}_as_{real}(({'unsigned' if source.bits == 32 else 'long long'}){x})"

    def function(self, name: str, dtype: DType) -> str:
        return f"{name}f" if dtype is DType.F32 else name

    def claim_fault(self, code: int) -> str:
        return f"atomicCAS((int*)fault, 0, {code:d}) == 0"

    def special(
        self, result: Register, op: str, operands: list[list[str]], detail: Any
    ) -> list[str]:
        if op == "exchange":
            return [self.define(result.dtype, f"__shfl_xor_sync(~0u, {operands[0][0]}, {detail})")]
        if op == "tf32":
            return list(map(self._tf32, operands[0]))
        a, b, before = operands
        sums = [self.define(DType.F32, x) for x in before]
        outputs = ", ".join(f'"+f"({x})' for x in sums)
        inputs = ", ".join(f'"r"(__float_as_uint({x}))' for x in a + b)
        self.line(f'asm volatile("{_MMA}" : {outputs} : {inputs});')
        return sums

    def _load(self, dtype: DType, place: str, lanes: int) -> list[str]:
        """NVRTC takes a float4 apart and joins its loads again, in a way that varies by run.

        It does not reorder accesses by their types, so one wide integer can take its place.
        """
        if dtype is not DType.F32 or lanes != 4 or "const" in place:  # inputs are not affected
            return super()._load(dtype, place, lanes)
        bits = self.define("unsigned __int128", f"*(unsigned __int128*)&{place}")
        words = (f"({bits} >> {32 * lane})" for lane in range(lanes))
        return [self.define(dtype, self.reinterpret(word, DType.U32, dtype)) for word in words]

    def _tf32(self, x: str) -> str:
        """Tensor cores would cut the spare bits off, which biases every product."""
        bits = self.define(DType.U32, "0")
        self.line(f'asm("cvt.rna.tf32.f32 %0, %1;" : "=r"({bits}) : "f"({x}));')
        return self.define(DType.F32, f"__uint_as_float({bits})")


kernel_source = _Cuda.kernel_source
