"""Joins a tensor's chunks into its elements in row-major order, in bounded memory."""

from collections.abc import Callable, Iterator
from math import prod

from ckptinspect.formats.torch_distributed.metadata import Chunk, ShardedTensor
from ckptinspect.protos import slices
from ckptinspect.storage.location import CHUNK_BYTES

# What is put together at a time, where the chunks do not simply follow one another.
BLOCK_BYTES = 16 << 20

# Gives a range of a chunk's own elements.
ChunkReader = Callable[[Chunk, int, int], Iterator[bytes]]


def is_tiled(tensor: ShardedTensor) -> bool:
    """Whether each element lies in exactly one chunk."""
    if 0 in tensor.shape:
        return not tensor.chunks
    return slices.tiles(map(_box, tensor.chunks), tensor.shape)


def joined(tensor: ShardedTensor, read: ChunkReader, start: int, stop: int) -> Iterator[bytes]:
    """A range of the elements of a tensor that is tiled."""
    if any(chunk.shape[1:] != tensor.shape[1:] for chunk in tensor.chunks):
        yield from _interleaved(tensor, read, start, stop)
        return
    for chunk in tensor.chunks:
        position = slices.position_of(chunk.offsets, tensor.shape)
        first = max(start - position, 0)
        last = min(stop - position, prod(chunk.shape))
        if first < last:
            yield from read(chunk, first, last)


def _interleaved(tensor: ShardedTensor, read: ChunkReader, start: int, stop: int) -> Iterator[bytes]:
    def read_range(number: int, first: int, last: int) -> bytes:
        return b"".join(read(tensor.chunks[number], first, last))

    boxes = [_box(chunk) for chunk in tensor.chunks]
    for block in slices.join(boxes, tensor.shape, tensor.dtype.width, read_range, start, stop, BLOCK_BYTES):
        for first in range(0, len(block), CHUNK_BYTES):
            yield block[first : first + CHUNK_BYTES]


def _box(chunk: Chunk) -> slices.Box:
    return tuple(map(slices.Span, chunk.offsets, chunk.shape))
