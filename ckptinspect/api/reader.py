"""TensorFlow's `CheckpointReader` interface, over a source of any format."""

import sys
from typing import Any, NamedTuple, Self

from ckptinspect.model import dtypes
from ckptinspect.model.dtypes import DType
from ckptinspect.model.source import Source
from ckptinspect.protos.dtype_numbers import enum_name, number_of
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
        table = self._source.entries
        return {name: list(tensor_type.shape) for name, tensor_type in zip(table.names, table.types, strict=True)}

    def get_variable_to_dtype_map(self) -> dict[str, Any]:
        """Real `tf.DType`s if the caller has imported TensorFlow, and otherwise light stand-ins."""
        table = self._source.entries
        converted = {dtype: _for_the_caller(dtype) for dtype in {tensor_type.dtype for tensor_type in table.types}}
        return {name: converted[tensor_type.dtype] for name, tensor_type in zip(table.names, table.types, strict=True)}

    def has_tensor(self, name: str | bytes) -> bool:
        return _as_text(name) in self._source.entries

    def get_tensor(self, name: str | bytes) -> Any:
        """A NumPy array, or for a scalar a NumPy number or `bytes`."""
        return self._source.get_tensor(_as_text(name))

    def debug_string(self) -> bytes:
        """A line for each tensor, as TensorFlow prints it."""
        lines = [
            f"{entry.name} ({enum_name(entry.dtype)}) [{','.join(map(str, entry.shape))}]\n"
            for entry in self._source.entries.values()
        ]
        return encode_name("".join(lines))

    def close(self) -> None:
        self._source.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _as_text(name: str | bytes) -> str:
    return decode_name(name) if isinstance(name, bytes) else name


def _for_the_caller(dtype: DType) -> Any:
    stand_in = LightDType(number_of(dtype), dtype.name, dtype.width)
    tf = sys.modules.get("tensorflow")
    if tf is None:
        return stand_in
    return getattr(tf.dtypes, dtype.name, None) or getattr(tf.dtypes.experimental, dtype.name, stand_in)
