"""Write a plan as the C tables that native/driver.h declares."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from ngbuild.emit.cpu.ctext import c_array, c_string, c_struct
from ngbuild.ir.plan import WEIGHTS, Address, Copy, Launch, Loop, Plan, Routine, Step

_TEMPLATE = """\
#include "driver.h"

#pragma GCC visibility push(hidden)
{declarations}
#pragma GCC visibility pop

static const ngb_kernel *const kernels[] = {kernels};
static const char *const features[] = {features};
static const ngb_address addresses[] = {addresses};
static const ngb_step steps[] = {steps};
static const ngb_routine variants[] = {variants};
static const ngb_program program = {{{counts}, variants, steps, addresses, kernels, features}};
static const ngb_library library = {{
    &program, ngb_create, ngb_destroy, ngb_threads, ngb_run, ngb_run_boxed, ngb_has_feature,
    {signature},
    {descriptions},
}};

/* One name for dlsym, and one of its own for programs that link several models. */
#pragma GCC visibility push(default)
const ngb_library *ngb_library_1(void) {{ return &library; }}
const ngb_library *{entry}(void) {{ return &library; }}
"""


def plan_source(plan: Plan, features: Sequence[str], entry: str) -> str:
    """The C file that ties a plan to its kernels. It exports the function `entry`."""
    tables = _Tables(plan)
    variants = [tables.add_routine(routine) for routine in plan.variants]
    symbols = [f"ngb_kernel_{digest[:16]}" for digest in plan.kernels]
    first = plan.variants[0]
    signature = [
        [[extent.size for extent in side] for side in (routine.inputs, routine.outputs)]
        for routine in plan.variants
    ]
    kernels = [{"digest": digest[:16], **vars(work)} for digest, work in plan.kernels.items()]
    return _TEMPLATE.format(
        declarations="\n".join(f"extern const ngb_kernel {symbol};" for symbol in symbols),
        kernels=c_array((f"&{symbol}" for symbol in symbols), end="0"),
        features=c_array(map(c_string, features), end="0"),
        addresses=c_array(c_struct(*vars(address).values()) for address in tables.addresses),
        steps=c_array(tables.steps),
        variants=c_array(variants),
        counts=f"{len(variants)}, {len(first.inputs)}, {len(first.outputs)}, {plan.weights_size}",
        signature=_json(signature),
        descriptions=_json({"kernels": kernels, "steps": tables.descriptions}),
        entry=entry,
    )


class _Tables:
    """The steps of all variants in one list, with each loop's body after the loop."""

    def __init__(self, plan: Plan) -> None:
        self._numbers = {digest: number for number, digest in enumerate(plan.kernels)}
        self.addresses: list[Address] = []
        self.steps: list[str] = []
        self.descriptions: list[dict[str, Any]] = []

    def add_routine(self, routine: Routine) -> str:
        first = len(self.steps)
        for step in routine.steps:
            self._add(step)
        extents = c_array(c_struct(x.size, x.alignment) for x in routine.inputs + routine.outputs)
        count = len(self.steps) - first
        return c_struct(first, count, routine.arena_size, f"(const ngb_extent[]){extents}")

    def _add(self, step: Step) -> None:
        match step:
            case Launch():
                number = self._numbers[step.kernel]
                self._row("NGB_LAUNCH", step.arguments, 0, number)
                self.descriptions.append({"kernel": number, "origins": step.origins})
            case Copy():
                self._row("NGB_COPY", (step.source, step.target), 0, step.size)
                self.descriptions.append({"copy": step.size})
            case Loop():
                bases = (step.arena, Address(WEIGHTS), *step.arguments)
                self._row("NGB_LOOP", bases, _length(step.steps), step.count)
                self.descriptions.append({"loop": step.count})
                for inner in step.steps:
                    self._add(inner)

    def _row(self, kind: str, addresses: Sequence[Address], body_length: int, operand: int) -> None:
        self.steps.append(c_struct(kind, len(self.addresses), len(addresses), body_length, operand))
        self.addresses += addresses


def _length(steps: Iterable[Step]) -> int:
    return sum(1 + (_length(step.steps) if isinstance(step, Loop) else 0) for step in steps)


def _json(document: object) -> str:
    return c_string(json.dumps(document, separators=(",", ":")))
