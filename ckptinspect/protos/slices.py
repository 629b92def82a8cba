"""Slices of partitioned variables: their keys (tensorflow/core/util/saved_tensor_slice_util.cc) and geometry."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from math import prod
from typing import TYPE_CHECKING, NamedTuple

from ckptinspect.errors import DamagedError
from ckptinspect.model.dtypes import Shape

if TYPE_CHECKING:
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


def tiles(boxes: Iterable[Box], shape: Shape) -> bool:
    """Whether the boxes cover the variable exactly once.

    The volumes can add up even with a gap, if an overlap makes up for it. So every cut is first moved to a random
    place. They then add up only for an exact tiling, and no pair of boxes has to be compared.
    """
    moved: dict[tuple[int, int], int] = defaultdict(lambda: int.from_bytes(os.urandom(8)))

    def volume(box: Box) -> int:
        return prod(moved[axis, span.stop] - moved[axis, span.start] for axis, span in enumerate(box))

    return sum(map(volume, boxes)) == volume(whole(shape))


class Band(NamedTuple):
    """A box whose elements follow one another in row-major order. `wanted` picks among them."""

    box: Box
    wanted: slice


def bands(shape: Shape, start: int, stop: int, most_elements: int) -> Iterator[Band]:
    """Bands that cover the elements `start` to `stop`. Each is some steps along one axis, with all of the later axes.

    They end at multiples of one number of steps, wherever `start` is.
    """
    if not shape:
        yield Band((), slice(start, stop))
        return
    most_elements = max(most_elements, 1)
    axis = next(axis for axis in range(len(shape)) if prod(shape[axis + 1 :]) <= most_elements)
    step_elements = prod(shape[axis + 1 :])
    while start < stop:
        most_steps = most_elements // step_elements
        skipped = start % step_elements
        *outer, top = _index_at(start // step_elements, shape[: axis + 1])
        steps_wanted = -(-(skipped + stop - start) // step_elements)
        steps = min(most_steps - top % most_steps, shape[axis] - top, steps_wanted)
        count = min(steps * step_elements - skipped, stop - start)
        box = (*(Span(place, 1) for place in outer), Span(top, steps), *whole(shape[axis + 1 :]))
        yield Band(box, slice(skipped, skipped + count))
        start += count


def position_of(index: Sequence[int], shape: Shape) -> int:
    """An element's place in row-major order."""
    position = 0
    for place, length in zip(index, shape, strict=True):
        position = position * length + place
    return position


def _index_at(position: int, shape: Shape) -> list[int]:
    index = []
    for length in reversed(shape):
        position, place = divmod(position, length)
        index.append(place)
    return index[::-1]


def join(
    boxes: Sequence[Box],
    shape: Shape,
    width: int,
    read: Callable[[int, int, int], bytes],
    start: int,
    stop: int,
    chunk_bytes: int,
) -> Iterator[bytes]:
    """Elements `start` to `stop` of the whole variable, a band at a time.

    `read(number, first, last)` gives a range of one slice's elements, and is called in ascending order.
    """
    import numpy as np

    starts = np.array([[span.start for span in box] for box in boxes], np.int64)
    lengths = np.array([shape_of(box) for box in boxes], np.int64)
    for band, wanted in bands(shape, start, stop, chunk_bytes // width):
        corner = np.array([span.start for span in band], np.int64)
        band_shape = np.array(shape_of(band), np.int64)
        # What the band shares with a slice is one range of the slice's elements.
        lows = np.maximum(starts, corner)
        shared = np.minimum(starts + lengths, corner + band_shape) - lows
        # NumPy allows fewer axes than the frameworks, and those of length 1 change nothing.
        axes = [axis for axis, span in enumerate(band) if span.length > 1]
        values = np.empty(band_shape[axes], f"V{width}")
        for number in np.flatnonzero((shared > 0).all(axis=1)).tolist():
            first = position_of((lows[number] - starts[number]).tolist(), shape_of(boxes[number]))
            data = read(number, first, first + prod(shared[number].tolist()))
            place = tuple(map(Span, (lows[number] - corner)[axes].tolist(), shared[number][axes].tolist()))
            values[index_of(place)] = np.frombuffer(data, values.dtype).reshape(shape_of(place))
        yield values.reshape(-1)[wanted].tobytes()


def join_strings(parts: Sequence[tuple[Box, Sequence[bytes]]], shape: Shape) -> list[bytes]:
    import numpy as np

    joined = np.empty(shape, object)
    for box, values in parts:
        joined[index_of(box) or ...] = np.array(values, object).reshape(shape_of(box))
    return list(joined.flat)
