"""Reading only the outline of a large graph: its nodes and edges, which are all that a listing needs."""

import re
from collections.abc import Iterator
from typing import IO, NamedTuple

from ckptinspect.errors import DamagedError
from ckptinspect.protos.messages import parse_text
from ckptinspect.protos.tensorflow_pb2 import DataType, GraphDef, NodeDef
from ckptinspect.protos.varints import read_varint, varint
from ckptinspect.storage.location import Location

# The name endings of a Saver's constants that list checkpoint keys and slices. An outline keeps their values.
_KEY_LIST_ENDINGS = (b"tensor_names", b"tensor_name", b"shape_and_slices", b"shape_and_slice")

# The start of a node, exactly as TensorFlow writes it in text.
_TEXT_NODE = re.compile(
    rb'  name: "(?P<name>[^"\\]*)"\n'
    rb'  op: "(?P<op>\w+)"\n'
    rb'(?P<inputs>(?:  input: "[^"\\]*"\n)*)'
    rb'(?:  device: "(?P<device>[^"\\]*)")?'
)

# Protobuf's wire format: a tag is a field's number, followed by three bits for its wire type.
_WIRE_TYPE_BITS = 0b111
_VARINT = 0
_LENGTH_PREFIXED = 2
_GRAPH_DEF_TAG = 0x12  # MetaGraphDef.graph_def
_NODE_TAG = 0x0A  # GraphDef.node
_CONST_OP_FIELD = b"\x12\x05Const"  # NodeDef.op, which follows the node's name
_FIELD_HEADER_BYTES = 20  # two varints at their longest

_LARGE_NODE_BYTES = 32 << 10
_NODE_HEAD_BYTES = 1024


class _Field(NamedTuple):
    """The header of a length-prefixed field."""

    tag: int
    size: int


def text_graph_outline(data: bytes) -> GraphDef | None:
    """The outline of a text GraphDef that is laid out as TensorFlow writes it. None for any other layout.

    Protobuf's text parser manages only 1 to 2 MB/s, so this reads by pattern.
    """
    preamble, *blocks = (b"\n" + data.replace(b"\r\n", b"\n")).split(b"\nnode {\n")
    if preamble.strip() or not blocks:
        return None
    graph_def = GraphDef()
    for block in blocks:
        match = _TEXT_NODE.match(block)
        if match is None or not match.group().isascii():
            return None
        if match["name"].endswith(_KEY_LIST_ENDINGS):
            node_text, _, _ = block.partition(b"\n}")
            graph_def.node.append(parse_text(NodeDef, node_text))
            continue
        inputs = match["inputs"].split(b'"')[1::2]  # every second piece lies between quotes
        node = graph_def.node.add(name=match["name"], op=match["op"], input=inputs, device=match["device"])
        if match["op"].startswith(b"Restore"):
            # Only the number of dtypes matters, since it is the number of tensors that the op restores.
            tensor_count = max(block.count(b"type: DT_"), 1)
            node.attr["dtypes"].list.type.extend([DataType.DT_INVALID] * tensor_count)
    return graph_def


def meta_graph_outline(location: Location) -> bytes:
    """A binary MetaGraphDef in which large constants have only a name and an op. Their values are never read."""
    pieces = []
    with location.open() as file:
        for field in _fields(file, location.size):
            if field.tag == _GRAPH_DEF_TAG:
                contents = _graph_def_outline(file, file.tell() + field.size)
            else:
                contents = file.read(field.size)
            pieces.append(_encode_field(field.tag, contents))
    return b"".join(pieces)


def _graph_def_outline(file: IO[bytes], end: int) -> bytes:
    pieces = []
    for field in _fields(file, end):
        is_large_node = field.tag == _NODE_TAG and field.size > _LARGE_NODE_BYTES
        contents = _read_large_node(file, field.size) if is_large_node else file.read(field.size)
        pieces.append(_encode_field(field.tag, contents))
    return b"".join(pieces)


def _read_large_node(file: IO[bytes], size: int) -> bytes:
    """Only the name and the op of a constant, and the whole of any other node."""
    start = file.tell()
    name_field, const_op_field, _ = file.read(_NODE_HEAD_BYTES).partition(_CONST_OP_FIELD)
    if const_op_field and not name_field.endswith(_KEY_LIST_ENDINGS):
        return name_field + const_op_field
    file.seek(start)
    return file.read(size)


def _fields(file: IO[bytes], end: int) -> Iterator[_Field]:
    """Each length-prefixed field up to `end`, with the file positioned at its contents. Integers are skipped."""
    position = file.tell()
    while position < end:
        file.seek(position)
        header = file.read(_FIELD_HEADER_BYTES)
        tag, tag_bytes = read_varint(header, 0)
        size, header_bytes = read_varint(header, tag_bytes)
        position += header_bytes
        wire_type = tag & _WIRE_TYPE_BITS
        if tag <= _WIRE_TYPE_BITS:
            raise DamagedError("it does not parse as a MetaGraphDef protobuf: it has zeros where a field should start")
        if wire_type == _VARINT:
            continue
        if wire_type != _LENGTH_PREFIXED or position + size > end:
            raise DamagedError("it does not parse as a MetaGraphDef protobuf")
        file.seek(position)
        yield _Field(tag, size)
        position += size


def _encode_field(tag: int, contents: bytes) -> bytes:
    return varint(tag) + varint(len(contents)) + contents
