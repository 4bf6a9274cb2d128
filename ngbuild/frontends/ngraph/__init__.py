"""Read the JSON graphs that Intel's nGraph wrote up to August 2018."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ngbuild.errors import GraphError, ModelError
from ngbuild.frontends.ngraph.document import read_document
from ngbuild.frontends.ngraph.reader import Reader
from ngbuild.frontends.options import ImportOptions
from ngbuild.frontends.static import positions, with_options
from ngbuild.ir import Graph
from ngbuild.ir.model import Model


def load(path: Path, options: ImportOptions) -> Model:
    """Inputs and outputs are named after their nodes. `options.outputs` may name any node."""
    try:
        reader = Reader(read_document(path))
        entry = reader.entry
        positions(options.outputs, entry.values, "node")
        results = options.outputs or entry.results
        graph = Graph(entry.graph.parameters, map(entry.value, results))
        model = Model.assemble(
            [graph],
            entry.parameters,
            _distinct(results),
            reader.weights,
            reader.nodes,
            [path],
            reader.operators,
        )
        return with_options(model, replace(options, outputs=()))
    except (GraphError, ModelError) as error:
        raise ModelError(f"{path}: {error}") from None


def _distinct(names: Sequence[str]) -> list[str]:
    """A node that is returned again gets its position among the results as a suffix."""
    taken = set(names)
    distinct: dict[str, None] = {}
    for position, name in enumerate(names):
        if name in distinct:
            while name in taken:
                name = f"{name}.{position}"
            taken.add(name)
        distinct[name] = None
    return list(distinct)
