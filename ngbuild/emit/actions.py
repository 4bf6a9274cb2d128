"""What workers run for more than one backend."""

from pathlib import Path

from ngbuild.engine.files import whole_pieces
from ngbuild.engine.work import Call, Work


class PlanMemory(Work):
    """The last pass for native code: from a module to a plan, kernels and a weights program."""

    def run(self, call: Call) -> None:
        from ngbuild.dims import typical
        from ngbuild.ir.serial import dump_graph, load_module
        from ngbuild.passes.memory.planner import plan_memory

        module = load_module(call.read("module"))
        assert module.weights_program is not None
        plan, kernels = plan_memory(module)
        call.write("plan", plan.dump())
        call.write("program", dump_graph(module.weights_program))
        # They are compiled in this order. Those with little arithmetic, and so mostly with little
        # code, go last, so that workers end together.
        for digest in sorted(kernels, key=lambda x: -typical(plan.kernels[x].flops)):
            call.write(f"kernel/{digest}", dump_graph(kernels[digest]))


class PackWeights(Work):
    """Run the weights program over the source's weights."""

    most_bytes: int
    most_operations: int
    travels = False

    def run(self, call: Call) -> None:
        from ngbuild.emit.budget import require_within
        from ngbuild.emit.weights import Earlier, StoredWeights, weights_file
        from ngbuild.ir import Graph
        from ngbuild.ir.serial import load_graph, load_module

        if "program" in call.inputs:
            program = load_graph(call.read("program"))
        else:
            program = load_module(call.read("module")).weights_program or Graph((), ())
        require_within(program, self.most_bytes, self.most_operations)
        weights, earlier = StoredWeights(program, lambda n: call.path(f"weight/{n}")), None
        if last := call.places.get("last"):  # which changes the cost, and not the result
            earlier = Earlier(Path(last), set(map(int, call.places["changed"].split())))
        call.stream("weights", whole_pieces(weights_file(program, weights, earlier)))
