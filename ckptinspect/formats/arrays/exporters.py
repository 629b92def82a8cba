"""Writing plain arrays: safetensors, `.npz`, or a folder of `.npy`."""

import re
import sys
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from math import prod
from pathlib import Path
from typing import IO, Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ckptinspect.errors import CkptError
from ckptinspect.formats.arrays import safetensors
from ckptinspect.formats.arrays.numpy_files import NumpySource
from ckptinspect.formats.arrays.safetensors import Metadata, SafetensorsSource
from ckptinspect.formats.writers import Exporter, not_replaceable
from ckptinspect.model import dtypes
from ckptinspect.model.limits import NUMPY_AXES
from ckptinspect.model.plan import Item
from ckptinspect.storage.atomic import staged
from ckptinspect.storage.location import CHUNK_BYTES
from ckptinspect.text import encode_name, format_bytes, some_of
from ckptinspect.values.casting import CastValues
from ckptinspect.values.output import OutputValues

_UNDECODABLE = re.compile("[\ud800-\udfff]")
# Characters that some system forbids, a final dot or space, and the names of Windows devices.
_NOT_IN_A_FILE_NAME = re.compile(
    r'[\0-\x1f\x7f%<>:"\\|?*\ud800-\udfff]|[. ]$|(?i:^(?=(?:con|prn|aux|nul|com\d|lpt\d)(?:\.|$)).)'
)
# What would lead out of the folder that a zip is unpacked in: `..`, a backslash or a drive.
_NOT_IN_A_ZIP = re.compile(r"[\0\\\ud800-\udfff]|^\.(?=\.?$)|(?<=^[A-Za-z]):")
# Stands for a part of a name that is empty.
_EMPTY_PART = "%"
_LONGEST_ZIP_NAME_BYTES = 0xFFFF
# NumPy pads every string to the longest. Growth by this factor is pointed out, and refused past the limit.
_WASTEFUL_PADDING = 4
_MOST_PADDED_BYTES = 2 << 30


class SafetensorsExporter(Exporter):
    """One file, whatever its size."""

    def obstacle(self, values: OutputValues, item: Item) -> str | None:
        dtype = values.dtype(item)
        if dtype not in safetensors.CODES and _unfamiliar(values, item) is None:
            return dtype.name
        if item.name == safetensors.METADATA_KEY or _UNDECODABLE.search(item.name):
            return "its name"
        return None

    def warnings(self, values: CastValues, items: Sequence[Item]) -> list[str]:
        source = values.source
        if not isinstance(source, SafetensorsSource):
            return []
        warnings = []
        if disputed := source.disputed_metadata():
            warnings.append(f"The shards have different metadata, so the first value is kept: {some_of(disputed)}.")
        uncast = [item.name for item in items if item.key in source.unfamiliar]
        if uncast and values.cast is not None:
            warnings.append(
                f"These tensors were copied without a cast, because their types are unknown: {some_of(uncast)}."
            )
        return warnings

    def write(self, out: Path, values: OutputValues, items: Sequence[Item], force: bool) -> None:
        source = values.source
        # Loaders act on the metadata: transformers transposes the weights of a file that says "tf".
        metadata: Metadata | None = {"format": self.framework} if self.framework else None
        if isinstance(source, SafetensorsSource):
            metadata = source.joined_metadata()
        with staged(out, force=force, inputs=values.inputs) as path:
            write_safetensors(path, values, items, metadata)


def write_safetensors(path: Path, values: OutputValues, items: Sequence[Item], metadata: Metadata | None) -> None:
    # The widest first, which keeps every tensor aligned without padding.
    items = sorted(items, key=lambda item: -values.dtype(item).width)
    rows = []
    offset = 0
    for item in items:
        dtype = values.dtype(item)
        unfamiliar = _unfamiliar(values, item)
        code = unfamiliar.code if unfamiliar else safetensors.CODES[dtype]
        size = unfamiliar.size if unfamiliar else dtype.bytes_for(item.variable.elements)
        rows.append(safetensors.HeaderRow(item.name, code, item.variable.shape, offset, size))
        offset += size
    source = values.source
    with path.open("wb") as file:
        file.write(safetensors.encode_header(rows, metadata))
        for item, chunks in values.read(items):
            if isinstance(source, SafetensorsSource) and item.key in source.unfamiliar:
                file.writelines(source.unfamiliar_chunks(item.key))
                values.meter.add(item.variable.bytes or 0)
            else:
                file.writelines(chunks)


def _unfamiliar(values: OutputValues, item: Item) -> safetensors.UnfamiliarTensor | None:
    source = values.source
    return source.unfamiliar.get(item.key) if isinstance(source, SafetensorsSource) else None


class _Padding(NamedTuple):
    """The bytes of some strings, before and after NumPy pads them."""

    before: int
    after: int

    @classmethod
    def of(cls, strings: Sequence[bytes]) -> Self:
        return cls(sum(map(len, strings)), _width_of(strings) * len(strings))

    @property
    def is_wasteful(self) -> bool:
        return self.after > max(self.before * _WASTEFUL_PADDING, CHUNK_BYTES)


def _width_of(strings: Sequence[bytes]) -> int:
    return max(map(len, strings), default=0) or 1


class _NumpyExporter(Exporter):
    """Slashes in a name stay, and make folders."""

    def obstacle(self, values: OutputValues, item: Item) -> str | None:
        dtype = values.dtype(item)
        # NumPy works out the strides even of an empty array.
        if prod(filter(None, item.variable.shape)) * dtype.width > sys.maxsize:
            return "its shape"
        if dtype == dtypes.STRING:
            return (
                None if isinstance(values.source, NumpySource) else _strings_obstacle(values.source.strings(item.key))
            )
        is_native = dtype.width > 0 and dtype.numpy.type.__module__ == "numpy"
        return None if is_native and len(item.variable.shape) <= NUMPY_AXES else dtype.name

    def warnings(self, values: CastValues, items: Sequence[Item]) -> list[str]:
        if isinstance(values.source, NumpySource):
            return []
        warnings = []
        for item in items:
            if values.dtype(item) != dtypes.STRING:
                continue
            padding = _Padding.of(values.source.strings(item.key))
            if padding.is_wasteful:
                growth = f"from {format_bytes(padding.before)} to {format_bytes(padding.after)}"
                warnings.append(f"NumPy pads every string to the longest, so {item.name} grows {growth}.")
        return warnings


def _strings_obstacle(strings: Sequence[bytes]) -> str | None:
    # NumPy takes those for padding.
    if any(string.endswith(b"\0") for string in strings):
        return "strings that end in NUL"
    padding = _Padding.of(strings)
    if padding.is_wasteful and padding.after > _MOST_PADDED_BYTES:
        return f"strings that padding would grow to {format_bytes(padding.after)}"
    return None


class NpzExporter(_NumpyExporter):
    """Uncompressed, as `numpy.savez` writes it."""

    def stored_name(self, name: str) -> str:
        return _name_in_a_zip(name)

    def write(self, out: Path, values: OutputValues, items: Sequence[Item], force: bool) -> None:
        with staged(out, force=force, inputs=values.inputs) as path, zipfile.ZipFile(path, "w") as archive:
            for item, chunks in values.read(items):
                with _new_member(archive, item.name) as file:
                    write_npy(file, values, item, chunks)


def save_npz(path: Path, arrays: Mapping[str, NDArray[Any]]) -> None:
    """For arrays that are in memory."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with _new_member(archive, _name_in_a_zip(name)) as file:
                np.lib.format.write_array(file, array, allow_pickle=False)


def _new_member(archive: zipfile.ZipFile, name: str) -> IO[bytes]:
    return archive.open(member_name(name), "w", force_zip64=True)


def member_name(stored_name: str) -> str:
    """What an array is called inside an `.npz`."""
    name = f"{stored_name}.npy"
    if len(encode_name(name)) > _LONGEST_ZIP_NAME_BYTES:
        raise CkptError(f"The name {name[:40]}... is too long for an .npz file. Shorten it, or use another format.")
    return name


def _name_in_a_zip(name: str) -> str:
    first, *rest = [_percent_encoded(_NOT_IN_A_ZIP, part) for part in name.split("/")]
    return "/".join([first or _EMPTY_PART, *rest])


class NpyFolderExporter(_NumpyExporter):
    """A file for each tensor."""

    def stored_name(self, name: str) -> str:
        *folders, leaf = [_percent_encoded(_NOT_IN_A_FILE_NAME, part) or _EMPTY_PART for part in name.split("/")]
        # A folder `w.npy` would clash with the file of the tensor `w`.
        folders = [re.sub(r"(?i)\.(?=npy$)", "%2E", folder) for folder in folders]
        return "/".join([*folders, leaf])

    def write(self, out: Path, values: OutputValues, items: Sequence[Item], force: bool) -> None:
        if out.is_dir():
            own_files = {out / f"{item.name}.npy" for item in items}
            if any(not file.is_dir() and file not in own_files for file in out.rglob("*")):
                raise not_replaceable(out)
        with staged(out, force=force, inputs=values.inputs, folder=True) as folder:
            folder.mkdir()
            for item, chunks in values.read(items):
                path = folder / f"{item.name}.npy"
                path.parent.mkdir(parents=True, exist_ok=True)
                if path.exists():
                    cause = "this name differs from another only in case, and the file system ignores case"
                    raise CkptError(cause, where=item.name, hint="Export to .npz.")
                with path.open("wb") as file:
                    write_npy(file, values, item, chunks)


def _percent_encoded(unsafe: re.Pattern[str], text: str) -> str:
    return unsafe.sub(lambda match: "".join(f"%{byte:02X}" for byte in _bytes_of(match[0])), text)


def _bytes_of(character: str) -> bytes:
    try:
        return encode_name(character)
    except UnicodeEncodeError:
        # Half of a surrogate pair, which JSON can spell.
        return character.encode(errors="surrogatepass")


def write_npy(file: IO[bytes], values: OutputValues, item: Item, chunks: Iterable[bytes]) -> None:
    dtype = values.dtype(item)
    shape = item.variable.shape
    source = values.source
    if dtype != dtypes.STRING:
        _write_npy_header(file, dtype.numpy.str, shape)
        file.writelines(chunks)
    elif isinstance(source, NumpySource):
        # Unicode stays Unicode.
        file.writelines(source.member_chunks(item.key))
    else:
        _write_strings(file, source.strings(item.key), shape)


def _write_strings(file: IO[bytes], strings: Sequence[bytes], shape: dtypes.Shape) -> None:
    """A block at a time, since the padded array can be far larger than the strings."""
    width = _width_of(strings)
    _write_npy_header(file, f"|S{width}", shape)
    block_length = max(CHUNK_BYTES // width, 1)
    for start in range(0, len(strings), block_length):
        file.write(np.array(strings[start : start + block_length], f"S{width}").tobytes())


def _write_npy_header(file: IO[bytes], stored_type: str, shape: dtypes.Shape) -> None:
    np.lib.format.write_array_header_1_0(file, {"descr": stored_type, "fortran_order": False, "shape": shape})
