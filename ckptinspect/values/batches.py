"""Tiny tensors, handled many at a time. One by one, Python's work for each costs far more than its values do.

This is only a shortcut. Whatever it leaves out, a damaged tensor included, is read in the usual way.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ckptinspect.model.dtypes import DType
from ckptinspect.model.source import Source
from ckptinspect.model.table import Extent
from ckptinspect.progress import Meter
from ckptinspect.storage.location import CHUNK_BYTES
from ckptinspect.values.reducer import Reducer, Statistic
from ckptinspect.values.sweep import Swept, sweep

# How many names to give `read_batches` at a time, if all its results are kept. This bounds the memory.
BATCH_TENSORS = 2048
_TINY_BYTES = 8 << 10
# Reading across a gap of this size is cheaper than starting another read.
_GAP_BYTES = 64 << 10
_FEWEST_NEIGHBOURS = 8


class Batch(NamedTuple):
    """Tensors of one type, with their bytes. None is empty, and each matches its checksum."""

    dtype: DType
    names: list[str]
    contents: list[bytes]


def read_batches(source: Source, names: Sequence[str]) -> Iterator[Batch]:
    """Those of the tensors that are tiny, and lie close together in a local file."""
    # Remote reads wait for the network and not for Python, and the usual way overlaps them.
    if source.location.remote:
        return
    table = source.entries
    rows = [table.row_of[name] for name in names if name not in source.unreadable]
    rows = [row for row in rows if 0 < (table.sizes[row] or 0) <= _TINY_BYTES and table.types[row].dtype.width]
    extents = zip(map(table.plain_extent, rows), rows, strict=True)
    for span, members in _neighbours(sorted([(extent, row) for extent, row in extents if extent is not None])):
        if len(members) >= _FEWEST_NEIGHBOURS:
            yield from _read_span(source, span, members)


def _neighbours(members: list[tuple[Extent, int]]) -> Iterator[tuple[Extent, list[tuple[Extent, int]]]]:
    """Sorted extents with their rows, in groups that take one read each. Each comes with the span to read."""
    first = 0
    while first < len(members):
        (span_file, start, _), _ = members[first]
        end = start
        last = first
        while last < len(members):
            (file, offset, size), _ = members[last]
            if file != span_file or offset > end + _GAP_BYTES or offset > start + CHUNK_BYTES:
                break
            if offset + size > end:
                end = offset + size
            last += 1
        yield Extent(span_file, start, end - start), members[first:last]
        first = last


def _read_span(source: Source, span: Extent, members: list[tuple[Extent, int]]) -> Iterator[Batch]:
    source.require_values()
    table = source.entries
    data = b"".join(table.files[span.file].stream(span.offset, span.size, span.size))
    start = span.offset
    by_dtype: dict[str, dict[str, bytes]] = defaultdict(dict)
    for (_, offset, size), row in members:
        content = data[offset - start : offset - start + size]
        if source.matches_checksum(row, content):
            by_dtype[table.types[row].dtype.name][table.names[row]] = content
    for contents in by_dtype.values():
        names = list(contents)
        yield Batch(table.dtype(names[0]), names, list(contents.values()))


def sweep_in_batches(
    source: Source,
    names: Sequence[str],
    reducer_for: Callable[[DType], Reducer[Statistic] | None] | None,
    reduce_batch: Callable[[Batch], Mapping[str, Statistic]] | None,
    meter: Meter,
) -> Swept[Statistic]:
    """As `sweep`. `reduce_batch` gives, by name, what `reducer_for`'s reducers would for each tensor of a batch."""
    swept: Swept[Statistic] = Swept()
    rest = []
    for start in range(0, len(names), BATCH_TENSORS):
        part = names[start : start + BATCH_TENSORS]
        done = set()
        for batch in read_batches(source, part):
            if reduce_batch is not None:
                swept.statistics.update(reduce_batch(batch))
            done.update(batch.names)
            meter.add(sum(map(len, batch.contents)))
        rest += [name for name in part if name not in done]
    swept.add(sweep(source, rest, reducer_for, meter))
    return swept
