"""Slices of partitioned variables: their keys (tensorflow/core/util/saved_tensor_slice_util.cc) and geometry."""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, combinations
from math import prod
from typing import Any

from ckptinspect.errors import DamagedError

Shape = tuple[int, ...]
Box = tuple[tuple[int, int], ...]  # start and length in each dimension
_WHOLE = -1


def extents(slice_message: Any) -> Box:
    """As stored, with -1 for a whole dimension: the key depends on the spelling."""
    return tuple((e.start, e.length if e.HasField("length") else _WHOLE) for e in slice_message.extent)


def resolve(stored: Box, shape: Shape) -> Box:
    box = tuple((at, size if n == _WHOLE else n) for (at, n), size in zip(stored, shape, strict=False))
    if len(stored) != len(shape) or any(min(b) < 0 or sum(b) > n for b, n in zip(box, shape, strict=True)):
        raise DamagedError("a slice lies outside its variable")
    return box


def whole(shape: Shape) -> Box:
    return tuple((0, size) for size in shape)


def shape_of(box: Box) -> Shape:
    return tuple(length for _, length in box)


def in_a_row(shapes: Sequence[Shape], axis: int) -> list[Box]:
    """Where parts of these shapes lie, one after another along an axis."""
    starts = accumulate((sum(shape[axis : axis + 1]) for shape in shapes), initial=0)
    return [tuple((at * (n == axis), size) for n, size in enumerate(s)) for s, at in zip(shapes, starts, strict=False)]


def shape_of_a_row(shapes: Sequence[Shape], axis: int) -> Shape:
    return *shapes[0][:axis], sum(shape[axis] for shape in shapes), *shapes[0][axis + 1 :]


def joined_shape(shapes: Sequence[Shape]) -> Shape:
    """Of a variable with these parts. Equal parts are taken to lie along the first axis; a grid comes out flat."""
    first = shapes[0]
    cut = [axis for axis, sizes in enumerate(zip(*shapes, strict=False)) if len(set(sizes)) > 1] or [0]
    if cut[1:] or not first or any(len(shape) != len(first) for shape in shapes):
        return (sum(map(prod, shapes)),)
    return shape_of_a_row(shapes, cut[0])


def slice_key(name: bytes, stored: Box) -> bytes:
    escaped = b"".join({0: b"\0\xff", 255: b"\xff\0"}.get(byte, bytes([byte])) for byte in name)
    rank = bytes([1, len(stored)]) if stored else b"\0"
    return b"\0" + escaped + b"\0\1" + rank + b"".join(_signed(n) for extent in stored for n in extent)


def _signed(value: int) -> bytes:
    size = (~value if value < 0 else value).bit_length() // 7 + 1
    top_bits = ((1 << size) - 1) << 7 * size
    return ((value % (1 << 8 * size)) ^ top_bits).to_bytes(size, "big")


def tiles(boxes: Sequence[Box], shape: Shape) -> bool:
    """Whether the boxes cover the variable exactly once."""
    boxes = sorted(box for box in boxes if prod(shape_of(box)))
    if sum(prod(shape_of(box)) for box in boxes) != prod(shape):
        return False
    cut_axes = {axis for box in boxes for axis, extent in enumerate(box) if extent != (0, shape[axis])}
    # Along one axis only neighbours can overlap, which keeps thousands of partitions cheap.
    pairs = zip(boxes, boxes[1:], strict=False) if len(cut_axes) <= 1 else combinations(boxes, 2)  # noqa: RUF007
    return not any(
        all(a < b + m and b < a + n for (a, n), (b, m) in zip(one, other, strict=True)) for one, other in pairs
    )


def index_of(box: Box) -> tuple[slice, ...]:
    return tuple(slice(start, start + length) for start, length in box)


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

    row = prod(shape[1:])
    band_rows, last_row = max(chunk_bytes // (row * width), 1), -(-stop // row)
    for top in range(start // row, last_row, band_rows):
        bottom = min(top + band_rows, last_row)
        band = np.empty((bottom - top, *shape[1:]), f"V{width}")
        for number, ((first, rows), *rest) in enumerate(boxes):
            low, high, inner = max(top, first), min(bottom, first + rows), shape_of(tuple(rest))
            per_row = prod(inner)
            if low < high and per_row:
                data = read(number, (low - first) * per_row, (high - first) * per_row)
                target = index_of(((low - top, high - low), *rest))
                band[target] = np.frombuffer(data, band.dtype).reshape(high - low, *inner)
        yield band.reshape(-1)[max(start - top * row, 0) : stop - top * row].tobytes()


def join_strings(parts: Sequence[tuple[Box, Sequence[bytes]]], shape: Shape) -> list[bytes]:
    import numpy as np

    joined: Any = np.empty(shape, object)
    for box, values in parts:
        joined[(*index_of(box), ...)] = np.array(values, object).reshape(shape_of(box))
    return list(joined.flat)
