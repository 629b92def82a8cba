"""Matching a graph's variables with their saved values, and giving the graph a placeholder for each value."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ckptinspect.deploy.draft import Draft, exceeds_protobuf_limit
from ckptinspect.deploy.loading import Model
from ckptinspect.deploy.node_edits import Array, set_op, set_placeholder
from ckptinspect.deploy.reference_variables import convert_reference_consumers
from ckptinspect.deploy.resource_variables import convert_handle_consumers
from ckptinspect.errors import CkptError
from ckptinspect.graphs.nodes import VARIABLE_OPS, attr, declared_type
from ckptinspect.graphs.saver import Restored
from ckptinspect.model.dtypes import DType, Shape
from ckptinspect.protos import slices
from ckptinspect.protos.dtype_numbers import number_of
from ckptinspect.protos.tensorflow_pb2 import NodeDef
from ckptinspect.text import format_bytes, format_shape, some_of


class Weight(NamedTuple):
    """The saved value of one variable node. `box` is set if the node takes only one slice of the key."""

    key: str
    dtype: DType
    shape: Shape
    box: slices.Box | None
    bytes: int


class WeightPlaceholders(NamedTuple):
    """The weight for each new placeholder, and the nodes that must run to assign them to variables."""

    weights: dict[str, Weight]
    assignments: list[str]


def replace_variables(draft: Draft, model: Model) -> WeightPlaceholders:
    """Turn each variable into a placeholder for its saved value."""
    weights = _match_variables(draft, model)
    handles = {name for name in weights if draft.nodes[name].op == "VarHandleOp"}
    for name, weight in weights.items():
        set_placeholder(draft.nodes[name], number_of(weight.dtype), weight.shape)
    convert_reference_consumers(draft, weights.keys() - handles)
    convert_handle_consumers(draft, {name: number_of(weights[name].dtype) for name in handles})
    return WeightPlaceholders(weights, assignments=[])


def assign_variables(draft: Draft, model: Model) -> WeightPlaceholders:
    """Keep each variable, and add a placeholder for its saved value and an op that assigns it."""
    weights = {}
    assignments = []
    for name, weight in _match_variables(draft, model).items():
        placeholder = draft.add(f"{name}/stored")
        set_placeholder(placeholder, number_of(weight.dtype), weight.shape)
        weights[placeholder.name] = weight

        assignment = draft.add(f"{name}/load")
        inputs = [name, placeholder.name]
        if draft.nodes[name].op == "VarHandleOp":
            set_op(assignment, "AssignVariableOp", inputs, dtype=attr(placeholder, "dtype"))
        else:
            set_op(assignment, "Assign", inputs, T=attr(placeholder, "dtype"))
        assignments.append(assignment.name)
    return WeightPlaceholders(weights, assignments)


def read_weights(model: Model, weights: Mapping[str, Weight]) -> Iterator[tuple[str, Array]]:
    """Each placeholder's name and value, in the order of the keys. A partitioned variable is read only once."""
    names_by_key: dict[str, list[str]] = {}
    for name, weight in weights.items():
        names_by_key.setdefault(weight.key, []).append(name)
    for key in sorted(names_by_key):
        value = model.read(key)
        for name in names_by_key[key]:
            box = weights[name].box
            yield name, value[slices.index_of(box)] if box else value


def read_weights_to_freeze(draft: Draft, model: Model, weights: Mapping[str, Weight]) -> Iterator[tuple[str, Array]]:
    """As `read_weights`. Raises CkptError if they are too large for one graph or, after the last, if any holds NaN."""
    size = draft.node_bytes() + sum(weight.bytes for weight in weights.values())
    if exceeds_protobuf_limit(size):
        raise CkptError(
            f"the frozen graph would take {format_bytes(size)}, which exceeds the 2 GB limit of a protobuf",
            where=model.path,
            hint="Serve the model as a SavedModel. `ckptinspect strip` removes its training state.",
        )
    keys_with_nan = set()
    for name, value in read_weights(model, weights):
        if weights[name].dtype.is_real_or_complex and _has_nan(value):
            keys_with_nan.add(weights[name].key)
        yield name, value
    if keys_with_nan:
        hint = "Use a checkpoint from an earlier step. `ckptinspect audit` shows where the NaN values are."
        raise CkptError(f"{some_of(sorted(keys_with_nan))} contains NaN", where=model.path, hint=hint)


def require_freezable_weights(draft: Draft, model: Model) -> None:
    """Check the saved values of a draft's variables, without changing the draft."""
    for _ in read_weights_to_freeze(draft, model, _match_variables(draft, model)):
        pass


def _has_nan(value: Array) -> bool:
    with np.errstate(invalid="ignore"):  # the types of ml_dtypes warn about a signalling NaN
        return bool(np.isnan(value).any())


def fits_shape(shape: Sequence[int], declared: Sequence[int | None] | None) -> bool:
    """Whether a shape agrees with all that is known of a declared one."""
    if declared is None:
        return True
    if len(declared) != len(shape):
        return False
    return all(wanted is None or wanted == size for wanted, size in zip(declared, shape, strict=True))


def _match_variables(draft: Draft, model: Model) -> dict[str, Weight]:
    """The weight of each variable in the draft. Raises CkptError if one is not saved, or does not fit."""
    by_node = model.variable_keys()
    # Handles that share a name are one variable.
    by_shared_name = {attr(model.graph.nodes[name], "shared_name").s: restored for name, restored in by_node.items()}
    by_shared_name.pop(b"", None)

    weights = {}
    missing = []
    for name, node in draft.nodes.items():
        if node.op not in VARIABLE_OPS:
            continue
        restored = by_node.get(name) or by_shared_name.get(attr(node, "shared_name").s)
        if restored is None:
            missing.append(name)
        else:
            weights[name] = _checked_weight(model, node, restored)
    if missing:
        raise _missing_values_error(model, missing)
    return weights


def _checked_weight(model: Model, variable: NodeDef, restored: Restored) -> Weight:
    saved = model.saved_tensor(restored.key)
    declared_dtype, declared_shape = declared_type(variable)
    shape = slices.shape_of(restored.box) if restored.box else saved.shape
    is_slice_of_another_shape = bool(restored.box) and restored.shape != saved.shape
    shape_differs = is_slice_of_another_shape or not fits_shape(shape, declared_shape)
    if saved.dtype.name != declared_dtype or shape_differs:
        expected = f"{declared_dtype} {format_shape(restored.shape or declared_shape)}"
        raise CkptError(
            f"the graph expects {restored.key} as {expected}, "
            f"but it is saved as {saved.dtype} {format_shape(saved.shape)}",
            where=model.graph.path,
            hint="`ckptinspect diff` lists every mismatch.",
        )
    size = saved.dtype.size_of(shape)
    if size is None:
        size = saved.bytes or 0
    return Weight(model.key_to_read(restored.key), saved.dtype, shape, restored.box, size)


def _missing_values_error(model: Model, variables: list[str]) -> CkptError:
    graph = model.graph
    if not model.has_saved_values:
        hint = "Give the path of the checkpoint, and pass this file with --graph."
        return CkptError("the graph does not contain the values of its variables", where=graph.path, hint=hint)
    local_variables = sorted(set(variables).intersection(graph.collection("local_variables") or ()))
    if local_variables:
        cause = f"the local variable {some_of(local_variables)} is not saved in checkpoints"
        return CkptError(cause, where=graph.path, hint="Give it a value with --const.")
    return CkptError(
        f"the checkpoint is missing {some_of(variables)}, which the outputs need",
        where=model.path,
        hint="`ckptinspect diff CHECKPOINT GRAPH` lists every mismatch, and finds renames.",
    )
