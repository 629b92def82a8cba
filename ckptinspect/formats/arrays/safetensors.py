"""safetensors files: a length, then JSON with each tensor's type, shape and byte range, and then the values."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from ckptinspect.errors import COPY_AGAIN, DamagedError, damage_in
from ckptinspect.formats.shards import IndexedShard, mismatch_problem, read_shard_index, shard_problem
from ckptinspect.model import dtypes
from ckptinspect.model.disk import Part
from ckptinspect.model.dtypes import DType, Kind, Shape
from ckptinspect.model.problem import Problem
from ckptinspect.model.recorded import RecordedText
from ckptinspect.model.source import Source
from ckptinspect.model.table import TensorType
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
    """`metadata` is None where the file has none."""

    rows: list[HeaderRow]
    metadata: Metadata | None


def decode_header(raw: bytes) -> Header:
    rows = []
    try:
        header = json.loads(raw)
        metadata = header.pop(METADATA_KEY, None)
        for name, fields in header.items():
            start, end = fields["data_offsets"]
            shape = tuple(fields["shape"])
            for number in (start, end - start, *shape):
                if type(number) is not int or number < 0:
                    raise ValueError(name)
            rows.append(HeaderRow(name, str(fields["dtype"]), shape, start, end - start))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise DamagedError("its safetensors header is truncated or malformed") from None
    return Header(rows, metadata if isinstance(metadata, dict) else None)


def encode_header(rows: Iterable[HeaderRow], metadata: Metadata | None) -> bytes:
    """With its length before it, and padded so that the values are aligned."""
    header: dict[str, object] = {} if metadata is None else {METADATA_KEY: metadata}
    for row in rows:
        offsets = [row.offset, row.offset + row.size]
        header[row.name] = {"dtype": row.code, "shape": row.shape, "data_offsets": offsets}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(_LENGTH_BYTES, "little") + text


def _check_header(shard: Location, header: Header, data_bytes: int) -> Iterator[Problem]:
    """What we can read past, and the safetensors library refuses."""
    end = 0
    for row in sorted(header.rows, key=lambda row: row.offset):
        if row.offset > end:
            message = f"{shard} has {row.offset - end:,} unused bytes before {row.name}, so it will not load."
            yield Problem(Rule.BAD_ENTRY, message, (row.name,), "Save it again.")
        end = max(end, row.offset + row.size)
    if data_bytes > end:
        message = f"{shard} is {data_bytes - end:,} bytes longer than its header says, so it will not load."
        yield Problem(Rule.EXTRA_BYTES, message, fix=COPY_AGAIN)
    if not all(isinstance(value, str) for value in (header.metadata or {}).values()):
        message = f"{shard} has metadata that is not text, so it will not load."
        yield Problem(Rule.DAMAGED_INDEX, message, fix="Save it again, with strings as the metadata's values.")


class _Stored(NamedTuple):
    type: TensorType
    file: int
    offset: int
    size: int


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
        shards = [IndexedShard(location, [])]
        if is_index:
            self.description = "safetensors, sharded"
            self.loader = "safetensors.safe_open, on each shard"
            shards = read_shard_index(self, location)
        tensors: dict[str, _Stored] = {}
        for shard, names in shards:
            self.add_file(shard, Part.DATA)
            refuse_lfs_pointer(shard)
            with damage_in(shard, Rule.DAMAGED_INDEX):
                held = self._read_header(shard, tensors)
            lacking = [name for name in names if name not in held]
            if lacking:
                self.problems.append(mismatch_problem(shard, lacking))
        shard_names = [shard.file.name for shard in shards]
        with damage_in(location, Rule.DAMAGED_INDEX):
            for name in sorted(tensors):
                tensor_type, file, offset, size = tensors[name]
                self.entries.add(
                    name,
                    tensor_type,
                    size=size,
                    stored_bytes=size,
                    shard=shard_names[file],
                    file=file,
                    offset=offset,
                    plain=tensor_type.bytes is not None,
                )

    def _read_header(self, shard: Location, tensors: dict[str, _Stored]) -> set[str]:
        """Add the shard's tensors to `tensors`, and return their names."""
        file = self.entries.add_file(shard)
        length = int.from_bytes(shard.read(0, _LENGTH_BYTES), "little")
        rows, metadata = decode_header(shard.read(_LENGTH_BYTES, min(length, _LARGEST_HEADER_BYTES)))
        self.metadata[shard.name] = metadata
        data_start = _LENGTH_BYTES + length
        for name, code, shape, offset, size in rows:
            dtype = _DTYPES.get(code)
            if dtype is None:
                dtype = dtypes.unknown(code)
                self.unfamiliar[name] = UnfamiliarTensor(code, shard, data_start + offset, size)
            tensor_type = self.entries.type_of(dtype, shape)
            ends_within_a_byte = dtype is _PACKED_FLOAT4 and tensor_type.elements % 2
            if name in tensors or tensor_type.bytes not in (None, size) or ends_within_a_byte:
                raise DamagedError(f"{name} is listed twice, or with a size that does not match its shape")
            tensors[name] = _Stored(tensor_type, file, data_start + offset, size)
        data_bytes = shard.size - data_start
        lost = [row.name for row in rows if row.offset + row.size > data_bytes]
        if lost:
            self.add_loss(shard_problem(shard, data_start + max(row.offset + row.size for row in rows), lost))
        self._layout_problems += _check_header(shard, Header(rows, metadata), data_bytes)
        return {row.name for row in rows}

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
