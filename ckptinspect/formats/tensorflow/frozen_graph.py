"""GraphDefs, whose weights are their Const nodes."""

from collections.abc import Iterator

from ckptinspect.classify.ledger import Ledger
from ckptinspect.errors import DamagedError, damage_in
from ckptinspect.formats.tensorflow.partitions import JoinedSource
from ckptinspect.formats.tensorflow.store import TensorFlowPart
from ckptinspect.graphs.load import read_graph
from ckptinspect.graphs.nodes import VARIABLE_OPS, Graph, attr
from ckptinspect.graphs.source import GraphSource
from ckptinspect.model import limits
from ckptinspect.model.disk import Part
from ckptinspect.model.evidence import Evidence
from ckptinspect.model.naming import SLASHES
from ckptinspect.model.problem import Problem
from ckptinspect.model.roles import Role
from ckptinspect.model.source import Source
from ckptinspect.model.table import Entry, TensorTable
from ckptinspect.protos.dtype_numbers import dtype_of
from ckptinspect.protos.messages import shape_of
from ckptinspect.protos.tensorflow_pb2 import TensorProto
from ckptinspect.protos.tensors import constant_chunks
from ckptinspect.rules import Caveat, Rule
from ckptinspect.storage.location import CHUNK_BYTES, Location
from ckptinspect.text import plural

# The tags of the fields that a binary graph can start with.
_BINARY_STARTS = b"\x0a\x12\x22"


class FrozenGraphSource(GraphSource):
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
        self._graph = read_graph(location)
        self._is_text = location.read(0, 1) not in _BINARY_STARTS or location.name.endswith("txt")
        self.add_file(location, Part.DATA)
        for name in sorted(self._graph.named({"Const"})):
            with damage_in(location):
                self._add_constant(name)
        variables = self._graph.named(VARIABLE_OPS)
        if variables:
            self.description = "graph, not frozen"
            message = f"{location} has {plural(len(variables), 'variable')}, whose values are in a checkpoint."
            self.problems.append(Problem(Caveat.NOT_FROZEN, message, fix="Only its constants are listed."))

    def _add_constant(self, name: str) -> None:
        tensor = self._tensor(name)
        stored_bytes = tensor.ByteSize()
        self.entries.add(
            name,
            self.entries.type_of(dtype_of(tensor.dtype), shape_of(tensor.tensor_shape)),
            size=sum(map(len, tensor.string_val)) or stored_bytes,
            stored_bytes=None if self._is_text else stored_bytes,
        )

    def _tensor(self, name: str) -> TensorProto:
        return attr(self._graph.nodes[name], "value").tensor

    def read_graph(self, *, outline: bool = False) -> Graph:
        return self._graph

    def read_elements(self, entry: Entry, start: int, stop: int) -> Iterator[bytes]:
        with damage_in(f"{self.location}: {entry.name}", Rule.DAMAGED_TENSOR):
            tensor = self._tensor(entry.name)
            if len(tensor.tensor_content) not in (0, entry.bytes) or (entry.bytes or 0) > limits.CONSTANT_BYTES:
                raise DamagedError("its bytes do not fit its shape")
            yield from constant_chunks(tensor, entry.dtype, start, stop, CHUNK_BYTES)

    def read_strings(self, entry: Entry) -> list[bytes]:
        if entry.elements > limits.ENTRIES:
            raise DamagedError(f"{entry.name} exceeds the limit of {limits.ENTRIES:,} strings", where=self.location)
        values = list(self._tensor(entry.name).string_val)[: entry.elements]
        # The last one given repeats to fill the shape.
        filler = values[-1] if values else b""
        return values + [filler] * (entry.elements - len(values))

    def aligned_with(self, other: TensorTable) -> Source:
        return JoinedSource(self, other)

    def tensor_bytes_on_disk(self) -> int:
        return self.location.size if self._is_text else super().tensor_bytes_on_disk()


def read_constants(ledger: Ledger) -> None:
    """A graph's scalars are rates, bounds and axes."""
    for name in ledger.entries:
        if ledger.is_scalar(name):
            ledger.fall_back(name, Role.STATE, Evidence.GRAPH)
