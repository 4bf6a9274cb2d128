"""Turn the body of a fusion into LLVM IR, by the schedule for its anchor."""

from collections.abc import Callable

from ngbuild.emit.body import Body
from ngbuild.emit.cpu.printer import print_kernel
from ngbuild.emit.cpu.schedules import (
    attention,
    movement,
    product,
    reduction,
    rows,
    serial,
    window,
    winograd,
)
from ngbuild.emit.cpu.schedules.loops import sweep
from ngbuild.emit.cpu.target import CpuTarget
from ngbuild.ir import Graph, Node
from ngbuild.ir.serial import digest

SCHEDULES: dict[str, Callable[[Body, Node, CpuTarget], None]] = {
    "packed_matmul": product.matmul,
    "packed_conv": product.conv,
    "winograd_conv": winograd.conv,
    "conv": window.depthwise_conv,
    "reduce_window": window.pool,
    "attention": attention.attention,
    "softmax": rows.softmax,
    "layer_norm": rows.norm,
    "rms_norm": rows.norm,
    "reduce": reduction.reduce,
    "argreduce": reduction.argreduce,
    "cumulate": reduction.cumulate,
    "fold_window": reduction.fold_window,
    "concat": movement.concat,
    "pad": movement.pad,
    "update_slice": movement.update_slice,
    "scatter": serial.scatter,
    "select_and_scatter": serial.select_and_scatter,
    "argsort": serial.argsort,
}


def kernel_source(graph: Graph, target: CpuTarget) -> str:
    body = Body(graph)
    if body.anchor:
        SCHEDULES[body.anchor.op.name](body, body.anchor, target)
    else:
        result = body.result
        sweep(body, result.type, target, lambda place: body.store(place, body.read(result, place)))
    return print_kernel(body.builder.kernel, f"ngb_kernel_{digest(graph)[:16]}")
