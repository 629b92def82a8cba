"""Slices of partitioned variables: their keys (tensorflow/core/util/saved_tensor_slice_util.cc) and geometry."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import combinations, pairwise
from math import prod
from typing import NamedTuple

from ckptinspect.errors import DamagedError
from ckptinspect.model.dtypes import Shape
from ckptinspect.protos.tensorflow_pb2 import TensorSliceProto

# The stored length of a slice that takes a whole axis.
_WHOLE_AXIS = -1


class Span(NamedTuple):
    """The part of one axis that a slice takes."""

    start: int
    length: int

    @property
    def stop(self) -> int:
        return self.start + self.length


# A slice: one span for each axis.
Box = tuple[Span, ...]


def stored_box(message: TensorSliceProto) -> Box:
    """As encoded in the file, with -1 for a whole axis. The slice's key depends on this encoding."""
    spans = []
    for extent in message.extent:
        spans.append(Span(extent.start, extent.length if extent.HasField("length") else _WHOLE_AXIS))
    return tuple(spans)


def resolve(stored: Box, shape: Shape) -> Box:
    """A stored box with its real lengths, checked against the variable's shape."""
    if len(stored) != len(shape):
        raise DamagedError("a slice is outside the shape of its variable")
    spans = []
    for span, size in zip(stored, shape, strict=True):
        if span.length == _WHOLE_AXIS:
            span = Span(span.start, size)
        if span.start < 0 or span.length < 0 or span.stop > size:
            raise DamagedError("a slice is outside the shape of its variable")
        spans.append(span)
    return tuple(spans)


def whole(shape: Shape) -> Box:
    return tuple(Span(0, size) for size in shape)


def shape_of(box: Box) -> Shape:
    return tuple(span.length for span in box)


def index_of(box: Box) -> tuple[slice, ...]:
    """For NumPy."""
    return tuple(slice(span.start, span.stop) for span in box)


def in_a_row(shapes: Sequence[Shape], axis: int) -> list[Box]:
    """Where parts of these shapes lie, one after another along an axis."""
    boxes = []
    start = 0
    for shape in shapes:
        spans = list(whole(shape))
        if axis < len(shape):
            spans[axis] = Span(start, shape[axis])
            start += shape[axis]
        boxes.append(tuple(spans))
    return boxes


def shape_of_a_row(shapes: Sequence[Shape], axis: int) -> Shape:
    """The shape of parts that lie one after another along an axis."""
    joined = list(shapes[0])
    joined[axis] = sum(shape[axis] for shape in shapes)
    return tuple(joined)


def joined_shape(shapes: Sequence[Shape]) -> Shape:
    """Of a variable with these parts. Equal parts are taken to lie along the first axis; a grid comes out flat."""
    rank = len(shapes[0])
    flat = (sum(map(prod, shapes)),)
    if rank == 0 or any(len(shape) != rank for shape in shapes):
        return flat
    uneven_axes = [axis for axis in range(rank) if len({shape[axis] for shape in shapes}) > 1]
    if len(uneven_axes) > 1:
        return flat
    return shape_of_a_row(shapes, uneven_axes[0] if uneven_axes else 0)


def slice_key(name: bytes, stored: Box) -> bytes:
    """The key of one slice, in TensorFlow's OrderedCode: a zero, the name, the rank, and each start and length."""
    escapes = {0: b"\0\xff", 255: b"\xff\0"}
    key = b"\0" + b"".join(escapes.get(byte, bytes([byte])) for byte in name) + b"\0\1"
    key += bytes([1, len(stored)]) if stored else b"\0"
    for span in stored:
        key += _ordered_integer(span.start) + _ordered_integer(span.length)
    return key


def _ordered_integer(value: int) -> bytes:
    """Seven bits to a byte, led by as many flipped bits as there are bytes, so that keys sort as the numbers do."""
    magnitude = ~value if value < 0 else value
    size = magnitude.bit_length() // 7 + 1
    leading_bits = ((1 << size) - 1) << 7 * size
    return ((value % (1 << 8 * size)) ^ leading_bits).to_bytes(size, "big")


def tiles(boxes: Sequence[Box], shape: Shape) -> bool:
    """Whether the boxes cover the variable exactly once."""
    boxes = sorted(box for box in boxes if prod(shape_of(box)))
    if sum(prod(shape_of(box)) for box in boxes) != prod(shape):
        return False
    cut_axes: set[int] = set()
    for box in boxes:
        cut_axes.update(axis for axis, span in enumerate(box) if span != Span(0, shape[axis]))
    # Along one axis only neighbours can overlap, which keeps thousands of partitions cheap.
    pairs: Iterable[tuple[Box, Box]] = pairwise(boxes) if len(cut_axes) <= 1 else combinations(boxes, 2)
    return not any(_overlap(one, other) for one, other in pairs)


def _overlap(one: Box, other: Box) -> bool:
    return all(a.start < b.stop and b.start < a.stop for a, b in zip(one, other, strict=True))


def join(
    boxes: Sequence[Box],
    shape: Shape,
    width: int,
    read: Callable[[int, int, int], bytes],
    start: int,
    stop: int,
    chunk_bytes: int,
) -> Iterator[bytes]:
    """Elements `start` to `stop` of the whole variable, a band of rows at a time.

    `read(number, first, last)` gives a range of one slice's elements, and is called in ascending order.
    """
    import numpy as np

    row_elements = prod(shape[1:])
    band_rows = max(chunk_bytes // (row_elements * width), 1)
    end_row = -(-stop // row_elements)
    for top in range(start // row_elements, end_row, band_rows):
        bottom = min(top + band_rows, end_row)
        band = np.empty((bottom - top, *shape[1:]), f"V{width}")
        for number, box in enumerate(boxes):
            rows, columns = box[0], box[1:]
            low = max(top, rows.start)
            high = min(bottom, rows.stop)
            per_row = prod(shape_of(columns))
            if low < high and per_row:
                data = read(number, (low - rows.start) * per_row, (high - rows.start) * per_row)
                place = (Span(low - top, high - low), *columns)
                band[index_of(place)] = np.frombuffer(data, band.dtype).reshape(shape_of(place))
        band_start = top * row_elements
        yield band.reshape(-1)[max(start - band_start, 0) : stop - band_start].tobytes()


def join_strings(parts: Sequence[tuple[Box, Sequence[bytes]]], shape: Shape) -> list[bytes]:
    import numpy as np

    joined = np.empty(shape, object)
    for box, values in parts:
        joined[index_of(box) or ...] = np.array(values, object).reshape(shape_of(box))
    return list(joined.flat)
