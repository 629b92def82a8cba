"""Reading only the outline of a large graph: its nodes and edges, which are all that a listing needs."""

import re

from ckptinspect.protos.messages import parse_text
from ckptinspect.protos.tensorflow_pb2 import DataType, GraphDef, NodeDef
from ckptinspect.protos.wire import LENGTH_PREFIXED, Field, WireFile, field_header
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

_GRAPH_DEF_FIELD = 2  # MetaGraphDef.graph_def
_NODE_FIELD = 1  # GraphDef.node
_CONST_OP_FIELD = b"\x12\x05Const"  # NodeDef.op, which follows the node's name

_LARGE_NODE_BYTES = 32 << 10
_NODE_HEAD_BYTES = 1024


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
        wire = WireFile(file, location.size, "a MetaGraphDef")
        for field in wire.fields(wire.root):
            if field.wire_type == LENGTH_PREFIXED:
                is_graph_def = field.number == _GRAPH_DEF_FIELD
                contents = _graph_def_outline(wire, field) if is_graph_def else wire.contents(field)
                pieces.append(_encode_field(field, contents))
    return b"".join(pieces)


def _graph_def_outline(wire: WireFile, graph_def: Field) -> bytes:
    pieces = []
    for field in wire.fields(graph_def):
        if field.wire_type == LENGTH_PREFIXED:
            is_large_node = field.number == _NODE_FIELD and field.size > _LARGE_NODE_BYTES
            contents = _read_large_node(wire, field) if is_large_node else wire.contents(field)
            pieces.append(_encode_field(field, contents))
    return b"".join(pieces)


def _read_large_node(wire: WireFile, node: Field) -> bytes:
    """Only the name and the op of a constant, and the whole of any other node."""
    name_field, const_op_field, _ = wire.read(node.offset, _NODE_HEAD_BYTES).partition(_CONST_OP_FIELD)
    if const_op_field and not name_field.endswith(_KEY_LIST_ENDINGS):
        return name_field + const_op_field
    return wire.contents(node)


def _encode_field(field: Field, contents: bytes) -> bytes:
    return field_header(field.number, len(contents)) + contents
