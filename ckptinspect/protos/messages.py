"""Parsing messages that may be damaged, and the shapes inside them."""

from collections.abc import Sequence
from typing import TypeVar

from google.protobuf.message import DecodeError, Message

from ckptinspect.errors import DamagedError
from ckptinspect.model.dtypes import Shape
from ckptinspect.protos.tensorflow_pb2 import Dim, TensorShapeProto
from ckptinspect.text import decode_text

AnyMessage = TypeVar("AnyMessage", bound=Message)


def parse(kind: type[AnyMessage], data: bytes) -> AnyMessage:
    try:
        return kind.FromString(data)
    except DecodeError:
        raise DamagedError(f"it cannot be parsed as a {kind.__name__} protobuf") from None


def parse_text(kind: type[AnyMessage], data: bytes) -> AnyMessage:
    from google.protobuf import text_format

    try:
        # TensorFlow merges too, so where a field is given twice the last one counts.
        return text_format.Merge(decode_text(data), kind(), allow_unknown_field=True)
    except (text_format.Error, ValueError, RecursionError) as error:
        raise DamagedError(f"it cannot be parsed as a text {kind.__name__} ({str(error)[:100]})") from None


def shape_of(shape: TensorShapeProto) -> Shape:
    return tuple([dim.size for dim in shape.dim])


def partial_shape(shape: TensorShapeProto) -> list[int | None] | None:
    """None for an unknown rank, and None in place of each unknown dimension."""
    if shape.unknown_rank:
        return None
    return [dim.size if dim.size >= 0 else None for dim in shape.dim]


def shape_message(shape: Sequence[int | None] | None) -> TensorShapeProto:
    """The reverse of `partial_shape`."""
    if shape is None:
        return TensorShapeProto(unknown_rank=True)
    return TensorShapeProto(dim=[Dim(size=-1 if size is None else size) for size in shape])
