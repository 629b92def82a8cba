"""safetensors files: a length, then JSON with each tensor's type, shape and byte range, and then the values."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain
from operator import sub
from typing import TYPE_CHECKING, Any, NamedTuple

from ckptinspect.errors import COPY_AGAIN, DamagedError, damage_in
from ckptinspect.formats.shards import IndexedShard, mismatch_problem, read_shard_index, shard_problem
from ckptinspect.model import dtypes
from ckptinspect.model.disk import Part
from ckptinspect.model.dtypes import DType, Kind, Shape
from ckptinspect.model.problem import Problem
from ckptinspect.model.recorded import RecordedText
from ckptinspect.model.source import Source
from ckptinspect.model.table import TensorTable, TensorType
from ckptinspect.rules import Rule
from ckptinspect.storage.lfs import refuse_lfs_pointer
from ckptinspect.storage.location import Location

if TYPE_CHECKING:
    from ckptinspect.model.dtypes import Array

Metadata = dict[str, Any]

METADATA_KEY = "__metadata__"
_PLAIN_CODES = {
    "bool": "BOOL",
    "uint8": "U8",
    "int8": "I8",
    "uint16": "U16",
    "int16": "I16",
    "uint32": "U32",
    "int32": "I32",
    "uint64": "U64",
    "int64": "I64",
    "float16": "F16",
    "bfloat16": "BF16",
    "float32": "F32",
    "float64": "F64",
    "complex64": "C64",
    "float8_e5m2": "F8_E5M2",
    "float8_e4m3fn": "F8_E4M3",
    "float8_e5m2fnuz": "F8_E5M2FNUZ",
    "float8_e4m3fnuz": "F8_E4M3FNUZ",
    "float8_e8m0fnu": "F8_E8M0",
}


def _unpack_float4(data: bytes) -> Array:
    """The first of each pair is in the low four bits."""
    import numpy as np

    packed = np.frombuffer(data, np.uint8)
    return np.stack([packed & 0x0F, packed >> 4], axis=1).ravel().view(dtypes.named("float4_e2m1fn").numpy)


_PACKED_FLOAT4 = DType("float4_e2m1fn", Kind.FLOAT, block_bytes=1, block_elements=2, decode=_unpack_float4)
CODES = {dtypes.named(name): code for name, code in _PLAIN_CODES.items()} | {_PACKED_FLOAT4: "F4"}
_DTYPES = {code: dtype for dtype, code in CODES.items()}
_BAD_LISTING = "is listed twice, or with a size that does not match its shape"
_LENGTH_BYTES = 8
# The format's own limit.
_LARGEST_HEADER_BYTES = 100_000_000


class HeaderRow(NamedTuple):
    """`offset` counts from the end of the header."""

    name: str
    code: str
    shape: Shape
    offset: int
    size: int


class Header(NamedTuple):
    """A column for each field, since a model can have 100,000 tensors. `metadata` is None where the file has none."""

    names: list[str]
    codes: list[str]
    shapes: list[Shape]
    # These two count from the end of the header.
    starts: list[int]
    ends: list[int]
    sizes: list[int]
    metadata: Metadata | None


def decode_header(raw: bytes) -> Header:
    try:
        header = json.loads(raw)
        metadata = header.pop(METADATA_KEY, None)
        codes = [str(fields["dtype"]) for fields in header.values()]
        shapes = [tuple(fields["shape"]) for fields in header.values()]
        ranges = [fields["data_offsets"] for fields in header.values()]
        starts = [start for start, _ in ranges]
        ends = [end for _, end in ranges]
        sizes = list(map(sub, ends, starts))
        numbers = [0, *starts, *sizes, *chain.from_iterable(shapes)]
        if set(map(type, numbers)) != {int} or min(numbers) < 0:
            raise ValueError("not a count")
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError, OverflowError):
        raise DamagedError("its safetensors header is truncated or malformed") from None
    return Header(list(header), codes, shapes, starts, ends, sizes, metadata if isinstance(metadata, dict) else None)


def _header_length(shard: Location) -> int:
    return int.from_bytes(shard.read(0, _LENGTH_BYTES), "little")


def _header_bytes(shard: Location) -> bytes:
    return shard.read(_LENGTH_BYTES, min(_header_length(shard), _LARGEST_HEADER_BYTES))


def encode_header(rows: Iterable[HeaderRow], metadata: Metadata | None) -> bytes:
    """With its length before it, and padded so that the values are aligned."""
    header: dict[str, object] = {} if metadata is None else {METADATA_KEY: metadata}
    for row in rows:
        offsets = [row.offset, row.offset + row.size]
        header[row.name] = {"dtype": row.code, "shape": row.shape, "data_offsets": offsets}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(_LENGTH_BYTES, "little") + text


def _is_filled_exactly(header: Header, data_bytes: int) -> bool:
    """Whether every byte after the header belongs to exactly one tensor, as in any sound file."""
    return [*sorted(header.starts), data_bytes] == [0, *sorted(header.ends)]


def _check_gaps(shard: Location, header: Header, data_bytes: int) -> Iterator[Problem]:
    """What we can read past, and the safetensors library refuses."""
    end = 0
    for row in sorted(range(len(header.names)), key=header.starts.__getitem__):
        name, start = header.names[row], header.starts[row]
        if start > end:
            message = f"{shard} has {start - end:,} unused bytes before {name}, so it will not load."
            yield Problem(Rule.BAD_ENTRY, message, (name,), "Save it again.")
        end = max(end, header.ends[row])
    if data_bytes > end:
        message = f"{shard} is {data_bytes - end:,} bytes longer than its header says, so it will not load."
        yield Problem(Rule.EXTRA_BYTES, message, fix=COPY_AGAIN)


def _check_metadata(shard: Location, header: Header) -> Iterator[Problem]:
    if not all(isinstance(value, str) for value in (header.metadata or {}).values()):
        message = f"{shard} has metadata that is not text, so it will not load."
        yield Problem(Rule.DAMAGED_INDEX, message, fix="Save it again, with strings as the metadata's values.")


def _fits(tensor_type: TensorType, size: int) -> bool:
    ends_within_a_byte = tensor_type.dtype is _PACKED_FLOAT4 and tensor_type.elements % 2
    return tensor_type.bytes in (None, size) and not ends_within_a_byte


class _Stored:
    """The tensors of the shards that have been read so far, in columns."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self.types: list[TensorType] = []
        self.files: list[int] = []
        self.offsets: list[int] = []
        self.sizes: list[int] = []

    def add(self, header: Header, types: list[TensorType], file: int, data_start: int) -> None:
        if CODES[_PACKED_FLOAT4] in header.codes or header.sizes != [tensor_type.bytes for tensor_type in types]:
            for name, tensor_type, size in zip(header.names, types, header.sizes, strict=True):
                if not _fits(tensor_type, size):
                    raise DamagedError(f"{name} {_BAD_LISTING}")
        self.names += header.names
        self.types += types
        self.files += [file] * len(types)
        self.offsets += [data_start + start for start in header.starts]
        self.sizes += header.sizes

    def fill(self, table: TensorTable) -> None:
        """In the order of the names."""
        places = sorted(range(len(self.names)), key=self.names.__getitem__)
        names = [self.names[place] for place in places]
        files = [self.files[place] for place in places]
        shard_names = [file.name for file in table.files]
        table.add_many(
            names,
            [self.types[place] for place in places],
            sizes=[self.sizes[place] for place in places],
            shards=[shard_names[file] for file in files],
            files=files,
            offsets=[self.offsets[place] for place in places],
        )
        if len(table.row_of) < len(names):
            row = next(row for row in range(1, len(names)) if names[row] == names[row - 1])
            with damage_in(table.files[files[row]], Rule.DAMAGED_INDEX):
                raise DamagedError(f"{names[row]} {_BAD_LISTING}")


class UnfamiliarTensor(NamedTuple):
    """Its type's code, and where its bytes lie."""

    code: str
    file: Location
    offset: int
    size: int


class SafetensorsSource(Source):
    """One file, or with `is_index` the shards that a JSON index names."""

    format = "safetensors"
    description = "safetensors"
    loader = "safetensors.safe_open"

    def __init__(self, location: Location, *, is_index: bool) -> None:
        super().__init__(location)
        self.is_sharded = is_index
        # By the name of the file that has it.
        self.metadata: dict[str, Metadata | None] = {}
        # The tensors of types that we do not know, which can still be copied.
        self.unfamiliar: dict[str, UnfamiliarTensor] = {}
        self._layout_problems: list[Problem] = []
        # The bytes after the headers, as long as the tensors fill them exactly.
        self._filled_bytes: int | None = 0
        shards = [IndexedShard(location, [])]
        if is_index:
            self.description = "safetensors, sharded"
            self.loader = "safetensors.safe_open, on each shard"
            shards = read_shard_index(self, location, _header_bytes)
        tensors = _Stored()
        for shard, names in shards:
            self.add_file(shard, Part.DATA)
            refuse_lfs_pointer(shard)
            with damage_in(shard, Rule.DAMAGED_INDEX):
                held = self._read_header(shard, tensors)
            if not held.issuperset(names):
                self.problems.append(mismatch_problem(shard, [name for name in names if name not in held]))
        with damage_in(location, Rule.DAMAGED_INDEX):
            tensors.fill(self.entries)

    def _read_header(self, shard: Location, tensors: _Stored) -> set[str]:
        """Add the shard's tensors to `tensors`, and return their names."""
        file = self.entries.add_file(shard)
        length = _header_length(shard)
        header = decode_header(_header_bytes(shard))
        self.metadata[shard.name] = header.metadata
        data_start = _LENGTH_BYTES + length
        tensors.add(header, list(map(cache(self._type_of), header.codes, header.shapes)), file, data_start)
        if not _DTYPES.keys() >= set(header.codes):
            for name, code, start, size in zip(header.names, header.codes, header.starts, header.sizes, strict=True):
                if code not in _DTYPES:
                    self.unfamiliar[name] = UnfamiliarTensor(code, shard, data_start + start, size)
        self._check_ranges(shard, header, data_start)
        self._layout_problems += _check_metadata(shard, header)
        return set(header.names)

    def _type_of(self, code: str, shape: Shape) -> TensorType:
        return self.entries.type_of(_DTYPES[code] if code in _DTYPES else dtypes.unknown(code), shape)

    def _check_ranges(self, shard: Location, header: Header, data_start: int) -> None:
        data_bytes = shard.size - data_start
        if _is_filled_exactly(header, data_bytes):
            if self._filled_bytes is not None:
                self._filled_bytes += data_bytes
            return
        self._filled_bytes = None
        lost = [name for name, end in zip(header.names, header.ends, strict=True) if end > data_bytes]
        if lost:
            self.add_loss(shard_problem(shard, data_start + max(header.ends), lost))
        self._layout_problems += _check_gaps(shard, header, data_bytes)

    def tensor_bytes_on_disk(self) -> int:
        return super().tensor_bytes_on_disk() if self._filled_bytes is None else self._filled_bytes

    def check_layout(self) -> Iterator[Problem]:
        yield from super().check_layout()
        yield from self._layout_problems

    def unfamiliar_chunks(self, name: str) -> Iterator[bytes]:
        self.require_readable(name)
        tensor = self.unfamiliar[name]
        return tensor.file.stream(tensor.offset, tensor.size)

    def raw_bytes(self, name: str) -> bytes | None:
        return b"".join(self.unfamiliar_chunks(name)) if name in self.unfamiliar else None

    def recorded_texts(self) -> Iterator[RecordedText]:
        for file, metadata in self.metadata.items():
            for key, value in (metadata or {}).items():
                yield RecordedText(file, key, str(value))

    def joined_metadata(self) -> Metadata | None:
        """That of all the shards. Where they differ, the first counts."""
        present = [metadata for metadata in self.metadata.values() if metadata is not None]
        joined: Metadata = {}
        for metadata in present:
            for key, value in metadata.items():
                joined.setdefault(key, value)
        return joined if present else None

    def disputed_metadata(self) -> list[str]:
        """The keys to which the shards give different values."""
        joined = self.joined_metadata() or {}
        pairs = [pair for metadata in self.metadata.values() for pair in (metadata or {}).items()]
        return sorted({key for key, value in pairs if joined[key] != value})
