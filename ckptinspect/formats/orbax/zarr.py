"""One array in Zarr 2 or 3: its header, its grid of chunks, and its values."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from math import prod
from typing import TYPE_CHECKING, Any

from ckptinspect.errors import COPY_AGAIN, DamagedError
from ckptinspect.formats.orbax.decoding import decode_array
from ckptinspect.formats.orbax.file_names import ZARR2_HEADER, ZARR3_HEADER
from ckptinspect.formats.orbax.records import parse_object
from ckptinspect.formats.orbax.stores import FolderStore, Value
from ckptinspect.model import dtypes
from ckptinspect.model.dtypes import DType, Shape, count_elements
from ckptinspect.rules import Rule

if TYPE_CHECKING:
    from ckptinspect.model.dtypes import Array

# Rows that cross several chunks are put together in slabs of this size, or of one chunk's if that is more.
SLAB_BYTES = 128 << 20
# No zstd frame expands more: a block of 128 KiB takes at least 4 bytes.
_MOST_EXPANSION = 1 << 15
_NUMPY_SPELLING = re.compile(r"[<>|]([fiuc])(\d{1,2})")
_NUMPY_KINDS = {"f": "float", "i": "int", "u": "uint", "c": "complex"}

# A chunk's place in the grid.
Cell = tuple[int, ...]


class ZarrArray:
    """Its errors do not name the array, which the caller does."""

    def __init__(self, store: FolderStore, key: str, is_zarr3: bool) -> None:
        self._store = store
        self._key = key
        self._is_zarr3 = is_zarr3
        self._header_name = ZARR3_HEADER if is_zarr3 else ZARR2_HEADER
        self._header = parse_object(self._value(self._header_name).read_record())
        try:
            self._read_header(self._header)
        except (KeyError, TypeError, AttributeError):
            raise DamagedError(f"has a damaged {self._header_name}", Rule.DAMAGED_INDEX) from None
        if len(self._chunk_shape) != len(self.shape) or 0 in self._chunk_shape:
            raise DamagedError("has chunks that do not match its shape", Rule.BAD_ENTRY)
        self._grid = [-(-length // step) for length, step in zip(self.shape, self._chunk_shape, strict=True)]
        self._chunk_bytes = prod(self._chunk_shape) * self.dtype.width

    def _read_header(self, header: dict[str, Any]) -> None:
        self.shape = _shape(header["shape"])
        if self._is_zarr3:
            self.dtype = _dtype(header["data_type"])
            self._chunk_shape = _shape(header["chunk_grid"]["configuration"]["chunk_shape"])
            encoding = header["chunk_key_encoding"]
            self._has_prefix = encoding["name"] == "default"
            self._separator = str(encoding.get("configuration", {}).get("separator", "/" if self._has_prefix else "."))
        else:
            self.dtype = _dtype(header["dtype"])
            self._chunk_shape = _shape(header["chunks"])
            self._has_prefix = False
            self._separator = str(header.get("dimension_separator", "."))

    def stored_bytes(self) -> int:
        """Raises `DamagedError` at the first chunk that is missing or cut short."""
        return sum(self._value(self._chunk_name(cell)).size for cell in _cells(self._grid))

    def slab_at(self, element: int) -> tuple[int, Array]:
        """Some whole rows that hold this element, as a flat array, and the number of their first element."""
        if not self.shape:
            return 0, self._chunk(()).reshape(-1)
        row_elements = prod(self.shape[1:])
        band, row_in_band = divmod(element // row_elements, self._chunk_shape[0])
        band_start = band * self._chunk_shape[0]
        if prod(self._grid[1:]) == 1:
            return band_start * row_elements, self._chunk((band, *[0] * len(self._grid[1:]))).reshape(-1)
        most_rows = max(max(SLAB_BYTES, self._chunk_bytes) // (row_elements * self.dtype.width), 1)
        first = row_in_band - row_in_band % most_rows
        stop = min(first + most_rows, self._chunk_shape[0], self.shape[0] - band_start)
        return (band_start + first) * row_elements, self._joined_rows(band, first, stop).reshape(-1)

    def _joined_rows(self, band: int, first: int, stop: int) -> Array:
        """The same rows of all the chunks that lie side by side."""
        import numpy as np

        slab = np.empty((stop - first, *self.shape[1:]), self.dtype.numpy)
        for cell in _cells(self._grid[1:]):
            steps = zip(cell, self._chunk_shape[1:], strict=True)
            columns = [slice(index * step, (index + 1) * step) for index, step in steps]
            slab[(slice(None), *columns)] = self._chunk((band, *cell))[first:stop]
        return slab

    def _chunk(self, cell: Cell) -> Array:
        """Decode it as a separate array, without the padding beyond the edge of the full array."""
        value = self._value(self._chunk_name(cell))
        axes = zip(cell, self._chunk_shape, self.shape, strict=True)
        shape = [min(step, length - index * step) for index, step, length in axes]
        if self._chunk_bytes > value.size * _MOST_EXPANSION:
            raise DamagedError("has a chunk that is too short for its shape", Rule.DAMAGED_TENSOR)
        files = {
            self._header_name: json.dumps(self._header | {"shape": shape}).encode(),
            self._chunk_name((0,) * len(cell)): value.read(),
        }
        chunk: Array = decode_array("zarr3" if self._is_zarr3 else "zarr", files)
        return chunk

    def _chunk_name(self, cell: Cell) -> str:
        parts = ["c", *cell] if self._has_prefix else cell
        return self._separator.join(map(str, parts)) or "0"

    def _value(self, name: str) -> Value:
        value = self._store.get(f"{self._key}/{name}")
        if value is None:
            cause = f"{self._key}/{name} is missing"
            raise DamagedError(cause, Rule.MISSING_SHARD, where=self._store.folder, hint=COPY_AGAIN)
        value.require_present()
        return value


def _cells(grid: Sequence[int]) -> Iterator[Cell]:
    """Unlike `itertools.product`, this holds no axis in memory. A damaged header can make one very long."""
    for number in range(prod(grid)):
        cell = []
        for length in reversed(grid):
            number, index = divmod(number, length)
            cell.append(index)
        yield tuple(reversed(cell))


def _shape(lengths: Any) -> Shape:
    if not isinstance(lengths, list) or any(type(length) is not int for length in lengths):
        raise TypeError
    count_elements(tuple(lengths))
    return tuple(lengths)


def _dtype(spelling: object) -> DType:
    name = "bool" if spelling == "|b1" else str(spelling)
    match = _NUMPY_SPELLING.fullmatch(name)
    dtype = dtypes.named(f"{_NUMPY_KINDS[match[1]]}{int(match[2]) * 8}" if match else name)
    return dtype if dtype.width else dtypes.unknown(spelling)
