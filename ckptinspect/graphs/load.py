"""Reading graph files: in full, or only their outline, which is all that a listing needs."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import IO

from ckptinspect.errors import DamagedError, damage_in
from ckptinspect.formats import protos
from ckptinspect.formats.checksum import read_varint, varint
from ckptinspect.formats.protos import Message
from ckptinspect.graphs.graph import Graph
from ckptinspect.model import limits
from ckptinspect.rules import Rule
from ckptinspect.storage.location import Location

TEXT_GRAPH = re.compile(rb"\A(?:\s|#[^\n]*\n)*+(node|library|versions|meta_info_def|graph_def)\s*:?\s*[{<]")
_SKIM_FROM_BYTES = 8 << 20
_LARGE_NODE_BYTES = 32 << 10
_KEY_LISTS = (b"tensor_names", b"tensor_name", b"shape_and_slices", b"shape_and_slice")
_NODE_AS_WRITTEN = re.compile(
    rb'  name: "([^"\\]*)"\n  op: "(\w+)"\n((?:  input: "[^"\\]*"\n)*)(?:  device: "([^"\\]*)")?'
)


def read_graph(location: Location, *, outline: bool = False) -> Graph:
    """A `.meta`, `.pb` or `.pbtxt`. An outline may lack attributes and large constants."""
    with damage_in(location, Rule.DAMAGED_GRAPH):
        text = TEXT_GRAPH.match(location.read(0, 4096).removeprefix(b"\xef\xbb\xbf").replace(b"\0", b""))
        if text and text[1] in (b"meta_info_def", b"graph_def"):
            graph = Graph(protos.parse_text("MetaGraphDef", _whole(location)), str(location))
        elif text:
            raw = _whole(location)
            graph_def = _skim_text(raw) if outline else None
            graph = Graph.bare(graph_def or protos.parse_text("GraphDef", raw), str(location))
        elif location.name.endswith(".meta"):
            skim = outline and location.size > _SKIM_FROM_BYTES
            graph = Graph(protos.parse("MetaGraphDef", _skim(location) if skim else _whole(location)), str(location))
        else:
            graph = _either_binary(_whole(location), str(location))
        if not graph.ops or not all(graph.ops.values()):
            raise DamagedError("it holds no graph")
        return graph


def _either_binary(raw: bytes, path: str) -> Graph:
    graph_def = None
    with suppress(DamagedError):
        graph_def = protos.parse("GraphDef", raw)
    if graph_def is not None and all(op.isidentifier() for op in {node.op for node in graph_def.node}):
        return Graph.bare(graph_def, path)
    try:
        meta = protos.parse("MetaGraphDef", raw)
    except DamagedError:
        raise DamagedError("it does not parse as a GraphDef protobuf: it is cut short or of another kind") from None
    return Graph(meta, path)


def read_saved_model(location: Location) -> Message:
    with damage_in(location, Rule.DAMAGED_GRAPH):
        parse = protos.parse_text if location.name.endswith(".pbtxt") else protos.parse
        saved_model = parse("SavedModel", _whole(location))
        if not saved_model.meta_graphs:
            raise DamagedError("it holds no graph")
        return saved_model


def _whole(location: Location) -> bytes:
    if location.size > limits.MESSAGE_BYTES:
        raise DamagedError("it is larger than the 2 GB that a protobuf can hold")
    return location.read()


def _skim_text(raw: bytes) -> Message | None:
    """The text parser manages 1 to 2 MB/s, so TensorFlow's own layout is read by pattern. None for another."""
    graph_def = protos.new("GraphDef")
    before, *blocks = (b"\n" + raw.replace(b"\r\n", b"\n")).split(b"\nnode {\n")
    for block in blocks:
        if before.strip() or not (match := _NODE_AS_WRITTEN.match(block)) or not match[0].isascii():
            return None
        if match[1].endswith(_KEY_LISTS):
            graph_def.node.append(protos.parse_text("NodeDef", block.partition(b"\n}")[0]))
            continue
        node = graph_def.node.add(name=match[1], op=match[2], input=match[3].split(b'"')[1::2], device=match[4])
        if match[2].startswith(b"Restore"):
            node.attr["dtypes"].list.type.extend([0] * max(block.count(b"type: DT_"), 1))
    return graph_def if blocks else None


def _skim(location: Location) -> bytes:
    """A MetaGraphDef's bytes, with large constants cut down to their name and op and never read."""
    with location.open() as file:
        kept = []
        for tag, size in _fields(file, location.size):
            body = b"".join(_skim_nodes(file, file.tell() + size)) if tag == 0x12 else file.read(size)
            kept.append(_field(tag, body))
        return b"".join(kept)


def _skim_nodes(file: IO[bytes], end: int) -> Iterator[bytes]:
    for tag, size in _fields(file, end):
        start = file.tell()
        if tag == 0x0A and size > _LARGE_NODE_BYTES:
            name, is_constant, _ = file.read(1024).partition(b"\x12\x05Const")
            if is_constant and not name.endswith(_KEY_LISTS):
                yield _field(tag, name + is_constant)
                continue
            file.seek(start)
        yield _field(tag, file.read(size))


def _fields(file: IO[bytes], end: int) -> Iterator[tuple[int, int]]:
    """Tag and size of each length-prefixed field up to `end`, with the file placed at its contents."""
    position = file.tell()
    while position < end:
        file.seek(position)
        head = file.read(20)
        tag, used = read_varint(head, 0)
        size, used = read_varint(head, used)
        position += used
        if tag & 7 == 0:
            continue
        if tag & 7 != 2 or position + size > end:
            raise DamagedError("it does not parse as a MetaGraphDef protobuf")
        file.seek(position)
        yield tag, size
        position += size


def _field(tag: int, body: bytes) -> bytes:
    return varint(tag) + varint(len(body)) + body
