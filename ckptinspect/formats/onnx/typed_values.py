"""Reading values from the typed fields, where they are not one run of little-endian elements."""

from collections.abc import Iterable, Iterator

from ckptinspect.errors import DamagedError
from ckptinspect.formats.onnx.schema import TensorField
from ckptinspect.formats.onnx.tensors import Tensor
from ckptinspect.protos.wire import WireFile

VARINT_FIELDS = (TensorField.INT32_DATA, TensorField.INT64_DATA, TensorField.UINT64_DATA)
_LONGEST_VARINT = 10
# Decoding takes some 30 times this much memory.
_PIECE_BYTES = 128 << 10


def typed_chunks(wire: WireFile, tensor: Tensor, field_number: int, start: int, stop: int) -> Iterator[bytes]:
    """A range of elements, as `raw_data` would hold them."""
    dtype = tensor.dtype
    first = dtype.bytes_for(start)
    last = dtype.bytes_for(stop)
    total = dtype.size_of(tensor.shape) or 0
    pieces = _pieces(wire, tensor, field_number)
    if field_number in VARINT_FIELDS:
        pieces = _decoded(pieces, dtype.block_bytes)
    position = 0
    for piece in pieces:
        if position + len(piece) > total:
            raise DamagedError("it has more values than its shape allows")
        wanted = piece[max(first - position, 0) : last - position]
        if wanted:
            yield wanted
        position += len(piece)
        if last <= position and last < total:
            return
    if position < total:
        raise DamagedError("it has fewer values than its shape needs")


def _pieces(wire: WireFile, tensor: Tensor, field_number: int) -> Iterator[bytes]:
    """The contents of each occurrence of the field, joined and then cut to one size."""
    pending = bytearray()
    for field in wire.fields(tensor.message):
        if field.number != field_number:
            continue
        for done in range(0, field.size, _PIECE_BYTES):
            pending += wire.read(field.offset + done, min(_PIECE_BYTES, field.size - done))
            if len(pending) >= _PIECE_BYTES:
                yield bytes(pending[:_PIECE_BYTES])
                del pending[:_PIECE_BYTES]
    yield bytes(pending)


def _decoded(pieces: Iterable[bytes], width: int) -> Iterator[bytes]:
    """The lowest `width` bytes of each varint."""
    import numpy as np

    unfinished = b""
    for piece in pieces:
        data = np.frombuffer(unfinished + piece, np.uint8)
        bounds = np.concatenate([[0], np.flatnonzero(data < 0x80) + 1])
        starts = bounds[:-1]
        lengths = np.diff(bounds)
        unfinished = data[bounds[-1] :].tobytes()
        longest = int(lengths.max(initial=0))
        if max(longest, len(unfinished)) > _LONGEST_VARINT:
            raise DamagedError("one of its values has too many bytes to be a number")
        values = np.zeros(len(starts), np.uint64)
        for place in range(longest):
            reaches = lengths > place
            digits = (data[starts[reaches] + place] & 0x7F).astype(np.uint64)
            values[reaches] |= digits << np.uint64(7 * place)
        yield values.astype(f"<u{width}").tobytes()
    if unfinished:
        raise DamagedError("its last value is truncated")
