"""A graph as a side of a comparison: the variables that it will try to restore."""

from ckptinspect.errors import CkptError, damage_in
from ckptinspect.graphs.load import read_graph
from ckptinspect.graphs.nodes import Graph
from ckptinspect.graphs.saver import expected
from ckptinspect.graphs.source import GraphSource
from ckptinspect.model import dtypes
from ckptinspect.model.naming import OBJECT_PATHS
from ckptinspect.rules import Rule
from ckptinspect.storage.lfs import refuse_lfs_pointer
from ckptinspect.storage.location import Location


class ExpectationSource(GraphSource):
    """Lists what a graph restores. It has no values."""

    format = "graph"
    description = "what a graph restores"
    has_values = False

    def __init__(self, location: Location) -> None:
        super().__init__(location)
        self.naming = OBJECT_PATHS
        self.graph_file = location
        refuse_lfs_pointer(location)
        self._graph = read_graph(location, large_values=False)
        # A partitioned variable is restored once for each slice.
        variables = {variable.key: variable for variable in expected(self._graph)}
        for variable in variables.values():
            with damage_in(location, Rule.DAMAGED_GRAPH):
                tensor_type = self.entries.type_of(dtypes.named(variable.dtype), variable.shape or ())
            if variable.shape is None:
                tensor_type = tensor_type._replace(bytes=None)
                self.entries.assumed_shapes.add(variable.key)
            self.entries.add(variable.key, tensor_type)

    def read_graph(self, *, outline: bool = False) -> Graph:
        return self._graph

    def require_values(self) -> None:
        raise CkptError(
            "is a graph, and does not contain tensor values", where=self.location, hint="Use the checkpoint instead."
        )
