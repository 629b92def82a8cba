"""Sources that can have a TensorFlow graph."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

from ckptinspect.errors import AccessError, CkptError, DamagedError
from ckptinspect.model.problem import Problem
from ckptinspect.model.source import Source
from ckptinspect.model.style import Style
from ckptinspect.rules import Rule
from ckptinspect.storage.lfs import refuse_lfs_pointer
from ckptinspect.storage.location import Location

if TYPE_CHECKING:
    from ckptinspect.graphs.nodes import Graph


class GraphSource(Source):
    """A checkpoint that contains a graph, or can have one in a separate file."""

    style = Style.TF1
    # Its graph is what gets served, so it must do its own setting up, such as filling tables.
    is_servable = False

    def __init__(self, location: Location) -> None:
        super().__init__(location)
        self.graph_file: Location | None = None

    @cached_property
    def graph(self) -> Graph | None:
        """The graph in outline, as evidence. An unreadable graph gives a warning."""
        try:
            return self.read_graph(outline=True)
        except (DamagedError, AccessError) as error:
            fix = "Until the graph is readable, roles come from names, and the graph cannot be checked or frozen."
            self.problems.append(Problem(Rule.DAMAGED_GRAPH, str(error), fix=fix))
            return None

    def read_graph(self, *, outline: bool = False) -> Graph | None:
        if self.graph_file is None:
            return None
        # Imported here, so that a checkpoint without a graph does not wait for it.
        from ckptinspect.graphs.load import read_graph

        refuse_lfs_pointer(self.graph_file)
        return read_graph(self.graph_file, outline=outline)

    def graphs(self) -> list[Graph]:
        """Every graph, with all its attributes. The values of large constants may still be in the file."""
        graph = self.read_graph()
        return [] if graph is None else [graph]

    @property
    def inputs(self) -> list[Location]:
        inputs = super().inputs
        if self.graph_file is not None and self.graph_file not in inputs:
            inputs.append(self.graph_file)
        return inputs


def graphs_of(source: Source) -> list[Graph]:
    return source.graphs() if isinstance(source, GraphSource) else []


def graph_of(source: Source, signature: str | None = None) -> Graph:
    """The source's graph. Of a SavedModel's several graphs, the first that has the signature."""
    graphs = graphs_of(source)
    if not graphs:
        raise CkptError(
            "the checkpoint contains values, but no TensorFlow graph", where=source.location, hint=source.graph_advice
        )
    for graph in graphs:
        if (signature or "") in graph.meta.signature_def:
            return graph
    return graphs[0]
