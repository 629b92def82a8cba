"""Putting a placeholder or a constant in the place of a tensor."""

import json

import numpy as np

from ckptinspect.deploy.draft import Draft
from ckptinspect.deploy.node_edits import Array, set_constant, set_op, set_placeholder
from ckptinspect.deploy.op_defs import tensor_dtype
from ckptinspect.deploy.request import resolve_tensor
from ckptinspect.errors import CkptError
from ckptinspect.graphs.nodes import PLACEHOLDER_OPS, Graph, attr, node_name, output_index
from ckptinspect.graphs.ports import FEEDER_OPS, Port, inputs_of, port
from ckptinspect.model.dtypes import DType, Kind
from ckptinspect.protos.dtype_numbers import dtype_of
from ckptinspect.protos.tensorflow_pb2 import DataType, NodeDef
from ckptinspect.protos.tensors import stored_values

_INT32 = dtype_of(DataType.DT_INT32)


class InputEditor:
    """Replaces tensors of a draft, which are named as they were in the `original` graph."""

    def __init__(self, draft: Draft, original: Graph, signature_inputs: list[Port], outputs: list[str]) -> None:
        self._draft = draft
        self._original = original
        self._signature_inputs = signature_inputs
        self._outputs = outputs
        # The new name of each node whose own name now belongs to a placeholder.
        self._moved_nodes: dict[str, str] = {}

    def make_input(self, name: str) -> str:
        """Replace what a user's name means by a placeholder, and return the placeholder's tensor."""
        tensor = resolve_tensor(self._draft, name, self._signature_inputs, self._moved_nodes)
        return self.replace_by_placeholder(tensor)

    def make_constant(self, name: str, value: object) -> None:
        """Replace what a user's name means by a constant."""
        placeholder = node_name(self.make_input(name))
        dtype = dtype_of(tensor_dtype(self._draft, placeholder))
        try:
            array = _constant_value(value, dtype)
        except (ValueError, TypeError, OverflowError):
            cause = f"'{value}' is not a valid {dtype}"
            raise CkptError(
                cause, where=f"--const {name}", hint="Write the value as JSON, such as false, 1.0 or [1, 2]."
            ) from None
        set_constant(self._draft.nodes[placeholder], array, dtype)

    def tensors_from_feeders(self) -> list[str]:
        """The tensors that the outputs still take from a queue or an iterator."""
        original_names = {moved: name for name, moved in self._moved_nodes.items()}
        tensors = []
        for found in inputs_of(self._draft.snapshot(), self._outputs):
            if found.op in FEEDER_OPS:
                name = node_name(found.tensor)
                tensors.append(f"{original_names.get(name, name)}:{output_index(found.tensor)}")
        return tensors

    def replace_by_placeholder(self, tensor: str) -> str:
        """Return the placeholder's tensor. For a node's first output, the placeholder takes over the node's name."""
        draft = self._draft
        name = node_name(tensor)
        index = output_index(tensor)
        if draft.op_of(name) in PLACEHOLDER_OPS and self._original.ops.get(name) in PLACEHOLDER_OPS:
            _remove_default(draft.nodes[name])
            return tensor

        producer = draft.nodes[self._moved_nodes.get(name, name)]
        dtype = tensor_dtype(draft, f"{producer.name}:{index}")
        if dtype == DataType.DT_RESOURCE:
            dtype = attr(producer, "dtype").type
        shape = None
        # The recorded shape of a handle is not that of its variable.
        if name in self._original.nodes and producer.op != "VarHandleOp":
            shape = port(self._original, tensor).shape

        if index == 0 and name not in self._moved_nodes:
            self._moved_nodes[name] = draft.move_node(name)
        placeholder = draft.add(f"{name}_{index}" if index else name)
        draft.redirect({f"{producer.name}:{index}": placeholder.name})
        set_placeholder(placeholder, dtype, self._with_any_batch_size(shape))
        return f"{placeholder.name}:0"

    def _with_any_batch_size(self, shape: list[int | None] | None) -> list[int | None] | None:
        """A queue's batch size is a setting of the training run, unless the model has it built in."""
        if shape is None or len(shape) < 2:
            return shape
        batch_size, *example_shape = shape
        if batch_size in self._built_in_batch_sizes():
            return shape
        return [None, *example_shape]

    def _built_in_batch_sizes(self) -> set[int]:
        """The first number of each constant that could be a shape, among those that the outputs need."""
        sizes = set()
        for name in self._draft.needed_by(self._outputs):
            if self._draft.op_of(name) != "Const":
                continue
            tensor = attr(self._draft.nodes[name], "value").tensor
            if tensor.dtype == DataType.DT_INT32:
                first_value = stored_values(tensor, _INT32)[: _INT32.width]
                sizes.add(int.from_bytes(first_value, "little"))
        return sizes


def _remove_default(placeholder: NodeDef) -> None:
    kept = {key: value for key, value in placeholder.attr.items() if key in ("dtype", "shape")}
    set_op(placeholder, "Placeholder", **kept)


def _constant_value(value: object, dtype: DType) -> Array:
    """A value, or its JSON text, as an array. Raises ValueError, TypeError or OverflowError if it does not fit."""
    is_string = dtype.kind is Kind.STRING
    if isinstance(value, str) and not is_string:
        value = json.loads(value.lower())
    array = np.array(value.encode() if isinstance(value, str) else value, dtype.numpy)
    must_be_exact = not is_string and not dtype.is_real_or_complex
    if must_be_exact and not np.array_equal(array, np.asarray(value)):
        raise ValueError(value)
    return array
