"""Joins a tensor's chunks into its elements in row-major order, in bounded memory."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from math import prod

from ckptinspect.formats.torch_distributed.metadata import Chunk, ShardedTensor
from ckptinspect.model.dtypes import Shape
from ckptinspect.storage.location import CHUNK_BYTES

# What is put together at a time, where the chunks do not simply follow one another.
BLOCK_BYTES = 16 << 20

# Gives a range of a chunk's own elements.
ChunkReader = Callable[[Chunk, int, int], Iterator[bytes]]


def is_tiled(tensor: ShardedTensor) -> bool:
    """Whether each element lies in exactly one chunk.

    The volumes can add up even with a gap, if an overlap makes up for it. So every cut is first moved to a random
    place. They then add up only for an exact tiling, and no pair of chunks has to be compared.
    """
    if 0 in tensor.shape:
        return not tensor.chunks
    moved: dict[tuple[int, int], int] = defaultdict(lambda: int.from_bytes(os.urandom(8)))

    def volume(offsets: Shape, shape: Shape) -> int:
        sides = enumerate(zip(offsets, shape, strict=True))
        return prod(moved[axis, first + length] - moved[axis, first] for axis, (first, length) in sides)

    whole = volume((0,) * len(tensor.shape), tensor.shape)
    return sum(volume(chunk.offsets, chunk.shape) for chunk in tensor.chunks) == whole


def joined(tensor: ShardedTensor, read: ChunkReader, start: int, stop: int) -> Iterator[bytes]:
    """A range of the elements of a tensor that is tiled."""
    if any(chunk.shape[1:] != tensor.shape[1:] for chunk in tensor.chunks):
        yield from _interleaved(tensor, read, start, stop)
        return
    for chunk in tensor.chunks:
        position = _position(chunk.offsets, tensor.shape)
        first = max(start - position, 0)
        last = min(stop - position, prod(chunk.shape))
        if first < last:
            yield from read(chunk, first, last)


def _interleaved(tensor: ShardedTensor, read: ChunkReader, start: int, stop: int) -> Iterator[bytes]:
    """Each block is some steps along one axis, with all of the later axes."""
    shape = tensor.shape
    width = tensor.dtype.width
    most = BLOCK_BYTES // width
    axis = next(axis for axis in range(len(shape)) if prod(shape[axis + 1 :]) <= most)
    inner = prod(shape[axis + 1 :])
    while start < stop:
        step, skipped = divmod(start, inner)
        corner = _index(step * inner, shape)
        count = min(most // inner, shape[axis] - corner[axis], -(-stop // inner) - step)
        block = _block(tensor, read, corner, (1,) * axis + (count, *shape[axis + 1 :]))
        wanted = block[skipped * width : (skipped + stop - start) * width]
        for first in range(0, len(wanted), CHUNK_BYTES):
            yield bytes(wanted[first : first + CHUNK_BYTES])
        start += len(wanted) // width


def _block(tensor: ShardedTensor, read: ChunkReader, corner: Shape, shape: Shape) -> memoryview:
    """What such a block shares with a chunk is one range of the chunk's elements."""
    import numpy as np

    # NumPy allows fewer axes than PyTorch, and those of length 1 change nothing.
    axes = [axis for axis, length in enumerate(shape) if length > 1]
    data = bytearray(prod(shape) * tensor.dtype.width)
    block = np.frombuffer(data, f"V{tensor.dtype.width}").reshape([shape[axis] for axis in axes])
    for chunk in tensor.chunks:
        shared = [
            range(max(first, offset), min(first + length, offset + chunk_length))
            for first, length, offset, chunk_length in zip(corner, shape, chunk.offsets, chunk.shape, strict=True)
        ]
        if not all(shared):
            continue
        within = [side.start - offset for side, offset in zip(shared, chunk.offsets, strict=True)]
        start = _position(within, chunk.shape)
        values = b"".join(read(chunk, start, start + prod(map(len, shared))))
        target = tuple(slice(shared[axis].start - corner[axis], shared[axis].stop - corner[axis]) for axis in axes)
        block[target] = np.frombuffer(values, block.dtype).reshape([len(shared[axis]) for axis in axes])
    return memoryview(data)


def _position(index: Sequence[int], shape: Shape) -> int:
    position = 0
    for place, length in zip(index, shape, strict=True):
        position = position * length + place
    return position


def _index(position: int, shape: Shape) -> Shape:
    index = []
    for length in reversed(shape):
        position, place = divmod(position, length)
        index.append(place)
    return tuple(reversed(index))
