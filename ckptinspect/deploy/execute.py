"""Running a model once."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ckptinspect.deploy import session
from ckptinspect.deploy.assemble import InferenceGraph, assemble
from ckptinspect.deploy.feeds import fit_to_input, given_value, is_path, random_value
from ckptinspect.deploy.loading import Model
from ckptinspect.deploy.node_edits import Array
from ckptinspect.deploy.request import MAX_NAMES_SHOWN, Request
from ckptinspect.deploy.sparse_inputs import sparse_fill_values
from ckptinspect.deploy.weights import read_weights
from ckptinspect.errors import CkptError
from ckptinspect.formats.arrays.exporters import save_npz
from ckptinspect.graphs.ports import Port
from ckptinspect.model.displayable import Displayable
from ckptinspect.storage.atomic import staged
from ckptinspect.storage.changes import confirm_unchanged
from ckptinspect.storage.location import PathLike
from ckptinspect.storage.paths import location_of
from ckptinspect.text import format_shape, some_of

# NumPy's kind for a type that is not its own, such as bfloat16.
_FOREIGN_KIND = "V"


class _OutputsFields(NamedTuple):
    model: str
    warnings: list[str]
    inputs: list[Port]
    outputs: list[Port]
    values: dict[str, Array]
    notes: list[str]


class Outputs(Displayable, _OutputsFields):
    """The result of `run`.

    Attributes:
        model: The path of the model.
        warnings: Reasons why the values may not be what the user expects.
        inputs: What was fed, with the shapes that the values had.
        outputs: What was computed, with the shapes that the values have.
        values: The value of each output, by its name.
        notes: The choices that were made for the user.
    """


class Inputs(NamedTuple):
    """What to feed, by the names that the user gave."""

    # Arrays, or the paths of files that hold them.
    values: Mapping[str, Any]
    # The shapes of inputs that are made up.
    shapes: Mapping[str, Sequence[int]]
    random: bool


def execute(model: Model, request: Request, wanted: Inputs, out: PathLike | None, force: bool) -> Outputs:
    feed, shapes, random = wanted
    inference = assemble(model, request)
    warnings = model.warnings() + _import_warnings(model) + inference.warnings
    warnings += _unused_input_warnings(inference, [*feed, *shapes])
    loaded = session.load_draft(inference.draft)

    inputs = [loaded.describe(port) for port in inference.inputs]
    given = {inference.fed[name]: value for name, value in feed.items()}
    given_shapes = {inference.fed[name]: shape for name, shape in shapes.items()}
    if not random:
        _require_values(model, inputs, given)
    feed_files = [location_of(value) for value in feed.values() if is_path(value)]
    files = model.input_files() + [file for file in feed_files if file.is_file()]
    feeds = _feeds(inputs, given, given_shapes, sparse_fill_values(inference.draft) if random else {}, warnings)

    outputs = [loaded.describe(port) for port in inference.outputs]
    weights = {f"{name}:0": value for name, value in read_weights(model, inference.weights)}
    fetches = [port.tensor for port in outputs]
    results = loaded.run(fetches, feeds, init_op=inference.init_op, init_feeds=weights, where=model.path)
    values = {}
    for port, result in zip(outputs, results, strict=True):
        values[port.name] = np.asarray(result, object if port.dtype == "string" else None)

    if out is None:
        confirm_unchanged(files)
    else:
        with staged(out, force=force, inputs=files) as path:
            save_npz(path, {name: _in_native_dtype(value) for name, value in values.items()})
    return Outputs(
        model=model.path,
        warnings=warnings,
        inputs=[_with_shape_of(port, feeds[port.tensor]) for port in inputs if port.tensor in feeds],
        outputs=[_with_shape_of(port, values[port.name]) for port in outputs],
        values=values,
        notes=inference.notes,
    )


def _import_warnings(model: Model) -> list[str]:
    """We run a pruned and repaired copy, which can work where the file itself does not."""
    if not model.is_frozen:
        return []
    try:
        session.load_unedited(model.graph)
    except CkptError as error:
        return [
            f"tf.import_graph_def rejects this file ({error.cause}). "
            "These outputs come from a pruned and repaired copy, such as `ckptinspect freeze` writes."
        ]
    return []


def _unused_input_warnings(inference: InferenceGraph, names: list[str]) -> list[str]:
    used = {port.tensor for port in inference.inputs}
    unused = [name for name in names if inference.fed[name] not in used]
    if not unused:
        return []
    return [f"The outputs do not depend on {some_of(unused)}."]


def _require_values(model: Model, inputs: list[Port], given: Mapping[str, object]) -> None:
    missing = [port for port in inputs if port.tensor not in given and not port.optional]
    if missing:
        described = [f"{port.name} ({port.dtype} {format_shape(port.shape)})" for port in missing]
        raise CkptError(
            f"needs a value for {some_of(described, MAX_NAMES_SHOWN)}",
            where=model.path,
            hint="Pass --feed NAME=FILE.npy, --const or --random.",
        )


def _feeds(
    inputs: list[Port],
    given: Mapping[str, object],
    shapes: Mapping[str, Sequence[int]],
    fill_values: Mapping[str, Array],
    warnings: list[str],
) -> dict[str, Array]:
    """The array for each input's tensor: the given one, or else a random one unless the input has a default."""
    feeds = {}
    for port in inputs:
        if port.tensor in given:
            value = given_value(port, given[port.tensor])
        elif port.tensor in shapes or port.tensor in fill_values or not port.optional:
            value = random_value(port, shapes.get(port.tensor))
            if port.tensor in fill_values:
                value = np.resize(fill_values[port.tensor], value.shape).astype(value.dtype)
        else:
            continue
        feeds[port.tensor] = fit_to_input(port, value, warnings)
    return feeds


def _with_shape_of(port: Port, value: Array) -> Port:
    return port._replace(shape=list(value.shape))


def _in_native_dtype(value: Array) -> Array:
    """In a type that NumPy can load without pickle or another package."""
    if value.dtype == object:
        return value.astype(bytes)
    if value.dtype.kind == _FOREIGN_KIND:
        return value.astype(np.float32)
    return value
