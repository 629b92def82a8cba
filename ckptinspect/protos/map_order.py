"""A serialized SavedModel with each map in the order of its keys, which is how protobuf's C++ library writes it.

The Python library uses another order, and our classes lack many fields, so this moves the bytes without parsing them.
"""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from ckptinspect.errors import DamagedError
from ckptinspect.protos.varints import read_varint, varint
from ckptinspect.protos.wire import FIXED_BYTES


class Map(NamedTuple):
    """`value` names the message of its values, if that can hold maps too."""

    value: str | None = None


_ATTRIBUTES = Map("AttrValue")
# TensorFlow's messages that hold maps at any depth, with the fields that lead there. A test holds it to the schema.
WAYS_TO_MAPS: dict[str, dict[int, str | Map]] = {
    "SavedModel": {2: "MetaGraphDef"},
    "MetaGraphDef": {
        1: "MetaGraphDef.MetaInfoDef",
        2: "GraphDef",
        4: Map(),
        5: Map("SignatureDef"),
        6: "AssetFileDef",
        7: "SavedObjectGraph",
    },
    "MetaGraphDef.MetaInfoDef": {2: "OpList", 8: Map()},
    "OpList": {1: "OpDef"},
    "OpDef": {4: "OpDef.AttrDef"},
    "OpDef.AttrDef": {3: "AttrValue", 7: "AttrValue"},
    "AttrValue": {1: "AttrValue.ListValue", 10: "NameAttrList"},
    "AttrValue.ListValue": {9: "NameAttrList"},
    "NameAttrList": {2: _ATTRIBUTES},
    "GraphDef": {1: "NodeDef", 2: "FunctionDefLibrary", 5: "GraphDebugInfo"},
    "GraphDebugInfo": {2: Map(), 4: Map(), 5: Map(), 6: Map()},
    "NodeDef": {5: _ATTRIBUTES},
    "FunctionDefLibrary": {1: "FunctionDef"},
    "FunctionDef": {
        1: "OpDef",
        3: "NodeDef",
        4: Map(),
        5: _ATTRIBUTES,
        6: Map(),
        7: Map("FunctionDef.ArgAttrs"),
        8: Map(),
    },
    "FunctionDef.ArgAttrs": {1: _ATTRIBUTES},
    "SignatureDef": {1: Map("TensorInfo"), 2: Map("TensorInfo"), 4: Map()},
    "TensorInfo": {5: "TensorInfo.CompositeTensor"},
    "TensorInfo.CompositeTensor": {1: "TypeSpecProto", 2: "TensorInfo"},
    "TypeSpecProto": {2: "StructuredValue"},
    "StructuredValue": {34: "TypeSpecProto", 51: "ListValue", 52: "TupleValue", 53: "DictValue", 54: "NamedTupleValue"},
    "ListValue": {1: "StructuredValue"},
    "TupleValue": {1: "StructuredValue"},
    "DictValue": {1: Map("StructuredValue")},
    "NamedTupleValue": {2: "PairValue"},
    "PairValue": {2: "StructuredValue"},
    "AssetFileDef": {1: "TensorInfo"},
    "SavedObjectGraph": {1: "SavedObject", 2: Map("SavedConcreteFunction")},
    "SavedObject": {6: "SavedFunction", 8: "SavedBareConcreteFunction", 11: Map()},
    "SavedFunction": {2: "FunctionSpec"},
    "SavedBareConcreteFunction": {4: "FunctionSpec"},
    "FunctionSpec": {1: "StructuredValue", 5: "StructuredValue"},
    "SavedConcreteFunction": {3: "StructuredValue", 4: "StructuredValue"},
}
_VARINT = 0
_WITH_LENGTH = 2
_ENTRY_VALUE = 2


class _Field(NamedTuple):
    number: int
    wire_type: int
    content: bytes

    def encoded(self) -> bytes:
        length = varint(len(self.content)) if self.wire_type == _WITH_LENGTH else b""
        return varint(self.number << 3 | self.wire_type) + length + self.content


def with_sorted_maps(saved_model: bytes) -> bytes:
    """Raises `DamagedError` if some part of it is not a message."""
    try:
        return _sorted(saved_model, WAYS_TO_MAPS["SavedModel"])
    except RecursionError:
        raise DamagedError("its messages are nested too deeply") from None


def _sorted(message: bytes, ways: dict[int, str | Map]) -> bytes:
    if not ways:
        return message
    fields: list[_Field] = []
    for number, run in groupby(_fields(message), key=lambda field: field.number):
        way = ways.get(number)
        if way is None:
            fields += run
        elif isinstance(way, Map):
            entry: dict[int, str | Map] = {_ENTRY_VALUE: way.value} if way.value else {}
            fields += [field._replace(content=_sorted(field.content, entry)) for field in sorted(run, key=_key)]
        else:
            fields += [field._replace(content=_sorted(field.content, WAYS_TO_MAPS[way])) for field in run]
    return b"".join(field.encoded() for field in fields)


def _key(entry: _Field) -> tuple[int, bytes]:
    """Numbers sort by their value, and strings by their bytes."""
    key = next(_fields(entry.content), None)
    if key is None:
        return 0, b""
    if key.wire_type == _WITH_LENGTH:
        return 0, key.content
    if key.wire_type == _VARINT:
        return read_varint(key.content, 0)[0], b""
    return int.from_bytes(key.content, "little"), b""


def _fields(message: bytes) -> Iterator[_Field]:
    end = 0
    while end < len(message):
        tag, start = read_varint(message, end)
        wire_type = tag & 7
        if wire_type == _VARINT:
            _, end = read_varint(message, start)
        elif wire_type == _WITH_LENGTH:
            length, start = read_varint(message, start)
            end = start + length
        elif wire_type in FIXED_BYTES:
            end = start + FIXED_BYTES[wire_type]
        else:
            raise DamagedError("a field has an unknown wire type")
        if end > len(message):
            raise DamagedError("a field goes past the end of its message")
        yield _Field(tag >> 3, wire_type, message[start:end])
