"""Reading many tensors with few reads. Every command that needs values gets them from here."""

from collections.abc import Iterable, Iterator

from ckptinspect.model.source import Source
from ckptinspect.model.table import Extent, TensorTable
from ckptinspect.storage.location import CHUNK_BYTES

# A larger tensor is streamed alone, since the cost of one more read no longer counts.
_SMALL_BYTES = CHUNK_BYTES // 8
_BATCH_BYTES = CHUNK_BYTES
_BATCH_TENSORS = 4096
# Reading across a gap of this size is cheaper than starting another read.
_GAP_BYTES = 64 << 10
_LONGEST_READ_BYTES = 2 * CHUNK_BYTES


def read_tensors(source: Source, names: Iterable[str]) -> Iterator[Iterable[bytes]]:
    """For each name in turn, the tensor's chunks as `Source.chunks` gives them.

    Small tensors are read in batches, in the order in which they lie in the files. Damage to a tensor is raised when
    its chunks are taken, so a caller can go on to the next. Chunks that are never taken cost nothing more.
    """
    table = source.entries
    batch: list[tuple[str, Extent | None]] = []
    batch_bytes = 0
    for name in names:
        extent = table.plain_extent(table.row_of[name])
        if extent is not None and 0 < extent.size <= _SMALL_BYTES and name not in source.unreadable:
            batch.append((name, extent))
            batch_bytes += extent.size
        else:
            batch.append((name, None))
        if batch_bytes >= _BATCH_BYTES or len(batch) >= _BATCH_TENSORS:
            yield from _read_batch(source, batch)
            batch = []
            batch_bytes = 0
    yield from _read_batch(source, batch)


def _read_batch(source: Source, batch: list[tuple[str, Extent | None]]) -> Iterator[Iterable[bytes]]:
    table = source.entries
    extents = sorted(extent for _, extent in batch if extent is not None)
    if extents:
        source.require_values()
    contents = _read_extents(table, extents)
    for name, extent in batch:
        if extent is not None and source.matches_checksum(table.row_of[name], contents[extent]):
            yield (contents[extent],)
        else:
            # The reader streams it, or raises the error that says what is wrong with it.
            yield source.chunks(name)


def _read_extents(table: TensorTable, extents: list[Extent]) -> dict[Extent, bytes]:
    contents = {}
    for neighbours in _neighbours(extents):
        start = neighbours[0].offset
        end = max([extent.offset + extent.size for extent in neighbours])
        data = b"".join(table.files[neighbours[0].file].stream(start, end - start, end - start))
        for extent in neighbours:
            position = extent.offset - start
            contents[extent] = data[position : position + extent.size]
    return contents


def _neighbours(extents: list[Extent]) -> Iterator[list[Extent]]:
    """Sorted extents, in groups that are worth one read each."""
    group: list[Extent] = []
    for extent in extents:
        if group:
            last = group[-1]
            is_near = extent.file == last.file and extent.offset <= last.offset + last.size + _GAP_BYTES
            if not is_near or extent.offset - group[0].offset > _LONGEST_READ_BYTES:
                yield group
                group = []
        group.append(extent)
    if group:
        yield group
