"""The header of a safetensors file: a length, then JSON with each tensor's type, shape and byte range."""

import json
from collections.abc import Iterable
from typing import NamedTuple

from ckptinspect.errors import DamagedError

HEADER_LIMIT = 100_000_000  # the format's own
CODES = {
    "bool": "BOOL", "uint8": "U8", "int8": "I8", "uint16": "U16", "int16": "I16", "uint32": "U32",
    "int32": "I32", "uint64": "U64", "int64": "I64", "float16": "F16", "bfloat16": "BF16", "float32": "F32",
    "float64": "F64", "complex64": "C64", "float8_e5m2": "F8_E5M2", "float8_e4m3fn": "F8_E4M3",
}  # fmt: skip
_DTYPES = {code: name for name, code in CODES.items()}
METADATA_KEY = "__metadata__"


class Tensor(NamedTuple):
    name: str
    dtype: str
    shape: tuple[int, ...]
    offset: int
    size: int


def decode_header(raw: bytes) -> list[Tensor]:
    try:
        fields = {name: row for name, row in json.loads(raw).items() if name != METADATA_KEY}
        tensors = []
        for name, row in fields.items():
            start, end = row["data_offsets"]
            if any(type(n) is not int or n < 0 for n in (*row["shape"], start, end - start)):
                raise ValueError(name)
            dtype = _DTYPES.get(row["dtype"], f"unknown({row['dtype']})")
            tensors.append(Tensor(name, dtype, tuple(row["shape"]), start, end - start))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise DamagedError("its safetensors header is cut short or malformed") from None
    return tensors


def encode_header(tensors: Iterable[Tensor]) -> bytes:
    rows = {
        t.name: {"dtype": CODES[t.dtype], "shape": t.shape, "data_offsets": [t.offset, t.offset + t.size]}
        for t in tensors
    }
    text = json.dumps({METADATA_KEY: {"format": "tf"}, **rows}, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text
