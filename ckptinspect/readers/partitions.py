"""A frozen graph keeps a partitioned variable in parts, where a checkpoint has it whole."""

import re
from collections.abc import Iterator, Mapping

from ckptinspect.formats import dtypes
from ckptinspect.model import Entry
from ckptinspect.protos import slices
from ckptinspect.readers.source import Source
from ckptinspect.storage.location import CHUNK_BYTES
from ckptinspect.text import natural_key


class JoinedSource(Source):
    """The graph's constants, with each `x/part_N` joined into the `x` that is among `wholes`."""

    def __init__(self, graph: Source, wholes: Mapping[str, Entry]) -> None:
        vars(self).update(vars(graph), entries=dict(graph.entries), format=graph.format)
        self._graph_source = graph
        self._parts: dict[str, list[tuple[str, slices.Box]]] = {}
        groups: dict[str, list[Entry]] = {}
        for name in sorted(graph.entries, key=natural_key):
            if (match := re.fullmatch(r"(.*)/part_\d+", name)) and match[1] in wholes and match[1] not in graph.entries:
                groups.setdefault(match[1], []).append(graph.entries[name])
        for name, parts in groups.items():
            shape, dtype = wholes[name].shape, parts[0].dtype
            axis = next((n for n, (a, b) in enumerate(zip(parts[0].shape, shape, strict=False)) if a != b), 0)
            boxes = slices.in_a_row([part.shape for part in parts], axis)
            if (
                shape
                and dtypes.width(dtype)
                and all(len(b) == len(shape) for b in boxes)
                and slices.tiles(boxes, shape)
            ):
                self._parts[name] = [(part.name, box) for part, box in zip(parts, boxes, strict=True)]
                self.entries[name] = Entry(name, dtype, shape, dtypes.byte_size(dtype, shape))
                for part in parts:
                    del self.entries[part.name]

    def _chunks(self, entry: Entry, start: int, stop: int) -> Iterator[bytes]:
        if entry.name not in self._parts:
            return self._graph_source.chunks(entry.name, start, stop)
        names, boxes = zip(*self._parts[entry.name], strict=True)

        def read(number: int, first: int, last: int) -> bytes:
            return b"".join(self._graph_source.chunks(names[number], first, last))

        return slices.join(boxes, entry.shape, dtypes.width(entry.dtype), read, start, stop, CHUNK_BYTES)

    def strings(self, name: str) -> list[bytes]:
        return self._graph_source.strings(name)
