"""TensorFlow's `CheckpointReader` interface, over a source of any format."""

import sys
import warnings
from typing import Any, NamedTuple, Self

from ckptinspect.api.reader_errors import raising_like_tensorflow
from ckptinspect.discovery.locate import locate_like_tensorflow
from ckptinspect.discovery.opening import open_source, open_target
from ckptinspect.model import dtypes
from ckptinspect.model.dtypes import DType
from ckptinspect.model.source import Source
from ckptinspect.protos.dtype_numbers import enum_name, number_of
from ckptinspect.rules import Rule
from ckptinspect.storage.location import PathLike
from ckptinspect.storage.paths import location_of
from ckptinspect.text import decode_name, encode_name


class LightDType(NamedTuple):
    """The parts of `tf.DType` that code written for TensorFlow's reader uses."""

    as_datatype_enum: int
    name: str
    # Bytes per element, or 0 where that varies.
    size: int

    @property
    def as_numpy_dtype(self) -> Any:
        return dtypes.named(self.name).numpy.type


class CheckpointReader:
    """What `load_checkpoint` returns. Use `close()` or a `with` block to release its files at once."""

    def __init__(self, source: Source) -> None:
        self._source = source

    def get_variable_to_shape_map(self) -> dict[str, list[int]]:
        """The shape of each tensor, by its key."""
        table = self._source.entries
        return {name: list(tensor_type.shape) for name, tensor_type in zip(table.names, table.types, strict=True)}

    def get_variable_to_dtype_map(self) -> dict[str, Any]:
        """The dtype of each tensor, by its key: a `tf.DType` if TensorFlow is imported, or else a simple substitute."""
        table = self._source.entries
        converted = {dtype: _for_the_caller(dtype) for dtype in {tensor_type.dtype for tensor_type in table.types}}
        return {name: converted[tensor_type.dtype] for name, tensor_type in zip(table.names, table.types, strict=True)}

    def has_tensor(self, name: str | bytes) -> bool:
        """Whether a tensor has this key."""
        return _as_text(name) in self._source.entries

    def get_tensor(self, name: str | bytes) -> Any:
        """A NumPy array, or for a scalar a NumPy number or `bytes`."""
        with raising_like_tensorflow():
            return self._source.get_tensor(_as_text(name))

    def debug_string(self) -> bytes:
        """A line for each tensor, as TensorFlow prints it."""
        lines = [
            f"{entry.name} ({enum_name(entry.dtype)}) [{','.join(map(str, entry.shape))}]\n"
            for entry in self._source.entries.values()
        ]
        return encode_name("".join(lines))

    def close(self) -> None:
        """Release its files."""
        self._source.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def open_reader(path: PathLike, step: int | None = None) -> CheckpointReader:
    location = location_of(path)
    with raising_like_tensorflow():
        is_folder = location.is_dir()
    with raising_like_tensorflow(is_folder=is_folder):
        if is_folder and step is None:
            source = open_target(locate_like_tensorflow(location))
        else:
            source = open_source(location, step)
    for problem in source.problems:
        if problem.rule is Rule.STALE_STATE:
            warnings.warn(f"{problem.message} Reading {source.location}, where TensorFlow would fail.", stacklevel=4)
    return CheckpointReader(source)


def _as_text(name: str | bytes) -> str:
    return decode_name(name) if isinstance(name, bytes) else name


def _for_the_caller(dtype: DType) -> Any:
    stand_in = LightDType(number_of(dtype), dtype.name, dtype.width)
    tf = sys.modules.get("tensorflow")
    if tf is None:
        return stand_in
    return getattr(tf.dtypes, dtype.name, None) or getattr(tf.dtypes.experimental, dtype.name, stand_in)
