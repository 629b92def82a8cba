"""safetensors files: a length, then JSON with each tensor's type, shape and byte range, and then the values."""

import json
from collections.abc import Iterable
from typing import NamedTuple

from ckptinspect.errors import DamagedError, damage_in
from ckptinspect.formats.shards import read_shard_index, shard_problem
from ckptinspect.model import dtypes
from ckptinspect.model.disk import Part
from ckptinspect.model.dtypes import DType, Shape
from ckptinspect.model.source import Source
from ckptinspect.model.table import TensorType
from ckptinspect.rules import Rule
from ckptinspect.storage.lfs import refuse_lfs_pointer
from ckptinspect.storage.location import Location

METADATA_KEY = "__metadata__"
CODES = {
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
}
_DTYPES = {code: dtypes.named(name) for name, code in CODES.items()}
_LENGTH_BYTES = 8
# The format's own limit.
_LARGEST_HEADER_BYTES = 100_000_000


class HeaderRow(NamedTuple):
    """`offset` counts from the end of the header."""

    name: str
    dtype: DType
    shape: Shape
    offset: int
    size: int


def decode_header(raw: bytes) -> list[HeaderRow]:
    rows = []
    try:
        for name, fields in json.loads(raw).items():
            if name == METADATA_KEY:
                continue
            start, end = fields["data_offsets"]
            shape = tuple(fields["shape"])
            for number in (start, end - start, *shape):
                if type(number) is not int or number < 0:
                    raise ValueError(name)
            dtype = _DTYPES.get(fields["dtype"]) or dtypes.unknown(fields["dtype"])
            rows.append(HeaderRow(name, dtype, shape, start, end - start))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise DamagedError("its safetensors header is cut short or malformed") from None
    return rows


def encode_header(rows: Iterable[HeaderRow]) -> bytes:
    """With its length before it, and padded so that the values are aligned."""
    header: dict[str, object] = {METADATA_KEY: {"format": "tf"}}
    for row in rows:
        offsets = [row.offset, row.offset + row.size]
        header[row.name] = {"dtype": CODES[row.dtype.name], "shape": row.shape, "data_offsets": offsets}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(_LENGTH_BYTES, "little") + text


class _Stored(NamedTuple):
    type: TensorType
    file: int
    offset: int
    size: int


class SafetensorsSource(Source):
    """One file, or with `is_index` the shards that a JSON index names."""

    format = "safetensors"
    description = "safetensors"
    loader = "safetensors.safe_open"

    def __init__(self, location: Location, *, is_index: bool) -> None:
        super().__init__(location)
        shards = [location]
        if is_index:
            self.description = "safetensors, sharded"
            shards = read_shard_index(self)
        tensors: dict[str, _Stored] = {}
        for shard in shards:
            self.add_file(shard, Part.DATA)
            refuse_lfs_pointer(shard)
            with damage_in(shard, Rule.DAMAGED_INDEX):
                self._read_header(shard, tensors)
        shard_names = [shard.name for shard in shards]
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

    def _read_header(self, shard: Location, tensors: dict[str, _Stored]) -> None:
        """Add the shard's tensors to `tensors`."""
        file = self.entries.add_file(shard)
        length = int.from_bytes(shard.read(0, _LENGTH_BYTES), "little")
        rows = decode_header(shard.read(_LENGTH_BYTES, min(length, _LARGEST_HEADER_BYTES)))
        data_start = _LENGTH_BYTES + length
        for name, dtype, shape, offset, size in rows:
            tensor_type = self.entries.type_of(dtype, shape)
            if name in tensors or tensor_type.bytes not in (None, size):
                raise DamagedError(f"{name} is listed twice, or with a size that does not fit its shape")
            tensors[name] = _Stored(tensor_type, file, data_start + offset, size)
        data_bytes = shard.size - data_start
        lost = [row.name for row in rows if row.offset + row.size > data_bytes]
        if lost:
            self.add_loss(shard_problem(shard, data_start + max(row.offset + row.size for row in rows), lost))
