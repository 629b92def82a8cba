"""A frozen graph keeps a partitioned variable in parts, where a checkpoint has it whole."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ckptinspect.model.dtypes import Shape
from ckptinspect.model.source import Source
from ckptinspect.model.table import Entry, TensorTable
from ckptinspect.protos import slices
from ckptinspect.storage.location import CHUNK_BYTES
from ckptinspect.text import natural_key

_PART_NAME = re.compile(r"(?P<whole>.*)/part_\d+")


class _Parts(NamedTuple):
    names: list[str]
    boxes: list[slices.Box]


class JoinedSource(Source):
    """The graph's constants, with each `x/part_N` joined into the `x` that is among `wholes`."""

    holds_constants = True

    def __init__(self, graph: Source, wholes: TensorTable) -> None:
        super().__init__(graph.location)
        self.format = graph.format
        self.description = graph.description
        self.naming = graph.naming
        self.style = graph.style
        self.problems = graph.problems
        self.files = graph.files
        self._graph = graph
        self._parts = _find_parts(graph.entries, wholes)
        joined = {name for parts in self._parts.values() for name in parts.names}
        for entry in graph.entries.values():
            if entry.name not in joined:
                tensor_type = self.entries.type_of(entry.dtype, entry.shape)
                self.entries.add(entry.name, tensor_type, size=entry.bytes, stored_bytes=entry.stored_bytes)
        for name, parts in self._parts.items():
            self.entries.add(name, self.entries.type_of(graph.entries.dtype(parts.names[0]), wholes.shape(name)))

    def read_elements(self, entry: Entry, start: int, stop: int) -> Iterator[bytes]:
        parts = self._parts.get(entry.name)
        if parts is None:
            return self._graph.chunks(entry.name, start, stop)

        def read(number: int, first: int, last: int) -> bytes:
            return b"".join(self._graph.chunks(parts.names[number], first, last))

        return slices.join(parts.boxes, entry.shape, entry.dtype.width, read, start, stop, CHUNK_BYTES)

    def read_strings(self, entry: Entry) -> list[bytes]:
        return self._graph.strings(entry.name)


def _find_parts(constants: TensorTable, wholes: TensorTable) -> dict[str, _Parts]:
    names_by_whole: dict[str, list[str]] = defaultdict(list)
    for name in sorted(constants, key=natural_key):
        match = _PART_NAME.fullmatch(name)
        if match and match["whole"] in wholes and match["whole"] not in constants and constants.dtype(name).width:
            names_by_whole[match["whole"]].append(name)
    found = {}
    for whole, names in names_by_whole.items():
        boxes = _boxes([constants.shape(name) for name in names], wholes.shape(whole))
        if boxes is not None:
            found[whole] = _Parts(names, boxes)
    return found


def _boxes(parts: list[Shape], whole: Shape) -> list[slices.Box] | None:
    """Where the parts lie, if they fill the whole along one axis."""
    if not whole or any(len(part) != len(whole) for part in parts):
        return None
    axis = next((axis for axis, length in enumerate(whole) if parts[0][axis] != length), 0)
    boxes = slices.in_a_row(parts, axis)
    return boxes if slices.tiles(boxes, whole) else None
