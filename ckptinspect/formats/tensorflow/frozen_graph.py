"""GraphDefs, whose weights are their Const nodes."""

from collections.abc import Iterator

from ckptinspect.classify.ledger import Ledger
from ckptinspect.errors import damage_in
from ckptinspect.formats.tensorflow.constants import ConstantSource
from ckptinspect.formats.tensorflow.file_names import SAVED_MODEL_FILES
from ckptinspect.formats.tensorflow.partitions import JoinedSource
from ckptinspect.formats.tensorflow.store import TensorFlowPart
from ckptinspect.graphs.load import read_graph
from ckptinspect.graphs.nodes import VARIABLE_OPS, Graph, attr
from ckptinspect.graphs.source import GraphSource
from ckptinspect.model.disk import Part
from ckptinspect.model.evidence import Evidence
from ckptinspect.model.naming import SLASHES
from ckptinspect.model.problem import Problem
from ckptinspect.model.roles import Role
from ckptinspect.model.source import Source
from ckptinspect.model.table import Entry, TensorTable
from ckptinspect.rules import Caveat
from ckptinspect.storage.location import Location
from ckptinspect.text import plural

# The tags of the fields that a binary graph can start with.
_BINARY_STARTS = b"\x0a\x12\x22"


class FrozenGraphSource(ConstantSource, GraphSource):
    """It has a tensor for each Const node."""

    format = "frozen-graph"
    description = "frozen graph"
    loader = "tf.import_graph_def"
    framing = TensorFlowPart.GRAPH_STRUCTURE
    holds_constants = True

    def __init__(self, location: Location) -> None:
        super().__init__(location)
        self.naming = SLASHES
        self.graph_file = location
        self._graph = read_graph(location, large_values=False)
        self._is_text = location.read(0, 1) not in _BINARY_STARTS or location.name.endswith("txt")
        self.add_file(location, Part.DATA)
        for name in sorted(self._graph.named({"Const"})):
            node = self._graph.nodes[name]
            stored_bytes = self._graph.constant_bytes(node)
            with damage_in(location):
                self.add_constant(name, attr(node, "value").tensor, stored_bytes, is_text=self._is_text)
        if location.name in SAVED_MODEL_FILES:
            self.description = "frozen graph, not a SavedModel as its name suggests"
        variables = self._graph.named(VARIABLE_OPS)
        if variables:
            self.description = "graph, not frozen"
            message = f"{location} has {plural(len(variables), 'variable')}, whose values are in a checkpoint."
            self.problems.append(Problem(Caveat.NOT_FROZEN, message, fix="Only its constants are listed."))

    def read_graph(self, *, outline: bool = False) -> Graph:
        return self._graph

    def read_elements(self, entry: Entry, start: int, stop: int) -> Iterator[bytes]:
        values = self._graph.values_in_file.get(entry.name)
        if values is None:
            return super().read_elements(entry, start, stop)
        width = entry.dtype.width
        return self.location.stream(values.field.offset + start * width, (stop - start) * width)

    def aligned_with(self, other: TensorTable) -> Source:
        return JoinedSource(self, other)

    def tensor_bytes_on_disk(self) -> int:
        return self.location.size if self._is_text else super().tensor_bytes_on_disk()


def read_constants(ledger: Ledger) -> None:
    """A graph's scalars are rates, bounds and axes."""
    for name in ledger.entries:
        if ledger.is_scalar(name):
            ledger.fall_back(name, Role.STATE, Evidence.GRAPH)
