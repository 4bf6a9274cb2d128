"""Run the schedules that all backends share with a CPU's loops."""

from collections.abc import Callable

from ngbuild.emit.body import Body
from ngbuild.emit.cpu.schedules.loops import sweep
from ngbuild.emit.cpu.target import CpuTarget
from ngbuild.emit.schedules.loops import Sweep
from ngbuild.ir import Node


def sweeper(body: Body, target: CpuTarget) -> Sweep:
    return lambda type, visit, *, repeats=1: sweep(body, type, target, visit, repeats=repeats)


def portable(
    schedule: Callable[[Body, Node, Sweep], None],
) -> Callable[[Body, Node, CpuTarget], None]:
    return lambda body, node, target: schedule(body, node, sweeper(body, target))
