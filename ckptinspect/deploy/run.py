"""Running a model once."""

import re
import zipfile
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.format import MAGIC_PREFIX

from ckptinspect.analysis.values import Array
from ckptinspect.deploy import session
from ckptinspect.deploy.assemble import Request, assemble
from ckptinspect.deploy.model import open_model
from ckptinspect.deploy.stored import Stored
from ckptinspect.errors import CkptError
from ckptinspect.formats import dtypes
from ckptinspect.graphs.ports import Port
from ckptinspect.model import Checkpoint
from ckptinspect.readers.registry import open_source
from ckptinspect.rewrite.arrays import stored_name
from ckptinspect.runtime import require_tensorflow
from ckptinspect.storage.atomic import staged
from ckptinspect.storage.location import Location, PathLike
from ckptinspect.storage.paths import location_of
from ckptinspect.text import format_shape, some_of

_MOST_RANDOM_ELEMENTS = 1 << 28


class Outputs(NamedTuple):
    model: str
    warnings: list[str]
    inputs: list[Port]
    outputs: list[Port]
    values: dict[str, Array]
    notes: list[str]


def run(
    model: Checkpoint | PathLike,
    feed: Mapping[str, Any] | None = None,
    *,
    fetch: Sequence[str] = (),
    random: bool = False,
    shapes: Mapping[str, Sequence[int]] | None = None,
    graph: PathLike | None = None,
    signature: str | None = None,
    input_nodes: Sequence[str] = (),
    const: Mapping[str, Any] | None = None,
    ema: str | None = None,
    allow_unsafe_ops: bool = False,
    out: PathLike | None = None,
    force: bool = False,
) -> Outputs:
    """Execute a frozen graph, SavedModel or checkpoint. A feed is an array, or the path of a `.npy` file."""
    require_tensorflow("run")
    feed, shapes = feed or {}, shapes or {}
    checkpoint, original = open_model(model, graph, signature)
    stored = Stored(original, checkpoint if checkpoint.format != "frozen-graph" or ema == "use" else None, ema)
    named = list(dict.fromkeys([*feed, *shapes, *input_nodes]))
    built = assemble(original, stored, Request(fetch, signature, named, const or {}, allow_unsafe_ops, True))
    loaded, warnings = session.load_draft(built.draft), [*checkpoint.warnings, *built.warnings]
    given, sized = ({built.fed[name]: value for name, value in table.items()} for table in (feed, shapes))
    if unused := [name for name in (*feed, *shapes) if built.fed[name] not in [port.tensor for port in built.inputs]]:
        warnings.append(f"The outputs do not depend on {some_of(unused)}.")
    inputs, feeds = session.described(loaded, built.inputs), {}
    if missing := [port for port in inputs if port.tensor not in given and not port.optional and not random]:
        wanted = some_of((f"{port.name} ({port.dtype} {format_shape(port.shape)})" for port in missing), 10)
        raise CkptError(
            f"{checkpoint.path}: needs a value for {wanted}. Pass --feed NAME=FILE.npy, --const or --random."
        )
    for port in inputs:
        if port.tensor in given:
            feeds[port.tensor] = _fitted(port, _array(given[port.tensor], port), warnings)
        elif not port.optional or port.tensor in sized:
            feeds[port.tensor] = _fitted(port, _random(port, sized.get(port.tensor)), warnings)
    fed = [port._replace(shape=list(feeds[port.tensor].shape)) for port in inputs if port.tensor in feeds]
    weights = {f"{name}:0": stored.value(weight) for name, weight in built.weights.items()}
    outputs = session.described(loaded, built.outputs)
    results = session.execute(loaded, checkpoint.path, built.init_op, [port.tensor for port in outputs], feeds, weights)
    values = {
        p.name: np.asarray(v, object if p.dtype == "string" else None) for p, v in zip(outputs, results, strict=True)
    }
    if out is not None:
        files = [
            location_of(value) for value in feed.values() if isinstance(value, str) or hasattr(value, "__fspath__")
        ]
        _save(values, out, force, [*checkpoint.source.inputs, *files, *([location_of(graph)] if graph else [])])
    outputs = [port._replace(shape=list(values[port.name].shape)) for port in outputs]
    return Outputs(checkpoint.path, warnings, fed, outputs, values, built.notes)


def _array(value: Any, port: Port) -> Array:
    if not isinstance(value, str) and not hasattr(value, "__fspath__"):
        # Python's own numbers and strings have no dtype to be wrong in.
        loose = isinstance(value, list | tuple | float | int | bytes) and (
            port.dtype == "string" or port.dtype in dtypes.FLOATS
        )
        return np.asarray(value, dtypes.numpy_dtype(port.dtype) if loose and port.dtype else None)
    if not (file := location_of(value)).is_file():
        raise CkptError(f"{file}: no such file, to feed {port.name}. Save one with numpy.save; --const takes a value.")
    if not file.name.endswith((".npy", ".npz", ".safetensors")) and file.read(0, len(MAGIC_PREFIX)) != MAGIC_PREFIX:
        if port.dtype != "string":
            raise CkptError(f"{file}: is no .npy file, to feed {port.name}. Save the array with numpy.save.")
        return np.array(file.read(), object).reshape([1] * len(port.shape or ()))  # an encoded image, say
    source = open_source(value)
    names = [port.name] if source.has_tensor(port.name) else list(source.entries)
    if len(names) != 1 or "pickle" in source.entries[names[0]].dtype:
        raise CkptError(f"{source.location}: holds no one plain array to feed {port.name}. Save one with numpy.save.")
    return np.asarray(source.get_tensor(names[0]), object if source.entries[names[0]].dtype == "string" else None)


def _fitted(port: Port, value: Array, warnings: list[str]) -> Array:
    """Within a kind of number the type is converted, where no value is lost beyond rounding."""
    assert port.dtype
    found = "string" if value.dtype.kind in "OSU" else value.dtype.name
    expected = f"{port.name} takes {port.dtype} {format_shape(port.shape)}, not {found} {format_shape(value.shape)}"
    if port.shape is not None and (
        len(port.shape) != value.ndim or any(d not in (None, n) for d, n in zip(port.shape, value.shape, strict=True))
    ):
        hint = "Add a batch axis, as in x[None]." if len(port.shape) == value.ndim + 1 else "Reshape it."
        raise CkptError(f"The shape is wrong: {expected}. {hint}")
    if found == port.dtype:
        return value
    both_floats = {found, port.dtype} <= dtypes.FLOATS
    if not both_floats and not ("int" in found and "int" in port.dtype):
        raise CkptError(f"The dtype is wrong: {expected}. Convert it with astype.")
    with np.errstate(all="ignore"):
        converted = value.astype(dtypes.numpy_dtype(port.dtype))
        if not np.array_equal(*((np.isfinite(converted), np.isfinite(value)) if both_floats else (converted, value))):
            raise CkptError(f"The dtype is wrong: {expected}, and these values do not fit. Convert it with astype.")
    warnings.append(f"{port.name} takes {port.dtype}, so its {found} values were converted.")
    return converted


def _random(port: Port, shape: Sequence[int] | None) -> Array:
    """Values that any model accepts: indices stay below 2, and a switch is set for inference."""
    assert port.dtype
    is_rate = bool(re.search("(?i)keep|drop", port.name)) and port.dtype in dtypes.FLOATS
    if shape is None and port.shape is None and port.dtype != "bool" and not is_rate:
        raise CkptError(f"The graph records no shape for {port.name}. Give one: --shape {port.name}=1,28,28")
    size = [1 if length is None else length for length in (port.shape or () if shape is None else shape)]
    if np.prod(size, dtype=float) > _MOST_RANDOM_ELEMENTS:
        raise CkptError(f"A random {port.name} of shape {format_shape(size)} is too large. Give a smaller --shape.")
    dtype, generator = dtypes.numpy_dtype(port.dtype), np.random.default_rng(0)
    if port.dtype == "string":
        return np.full(size, b"", object)
    if not size and (is_rate or port.dtype not in dtypes.FLOATS):
        return np.array("keep" in port.name.lower() or "int" in port.dtype, dtype)
    return np.asarray(
        generator.random(size) if port.dtype in dtypes.DIFFERENTIABLE else generator.integers(0, 2, size)
    ).astype(dtype)


def _save(values: Mapping[str, Array], out: PathLike, force: bool, inputs: list[Location]) -> None:
    with staged(out, force=force, inputs=inputs) as path, zipfile.ZipFile(path, "w") as archive:
        for name, value in values.items():
            plain = (
                value.astype(bytes)
                if value.dtype == object
                else value
                if value.dtype.kind != "V"
                else value.astype(np.float32)
            )
            with archive.open(f"{stored_name('npz', name)}.npy", "w", force_zip64=True) as file:
                np.lib.format.write_array(file, plain, allow_pickle=False)
