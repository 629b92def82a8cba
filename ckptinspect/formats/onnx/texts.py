"""The free text in a model: doc strings, metadata, string attributes and the stack traces of nodes."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ckptinspect.formats.onnx.model import require_depth
from ckptinspect.formats.onnx.schema import (
    AttributeField,
    FunctionField,
    GraphField,
    ModelField,
    NodeField,
    TensorField,
    ValueInfoField,
)
from ckptinspect.formats.onnx.tensors import read_pair
from ckptinspect.protos.wire import Field, WireFile


class _Message(NamedTuple):
    """The fields of one kind of message that hold text, pairs of texts, and further messages."""

    name: int | None
    texts: Mapping[int, str]
    pairs: tuple[int, ...]
    children: Mapping[int, str]


_DOC = "doc string"
_MESSAGES = {
    "model": _Message(
        name=None,
        texts={ModelField.DOC_STRING: _DOC, ModelField.PRODUCER_NAME: "producer"},
        pairs=(ModelField.METADATA,),
        children={ModelField.GRAPH: "graph", ModelField.FUNCTION: "function"},
    ),
    # Some converters call a graph after the path that it came from.
    "graph": _Message(
        name=None,
        texts={GraphField.DOC_STRING: _DOC, GraphField.NAME: "name"},
        pairs=(GraphField.METADATA,),
        children={
            GraphField.NODE: "node",
            GraphField.INITIALIZER: "tensor",
            GraphField.INPUT: "value",
            GraphField.OUTPUT: "value",
            GraphField.VALUE_INFO: "value",
        },
    ),
    "function": _Message(
        name=FunctionField.NAME,
        texts={FunctionField.DOC_STRING: _DOC},
        pairs=(FunctionField.METADATA,),
        children={FunctionField.NODE: "node", FunctionField.VALUE_INFO: "value"},
    ),
    "node": _Message(
        name=NodeField.NAME,
        texts={NodeField.DOC_STRING: _DOC},
        pairs=(NodeField.METADATA,),
        children={NodeField.ATTRIBUTE: "attribute"},
    ),
    "attribute": _Message(
        name=AttributeField.NAME,
        texts={AttributeField.DOC_STRING: _DOC, AttributeField.STRING: "value"},
        pairs=(),
        children={AttributeField.TENSOR: "tensor", AttributeField.GRAPH: "graph", AttributeField.GRAPHS: "graph"},
    ),
    "tensor": _Message(
        name=TensorField.NAME,
        texts={TensorField.DOC_STRING: _DOC},
        pairs=(TensorField.METADATA, TensorField.EXTERNAL_DATA),
        children={},
    ),
    "value": _Message(
        name=ValueInfoField.NAME,
        texts={ValueInfoField.DOC_STRING: _DOC},
        pairs=(ValueInfoField.METADATA,),
        children={},
    ),
}
# A string attribute can hold a whole compiled model.
_LONGEST_TEXT_BYTES = 16 << 20


def texts_in(wire: WireFile, message: Field, kind: str = "model", depth: int = 0) -> Iterator[tuple[str, str]]:
    """Each text, after a few words for where it is."""
    require_depth(depth)
    layout = _MESSAGES[kind]
    names = (wire.text(field) for field in wire.fields(message) if field.number == layout.name)
    owner = kind if layout.name is None else f"{kind} {next(names, '')}".rstrip()
    for field in wire.fields(message):
        if field.number in layout.texts and field.size:
            start = field._replace(size=min(field.size, _LONGEST_TEXT_BYTES))
            yield f"{owner}: {layout.texts[field.number]}", wire.text(start)
        elif field.number in layout.pairs:
            key, value = read_pair(wire, field)
            yield f"{owner}: {key}", value
        elif field.number in layout.children:
            child = layout.children[field.number]
            yield from texts_in(wire, field, child, depth + 1 if child == "graph" else depth)
