"""Reading a binary GraphDef without the values of its large constants, which stay in the file."""

from typing import NamedTuple

from ckptinspect.errors import DamagedError
from ckptinspect.protos.dtype_numbers import dtype_of
from ckptinspect.protos.messages import parse, shape_of
from ckptinspect.protos.tensorflow_pb2 import NodeDef
from ckptinspect.protos.wire import LENGTH_PREFIXED, Field, WireFile, field_header
from ckptinspect.storage.location import Location

_GRAPH_NODE = 1
_NODE_ATTR = 5
_ENTRY_KEY = 1
_ENTRY_VALUE = 2
_ATTR_TENSOR = 8
_TENSOR_CONTENT = 4
# TensorProto's dtype, shape and version. Its other fields hold values.
_TENSOR_DESCRIPTION = (1, 2, 3)
# A packed `float_val` or `double_val` has the same bytes as `tensor_content` would.
_PACKED_DTYPES = {5: "float32", 6: "float64"}

_LARGE_BYTES = 2 << 10


class ValuesInFile(NamedTuple):
    """The field that holds a constant's elements, and the size of its whole node."""

    field: Field
    node_bytes: int


class GraphWithoutValues(NamedTuple):
    """A binary GraphDef, and where the values that it lacks lie in the file, by the position of their node."""

    data: bytes
    values: dict[int, ValuesInFile]


def without_large_values(location: Location) -> GraphWithoutValues:
    """Only values that are exactly their tensor's elements are left out. All else is kept as it is."""
    data = bytearray()
    values = {}
    with location.open() as file:
        wire = WireFile(file, location.size, "a GraphDef")
        position = start = 0
        for field in wire.fields(wire.root):
            is_node = field.number == _GRAPH_NODE and field.wire_type == LENGTH_PREFIXED
            found = _split_constant(wire, field) if is_node and field.size > _LARGE_BYTES else None
            if found is None:
                data += wire.read(start, field.end - start)
            else:
                node, values[position] = found
                data += field_header(_GRAPH_NODE, len(node)) + node
            position += is_node
            start = field.end
    return GraphWithoutValues(bytes(data), values)


def _split_constant(wire: WireFile, node: Field) -> tuple[bytes, ValuesInFile] | None:
    """A Const node without its values, and where those are. None for a node that must be read whole."""
    try:
        path = _path_to_values(wire, node)
        if path is None:
            return None
        data = _without_last(wire, path)
        parsed = parse(NodeDef, data)
        tensor = parsed.attr["value"].tensor
        dtype = dtype_of(tensor.dtype)
        size = dtype.size_of(shape_of(tensor.tensor_shape))
    except DamagedError:
        return None  # protobuf's own parser decides whether this is damage
    values = path[-1]
    is_plain = values.number == _TENSOR_CONTENT or _PACKED_DTYPES.get(values.number) == dtype.name
    if parsed.op == "Const" and is_plain and dtype.width and size and values.size == size:
        return data, ValuesInFile(values, node.size)
    return None


def _path_to_values(wire: WireFile, node: Field) -> list[Field] | None:
    """The nested fields from a node down to its values. None if one is missing or repeated."""
    entries = [field for field in wire.fields(node) if field.number == _NODE_ATTR and _is_value_entry(wire, field)]
    if len(entries) != 1:
        return None
    path = [node, *entries]
    for number in (_ENTRY_VALUE, _ATTR_TENSOR):
        inner = [field for field in wire.fields(path[-1]) if field.number == number]
        if len(inner) != 1:
            return None
        path += inner
    value_fields = (field for field in wire.fields(path[-1]) if field.number not in _TENSOR_DESCRIPTION)
    values = next(value_fields, None)
    if values is None or values.wire_type != LENGTH_PREFIXED or next(value_fields, None) is not None:
        return None
    return [*path, values]


def _is_value_entry(wire: WireFile, entry: Field) -> bool:
    keys = [wire.contents(field) for field in wire.fields(entry) if field.number == _ENTRY_KEY]
    return keys[-1:] == [b"value"]


def _without_last(wire: WireFile, path: list[Field]) -> bytes:
    """The contents of the first of these nested fields, without the last."""
    message, inner, *deeper = path
    start = max((field.end for field in wire.fields(message) if field.end < inner.offset), default=message.offset)
    before = wire.read(message.offset, start - message.offset)
    replacement = b""
    if deeper:
        contents = _without_last(wire, path[1:])
        replacement = field_header(inner.number, len(contents)) + contents
    return before + replacement + wire.read(inner.end, message.end - inner.end)
