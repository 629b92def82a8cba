"""Writing plain arrays: safetensors, `.npz`, or a folder of `.npy`."""

import re
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from ckptinspect.errors import CkptError
from ckptinspect.formats.arrays import safetensors
from ckptinspect.formats.writers import Exporter, Rewriter, not_replaceable
from ckptinspect.model import dtypes
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.model.plan import Item
from ckptinspect.progress import Meter
from ckptinspect.storage.atomic import staged
from ckptinspect.text import encode_name
from ckptinspect.values.casting import OutputValues

_MOST_NUMPY_AXES = 32
_UNDECODABLE = re.compile("[\udc80-\udcff]")
# Characters that some system forbids, a final dot or space, and the names of Windows devices.
_NOT_IN_A_FILE_NAME = re.compile(
    r'[\0-\x1f\x7f%<>:"\\|?*\udc80-\udcff]|[. ]$|(?i:^(?=(?:con|prn|aux|nul|com\d|lpt\d)(?:\.|$)).)'
)
# What would lead out of the folder that a zip is unpacked in: `..`, a backslash or a drive.
_NOT_IN_A_ZIP = re.compile(r"[\0\\\udc80-\udcff]|^\.(?=\.?$)|(?<=^[A-Za-z]):")
# Stands for a part of a name that is empty.
_EMPTY_PART = "%"


class SafetensorsExporter(Exporter):
    """One file, whatever its size."""

    def obstacle(self, values: OutputValues, item: Item) -> str | None:
        dtype = values.dtype(item)
        if dtype.name not in safetensors.CODES:
            return dtype.name
        if item.name == safetensors.METADATA_KEY or _UNDECODABLE.search(item.name):
            return "its name"
        return None

    def write(self, out: Path, values: OutputValues, items: Sequence[Item], force: bool) -> None:
        # The widest first, which keeps every tensor aligned without padding.
        items = sorted(items, key=lambda item: -values.dtype(item).width)
        rows = []
        offset = 0
        for item in items:
            dtype = values.dtype(item)
            size = dtype.bytes_for(item.variable.elements)
            rows.append(safetensors.HeaderRow(item.name, dtype, item.variable.shape, offset, size))
            offset += size
        with staged(out, force=force, inputs=values.source.inputs) as path, path.open("wb") as file:
            file.write(safetensors.encode_header(rows))
            for _, chunks in values.read(items):
                file.writelines(chunks)


class _NumpyExporter(Exporter):
    """Slashes in a name stay, and make folders."""

    def obstacle(self, values: OutputValues, item: Item) -> str | None:
        dtype = values.dtype(item)
        if dtype == dtypes.STRING:
            # NumPy takes those for padding.
            ends_in_nul = any(string.endswith(b"\0") for string in values.source.strings(item.key))
            return "strings that end in NUL" if ends_in_nul else None
        is_native = dtype.width > 0 and dtype.numpy.type.__module__ == "numpy"
        return None if is_native and len(item.variable.shape) <= _MOST_NUMPY_AXES else dtype.name


class NpzExporter(_NumpyExporter):
    """Uncompressed, as `numpy.savez` writes it."""

    def stored_name(self, name: str) -> str:
        return _name_in_a_zip(name)

    def write(self, out: Path, values: OutputValues, items: Sequence[Item], force: bool) -> None:
        with staged(out, force=force, inputs=values.source.inputs) as path, zipfile.ZipFile(path, "w") as archive:
            for item, chunks in values.read(items):
                with _new_member(archive, item.name) as file:
                    _write_npy(file, values, item, chunks)


def save_npz(path: Path, arrays: Mapping[str, NDArray[Any]]) -> None:
    """For arrays that are in memory."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with _new_member(archive, _name_in_a_zip(name)) as file:
                np.lib.format.write_array(file, array, allow_pickle=False)


def _new_member(archive: zipfile.ZipFile, name: str) -> IO[bytes]:
    return archive.open(f"{name}.npy", "w", force_zip64=True)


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
        with staged(out, force=force, inputs=values.source.inputs, folder=True) as folder:
            folder.mkdir()
            for item, chunks in values.read(items):
                path = folder / f"{item.name}.npy"
                path.parent.mkdir(parents=True, exist_ok=True)
                if path.exists():
                    cause = "this disk does not tell it from a name in another case"
                    raise CkptError(cause, where=item.name, hint="Export to .npz.")
                with path.open("wb") as file:
                    _write_npy(file, values, item, chunks)


def _percent_encoded(unsafe: re.Pattern[str], text: str) -> str:
    return unsafe.sub(lambda match: "".join(f"%{byte:02X}" for byte in encode_name(match[0])), text)


def _write_npy(file: IO[bytes], values: OutputValues, item: Item, chunks: Iterable[bytes]) -> None:
    dtype = values.dtype(item)
    shape = item.variable.shape
    if dtype == dtypes.STRING:
        strings = np.array(values.source.strings(item.key), bytes).reshape(shape)
        np.lib.format.write_array(file, strings, allow_pickle=False)
        return
    np.lib.format.write_array_header_1_0(file, {"descr": dtype.numpy.str, "fortran_order": False, "shape": shape})
    file.writelines(chunks)


class ArraysRewriter(Rewriter):
    """A stripped copy of plain arrays is an export to their own format."""

    def __init__(self, checkpoint: Checkpoint, exporter: Exporter) -> None:
        super().__init__(checkpoint)
        self._exporter = exporter

    def write(self, out: Path, items: Sequence[Item], force: bool, meter: Meter) -> list[str]:
        items = [item._replace(name=self._exporter.stored_name(item.name)) for item in items]
        values = OutputValues(self.checkpoint.source, None, meter)
        for item in items:
            dtype = values.dtype(item)
            if not dtype.width and dtype != dtypes.STRING:
                raise CkptError(f"{item.key} is of type {dtype}, which we cannot copy", where=self.checkpoint.path)
        self._exporter.write(out, values, items, force)
        return []
