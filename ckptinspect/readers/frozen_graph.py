"""GraphDefs, whose weights are their Const nodes."""

from collections.abc import Iterator
from math import prod

from ckptinspect.errors import DamagedError, damage_in
from ckptinspect.formats import dtypes, protos
from ckptinspect.graphs.load import read_graph
from ckptinspect.graphs.nodes import VARIABLE_OPS, Graph, attr
from ckptinspect.model import Entry, Problem, limits
from ckptinspect.model.dtypes import named
from ckptinspect.protos.tensors import constant_chunks
from ckptinspect.readers.source import DATA, Source
from ckptinspect.rules import Caveat, Rule
from ckptinspect.storage.location import CHUNK_BYTES, Location
from ckptinspect.text import plural


class FrozenGraphSource(Source):
    format = "frozen-graph"
    description = "frozen graph"
    loader = "tf.import_graph_def"
    framing = "graph structure"

    def __init__(self, location: Location) -> None:
        super().__init__(location)
        self.graph_file, self._graph = location, read_graph(location)
        self.add_file(location, DATA)
        self._is_text = location.read(0, 1) not in b"\x0a\x12\x22" or location.name.endswith("txt")
        for name in sorted(self._graph.named({"Const"})):
            tensor = self._tensor(name)
            dtype, shape = dtypes.name_of(tensor.dtype), protos.shape_of(tensor.tensor_shape)
            stored = tensor.ByteSize()
            with damage_in(location):
                size = dtypes.byte_size(dtype, shape, sum(map(len, tensor.string_val)) or stored)
            self.entries[name] = Entry(name, dtype, shape, size, None if self._is_text else stored)
        if variables := self._graph.named(VARIABLE_OPS):
            self.description = "graph, not frozen"
            message = f"{location} has {plural(len(variables), 'variable')}, whose values are in a checkpoint."
            self.problems.append(Problem(Caveat.NOT_FROZEN, message, fix="Only its constants are listed."))

    def _tensor(self, name: str) -> protos.Message:
        return attr(self._graph.nodes[name], "value").tensor

    def read_graph(self, *, outline: bool = False) -> Graph:
        return self._graph

    def _chunks(self, entry: Entry, start: int, stop: int) -> Iterator[bytes]:
        with damage_in(f"{self.location}: {entry.name}", Rule.DAMAGED_TENSOR):
            tensor = self._tensor(entry.name)
            if len(tensor.tensor_content) not in (0, entry.bytes) or (entry.bytes or 0) > limits.CONSTANT_BYTES:
                raise DamagedError("its bytes do not fit its shape")
            yield from constant_chunks(tensor, named(entry.dtype), start, stop, CHUNK_BYTES)

    def strings(self, name: str) -> list[bytes]:
        values, count = list(self._tensor(name).string_val), prod(self.entries[name].shape)
        if count > limits.ENTRIES:
            raise DamagedError(f"{self.location}: {name} passes the limit of {limits.ENTRIES:,} strings.")
        return (values + (values[-1:] or [b""]) * (count - len(values)))[:count]

    def tensor_bytes_on_disk(self) -> int:
        return self.location.size if self._is_text else super().tensor_bytes_on_disk()
