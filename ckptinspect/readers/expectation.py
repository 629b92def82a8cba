"""A graph as a side of a comparison: the variables that it will try to restore."""

from collections.abc import Iterator

from ckptinspect.errors import CkptError, damage_in
from ckptinspect.formats import dtypes
from ckptinspect.graphs.nodes import VARIABLE_OPS, Graph
from ckptinspect.graphs.saver import expected
from ckptinspect.model import Entry
from ckptinspect.readers.graph_file import is_graph_file, read_graph_file
from ckptinspect.readers.registry import open_source
from ckptinspect.readers.source import Source
from ckptinspect.rules import Rule
from ckptinspect.storage.location import Location, PathLike
from ckptinspect.storage.paths import location_of


class ExpectationSource(Source):
    format = "listing"
    description = "what a graph restores"
    loader = ""
    has_values = False

    def __init__(self, location: Location, graph: Graph) -> None:
        super().__init__(location)
        self.graph_file, self._graph = location, graph
        for key, _, dtype, shape, _ in expected(graph):
            with damage_in(location, Rule.DAMAGED_GRAPH):
                self.entries[key] = Entry(
                    key, dtype, shape or (), None if shape is None else dtypes.byte_size(dtype, shape)
                )
            if shape is None:
                self.unshaped.add(key)

    def read_graph(self, *, outline: bool = False) -> Graph:
        return self._graph

    def _chunks(self, entry: Entry, start: int, stop: int) -> Iterator[bytes]:
        raise CkptError(f"{self.location}: is a graph, which holds no values. Give the checkpoint itself.")


def open_side(path: PathLike, engine: str = "native") -> Source:
    location = location_of(path)
    if is_graph_file(location):
        graph = read_graph_file(path)
        if location.name.endswith(".meta") or graph.named(VARIABLE_OPS):
            return ExpectationSource(location, graph)
    return open_source(path, engine=engine)
