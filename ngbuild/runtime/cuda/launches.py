"""The file of a CUDA artifact that says what to launch: the plan, and each kernel's grids."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ngbuild.errors import ArtifactError
from ngbuild.ir.plan import WEIGHTS, Address, Copy, Launch, Loop, Plan, Step

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Launches:
    """Each function takes its kernel's arguments, scratch, a fault record and a step's number."""

    plan: Plan
    grids: Mapping[str, Sequence[tuple[str, int, int]]]  # by kernel: function, blocks, threads
    scratch_size: int

    @staticmethod
    def of(plan: Plan, kernels: Mapping[str, Mapping[str, Any]]) -> Launches:
        """From what the code generator says of each kernel."""
        grids = {digest: kernel["launches"] for digest, kernel in kernels.items()}
        return Launches(plan, grids, max((k["scratch"] for k in kernels.values()), default=0))

    def dump(self) -> bytes:
        document = {"format": FORMAT_VERSION, **vars(self), "plan": json.loads(self.plan.dump())}
        return json.dumps(document, separators=(",", ":")).encode()

    @staticmethod
    def parse(data: bytes, where: str) -> Launches:
        document: dict[str, Any] = json.loads(data)
        if (version := document["format"]) != FORMAT_VERSION:
            remedy = "upgrade ngbuild" if version > FORMAT_VERSION else "build it again"
            raise ArtifactError(f"{where} has format {version}, not {FORMAT_VERSION}: {remedy}")
        plan = Plan.load(json.dumps(document["plan"]).encode())
        return Launches(plan, document["grids"], document["scratch_size"])


def unroll(
    steps: Sequence[Step], bases: Sequence[int]
) -> Iterator[tuple[Launch | Copy, list[int]]]:
    """Yield the launches and copies in order, each with the addresses that it works on."""

    def locate(address: Address, turn: int = 0) -> int:
        moved = turn * address.stride + turn % 2 * address.swing
        return bases[address.base] + address.offset + moved

    for step in steps:
        if isinstance(step, Loop):
            for turn in range(step.count):
                arguments = (locate(argument, turn) for argument in step.arguments)
                yield from unroll(step.steps, [locate(step.arena), bases[WEIGHTS], *arguments])
        elif isinstance(step, Copy):
            yield step, [locate(step.target), locate(step.source)]
        else:
            yield step, list(map(locate, step.arguments))
