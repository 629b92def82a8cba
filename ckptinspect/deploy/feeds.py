"""The arrays to feed to a graph's inputs: given by the user, read from a file, or made up."""

import os
import re
from collections.abc import Sequence
from typing import TypeGuard

import numpy as np
from numpy.lib.format import MAGIC_PREFIX

from ckptinspect.deploy.loading import read_array_file
from ckptinspect.deploy.node_edits import Array
from ckptinspect.deploy.weights import fits_shape
from ckptinspect.errors import CkptError
from ckptinspect.graphs.ports import Port
from ckptinspect.model import dtypes
from ckptinspect.model.dtypes import DType, Kind
from ckptinspect.storage.location import Location, PathLike
from ckptinspect.storage.paths import location_of
from ckptinspect.text import format_shape

_ARRAY_FILE_ENDINGS = (".npy", ".npz", ".safetensors")
# NumPy's kinds for objects, bytes and text.
_STRING_KINDS = "OSU"
_DROPOUT_NAME = re.compile(r"(?i)keep|drop")
_MAX_RANDOM_ELEMENTS = 1 << 28
_RANDOM_SEED = 0
# Random integers stay below this, so that they are valid as indices and as class labels.
_RANDOM_INTEGER_LIMIT = 2


def is_path(feed: object) -> TypeGuard[PathLike]:
    return isinstance(feed, str | os.PathLike)


def given_value(port: Port, feed: object) -> Array:
    """What the user gave for an input, as an array."""
    if is_path(feed):
        return _read_file(port, feed)
    dtype = _dtype_of_port(port)
    # Python's own numbers and strings have no dtype, so they take the input's where that cannot truncate them.
    is_plain_python = isinstance(feed, list | tuple | float | int | bytes)
    if is_plain_python and dtype.kind in (Kind.STRING, Kind.FLOAT):
        return np.asarray(feed, dtype.numpy)
    return np.asarray(feed)


def _read_file(port: Port, path: PathLike) -> Array:
    """The array in a file. For a string input any other file, such as an encoded image, is fed as its bytes."""
    file = location_of(path)
    if not file.is_file():
        hint = "Save an array with numpy.save, or give a value with --const."
        raise CkptError(f"the file for the input {port.name} does not exist", where=file, hint=hint)
    if _is_array_file(file):
        return read_array_file(path, port.name)
    if _dtype_of_port(port).kind is not Kind.STRING:
        cause = f"the file is not a .npy file, so it cannot feed {port.name}"
        raise CkptError(cause, where=file, hint="Save the array with numpy.save.")
    rank = len(port.shape or ())
    return np.array(file.read(), object).reshape([1] * rank)


def _is_array_file(file: Location) -> bool:
    return file.name.endswith(_ARRAY_FILE_ENDINGS) or file.read(0, len(MAGIC_PREFIX)) == MAGIC_PREFIX


def random_value(port: Port, given_shape: Sequence[int] | None) -> Array:
    """Values that any model accepts. A switch such as `is_training` or `keep_prob` is set for inference."""
    dtype = _dtype_of_port(port)
    is_dropout_setting = dtype.kind is Kind.FLOAT and bool(_DROPOUT_NAME.search(port.name))
    may_be_scalar = is_dropout_setting or dtype.kind is Kind.BOOL
    shape = _random_shape(port, given_shape, may_be_scalar=may_be_scalar)
    if np.prod(shape, dtype=float) > _MAX_RANDOM_ELEMENTS:
        cause = f"A random {port.name} of shape {format_shape(shape)} is too large"
        raise CkptError(cause, hint="Give a smaller --shape.")

    if dtype.kind is Kind.STRING:
        return np.full(shape, b"", object)
    is_setting = is_dropout_setting or dtype.kind is not Kind.FLOAT
    if not shape and is_setting:
        is_one = "keep" in port.name.lower() or dtype.kind is Kind.INTEGER
        return np.array(1 if is_one else 0, dtype.numpy)
    generator = np.random.default_rng(_RANDOM_SEED)
    if dtype.is_real_or_complex:
        return np.asarray(generator.random(shape)).astype(dtype.numpy)
    return np.asarray(generator.integers(0, _RANDOM_INTEGER_LIMIT, shape)).astype(dtype.numpy)


def _random_shape(port: Port, given_shape: Sequence[int] | None, *, may_be_scalar: bool) -> list[int]:
    """The given shape or else the input's own, with 1 for each unknown size."""
    shape = port.shape if given_shape is None else given_shape
    if shape is not None:
        return [1 if size is None else size for size in shape]
    if may_be_scalar:
        return []
    raise CkptError(
        f"The graph records no shape for {port.name}", hint=f"Give the shape, as in --shape {port.name}=1,28,28"
    )


def fit_to_input(port: Port, value: Array, warnings: list[str]) -> Array:
    """Check a value's shape and dtype. Floats are converted to other floats, and integers to other integers."""
    wanted = _dtype_of_port(port)
    found = dtypes.STRING if value.dtype.kind in _STRING_KINDS else dtypes.named(value.dtype.name)
    mismatch = f"{port.name} expects {wanted} {format_shape(port.shape)}, not {found} {format_shape(value.shape)}"
    if not fits_shape(value.shape, port.shape):
        lacks_batch_axis = len(port.shape or ()) == value.ndim + 1
        hint = "Add a batch axis, as in x[None]." if lacks_batch_axis else "Reshape the array."
        raise CkptError(f"The shape is wrong: {mismatch}", hint=hint)
    if found == wanted:
        return value

    hint = "Convert the array with astype()."
    if found.kind is not wanted.kind or wanted.kind not in (Kind.FLOAT, Kind.INTEGER):
        raise CkptError(f"The dtype is wrong: {mismatch}", hint=hint)
    converted = _converted(value, wanted)
    if converted is None:
        raise CkptError(f"The dtype is wrong: {mismatch}, and the values are out of range for that dtype", hint=hint)
    warnings.append(f"{port.name} expects {wanted}, so its {found} values were converted.")
    return converted


def _converted(value: Array, dtype: DType) -> Array | None:
    """None if the conversion would lose more than rounding does."""
    with np.errstate(all="ignore"):
        converted = value.astype(dtype.numpy)
        if dtype.kind is Kind.FLOAT:
            fits = np.array_equal(np.isfinite(converted), np.isfinite(value))
        else:
            fits = np.array_equal(converted, value)
    return converted if fits else None


def _dtype_of_port(port: Port) -> DType:
    assert port.dtype, "TensorFlow gives every input a dtype"
    return dtypes.named(port.dtype)
