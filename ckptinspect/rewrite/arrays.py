"""Writing plain arrays: safetensors, `.npz`, or a folder of `.npy`."""

import re
import zipfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from ckptinspect.analysis.plan import Item
from ckptinspect.errors import CkptError
from ckptinspect.formats import dtypes, safetensors
from ckptinspect.progress import Meter
from ckptinspect.readers.source import Source
from ckptinspect.text import encode_name, format_shape

_NOT_IN_A_FILE_NAME = re.compile(
    r'[\0-\x1f\x7f%<>:"\\|?*\udc80-\udcff]|[. ]$|(?i:^(?=(?:con|prn|aux|nul|com\d|lpt\d)(?:\.|$)).)'
)
_NOT_IN_A_ZIP = re.compile(r"[\0\\\udc80-\udcff]|^\.(?=\.?$)|(?<=^[A-Za-z]):")


class Values(NamedTuple):
    """The items' values, with floats cast and each byte counted."""

    source: Source
    cast: str | None
    meter: Meter

    def dtype(self, item: Item) -> str:
        stored = item.variable.dtype
        return self.cast if self.cast and stored in dtypes.FLOATS else stored.removeprefix("q")

    def chunks(self, item: Item) -> Iterator[bytes]:
        stored, wanted, done = item.variable.dtype, self.dtype(item), 0
        for chunk in self.source.chunks(item.key):
            self.meter.add(len(chunk))
            if stored not in dtypes.FLOATS or wanted == stored:
                yield chunk
                continue
            values = np.frombuffer(chunk, dtypes.numpy_dtype(stored))
            with np.errstate(all="ignore"):
                exact = values if values.itemsize >= 4 else values.astype(np.float32)
                converted = exact.astype(dtypes.numpy_dtype(wanted))
                spoilt = np.isfinite(exact) & ~np.isfinite(converted)
            if spoilt.any():
                place = format_shape([int(n) for n in np.unravel_index(done + spoilt.argmax(), item.variable.shape)])
                raise CkptError(
                    f"{self.source.location}: {item.variable.label} holds {exact[spoilt.argmax()]:g} at {place}, "
                    f"which overflows {wanted}. Cast to a wider type, such as bfloat16, or leave it out."
                )
            done += len(values)
            yield converted.tobytes()


def obstacle(kind: str, values: Values, item: Item) -> str | None:
    """Why the target cannot hold this tensor."""
    dtype = values.dtype(item)
    if kind == "safetensors":
        bad_name = item.name == safetensors.METADATA_KEY or re.search("[\udc80-\udcff]", item.name)
        return dtype if dtype not in safetensors.CODES else "its name" if bad_name else None
    if dtype == "string":
        return "strings that end in NUL" if any(s.endswith(b"\0") for s in values.source.strings(item.key)) else None
    is_numpys = dtypes.width(dtype) and dtypes.numpy_dtype(dtype).type.__module__ == "numpy"
    return None if is_numpys and len(item.variable.shape) <= 32 else dtype


def stored_name(kind: str, name: str) -> str:
    """With whatever could steer a path percent-encoded. Slashes stay, and make folders."""
    if kind == "safetensors":
        return name
    pattern = _NOT_IN_A_ZIP if kind == "npz" else _NOT_IN_A_FILE_NAME
    parts = [pattern.sub(lambda m: "".join(f"%{b:02X}" for b in encode_name(m[0])), part) for part in name.split("/")]
    if kind == "npy":
        parts = [re.sub(r"(?i)\.(?=npy$)", "%2E", part) for part in parts[:-1]] + parts[-1:]
    return "/".join(part or ("%" if kind == "npy" or not place else "") for place, part in enumerate(parts))


def write_safetensors(path: Path, values: Values, items: Sequence[Item]) -> None:
    # The widest first, which keeps every tensor aligned without padding.
    items = sorted(items, key=lambda item: -dtypes.width(values.dtype(item)))
    tensors, offset = [], 0
    for item in items:
        size = item.variable.elements * dtypes.width(values.dtype(item))
        tensors.append(safetensors.Tensor(item.name, values.dtype(item), item.variable.shape, offset, size))
        offset += size
    with path.open("wb") as file:
        file.write(safetensors.encode_header(tensors))
        for item in items:
            file.writelines(values.chunks(item))


def _write_array(file: IO[bytes], values: Values, item: Item) -> None:
    if item.variable.dtype == "string":
        strings = np.array(values.source.strings(item.key), bytes).reshape(item.variable.shape)
        np.lib.format.write_array(file, strings, allow_pickle=False)
        return
    header = {"descr": dtypes.numpy_dtype(values.dtype(item)).str, "fortran_order": False, "shape": item.variable.shape}
    np.lib.format.write_array_header_1_0(file, header)
    for chunk in values.chunks(item):
        file.write(chunk)


def write_npz(path: Path, values: Values, items: Sequence[Item]) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        for item in items:
            with archive.open(f"{item.name}.npy", "w", force_zip64=True) as file:
                _write_array(file, values, item)


def write_npy_folder(folder: Path, values: Values, items: Sequence[Item]) -> None:
    folder.mkdir()
    for item in items:
        path = folder / f"{item.name}.npy"
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists():
            raise CkptError(f"{item.name}: this disk does not tell it from a name in another case. Export to .npz.")
        with path.open("wb") as file:
            _write_array(file, values, item)


WRITERS: dict[str, Callable[[Path, Values, Sequence[Item]], None]] = {
    "safetensors": write_safetensors,
    "npz": write_npz,
    "npy": write_npy_folder,
}
