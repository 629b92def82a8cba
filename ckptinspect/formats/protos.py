"""Untyped access to the generated messages."""

from collections.abc import Mapping
from typing import Any

from google.protobuf.message import DecodeError

from ckptinspect.errors import DamagedError
from ckptinspect.protos import tensorflow_pb2
from ckptinspect.text import decode_text

Message = Any


def message_class(name: str) -> Any:
    return getattr(tensorflow_pb2, name)


def new(message_name: str, /, **fields: Any) -> Message:
    return message_class(message_name)(**fields)


def attributes(values: Mapping[str, Any]) -> dict[str, Message]:
    """A node's attributes, from messages or their fields. Before version 6, protobuf takes no dict in a map."""
    return {key: new("AttrValue", **value) if isinstance(value, dict) else value for key, value in values.items()}


def parse(name: str, data: bytes) -> Message:
    try:
        return message_class(name).FromString(data)
    except DecodeError:
        raise DamagedError(f"it does not parse as a {name} protobuf") from None


def parse_text(name: str, data: bytes) -> Message:
    from google.protobuf import text_format

    try:
        return text_format.Parse(decode_text(data), new(name), allow_unknown_field=True)
    except (text_format.Error, ValueError, RecursionError) as error:
        raise DamagedError(f"it does not parse as a text {name} ({str(error)[:100]})") from None


def shape_of(shape: Message) -> tuple[int, ...]:
    return tuple([dim.size for dim in shape.dim])


def partial_shape(shape: Message) -> list[int | None] | None:
    """None for an unknown rank, and None in place of each unknown dimension."""
    return None if shape.unknown_rank else [dim.size if dim.size >= 0 else None for dim in shape.dim]


def shape_message(shape: Any) -> Message:
    if shape is None:
        return new("TensorShapeProto", unknown_rank=True)
    return new("TensorShapeProto", dim=[{"size": -1 if size is None else size} for size in shape])
