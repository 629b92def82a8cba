"""Writing a V2 bundle of one shard."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import IO

from ckptinspect.analysis.plan import Item
from ckptinspect.errors import CkptError
from ckptinspect.formats import bundle, dtypes, protos
from ckptinspect.formats.checksum import extend, mask
from ckptinspect.formats.table import write_table
from ckptinspect.progress import Meter
from ckptinspect.protos import slices
from ckptinspect.readers.bundle import BundleSource
from ckptinspect.readers.source import Source
from ckptinspect.text import encode_name

DATA_SUFFIX = bundle.shard_suffix(0, 1)


def write_bundle(
    prefix: Path, source: Source, items: Sequence[Item], strings: Mapping[str, bytes], meter: Meter
) -> None:
    """`strings` are scalars to store in place of the source's. All else is checked as it is copied."""
    header = protos.new("BundleHeaderProto", num_shards=1, version={"producer": 1})
    header.endianness = int(isinstance(source, BundleSource) and source.big_endian)
    with open(f"{prefix}{DATA_SUFFIX}", "wb") as data:
        writer = _Writer(data, meter)
        for item in items:
            if item.name in strings:
                writer.add_strings(item, [strings[item.name]])
            elif isinstance(source, BundleSource):
                writer.copy(source, item)
            elif item.variable.dtype == "string":
                writer.add_strings(item, source.strings(item.key))
            elif dtypes.width(item.variable.dtype):
                writer.add(item, source.chunks(item.key))
            else:
                raise CkptError(f"{source.location}: {item.key} cannot be copied by this engine. Drop --engine.")
    with open(f"{prefix}.index", "wb") as index:
        write_table(index, sorted([(b"", header.SerializeToString()), *writer.records]))


class _Writer:
    def __init__(self, data: IO[bytes], meter: Meter) -> None:
        self.data, self.meter, self.offset = data, meter, 0
        self.records: list[tuple[bytes, bytes]] = []

    def copy(self, source: BundleSource, item: Item) -> None:
        """Slices stay slices, under keys for the new name."""
        name, pieces = encode_name(item.name), source.readable_pieces(item.key)
        original = protos.parse("BundleEntryProto", source.records[item.key])
        if not original.slices:
            self._write(name, original, source.stored(item.key, pieces[0]), pieces[0].crc)
            return
        self.records.append((name, source.records[item.key]))
        for stored, piece in zip(map(slices.stored_box, original.slices), pieces, strict=True):
            part = protos.new("BundleEntryProto", dtype=original.dtype, shape=_shape(slices.shape_of(piece.box or ())))
            self._write(slices.slice_key(name, stored), part, source.stored(item.key, piece), piece.crc)

    def add_strings(self, item: Item, values: Sequence[bytes]) -> None:
        encoded, crc = bundle.encode_strings(values)
        self.add(item, [encoded], crc)

    def add(self, item: Item, chunks: Iterable[bytes], crc: int | None = None) -> None:
        number = dtypes.BY_NAME[item.variable.dtype].as_datatype_enum
        entry = protos.new("BundleEntryProto", dtype=number, shape=_shape(item.variable.shape))
        self._write(encode_name(item.name), entry, chunks, crc)

    def _write(self, key: bytes, entry: protos.Message, chunks: Iterable[bytes], crc: int | None) -> None:
        start, running = self.offset, 0
        for chunk in chunks:
            self.offset += self.data.write(chunk)
            running = extend(running, chunk) if crc is None else 0
            self.meter.add(len(chunk))
        entry.shard_id, entry.offset, entry.size = 0, start, self.offset - start
        entry.crc32c = mask(running) if crc is None else crc
        self.records.append((key, entry.SerializeToString()))


def _shape(shape: tuple[int, ...]) -> bytes:
    return bytes(protos.shape_message(shape).SerializeToString())
