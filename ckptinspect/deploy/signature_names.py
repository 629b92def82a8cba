"""Naming a graph's input and output nodes after the keys of its signature."""

import re

from ckptinspect.deploy.draft import Draft, with_node_renamed
from ckptinspect.deploy.node_edits import control_inputs, set_identity, set_op
from ckptinspect.deploy.op_defs import tensor_dtype
from ckptinspect.deploy.request import Signature
from ckptinspect.deploy.weights import Weight
from ckptinspect.graphs.nodes import PLACEHOLDER_OPS, attr, node_name, output_index
from ckptinspect.protos.tensorflow_pb2 import NodeDef

_INVALID_IN_NODE_NAME = re.compile(r"^[^A-Za-z0-9.]|[^\w./-]", re.ASCII)


class SignatureNamer:
    """Adds nodes with the signature's names, and updates the `outputs`, `fed` and `weights` that it is given.

    Attributes:
        input_nodes: The placeholders of the signature's inputs.
        notes: What the user should know about the names.
    """

    def __init__(
        self,
        draft: Draft,
        signature: Signature,
        *,
        outputs: dict[str, str],
        fed: dict[str, str],
        weights: dict[str, Weight],
    ) -> None:
        self.input_nodes: set[str] = set()
        self.notes: list[str] = []
        self._draft = draft
        self._input_tensors = {port.name: port.tensor for port in signature.inputs}
        self._output_keys = {port.name for port in signature.outputs}
        self._outputs = outputs
        self._fed = fed
        self._weights = weights

    def rename(self) -> None:
        for key in self._input_tensors:
            if self._draft.op_of(self._input_tensors[key]) not in PLACEHOLDER_OPS:
                continue
            if node_name(self._input_tensors[key]) != key:
                self._rename_input(key)
            self.input_nodes.add(node_name(self._input_tensors[key]))
        for key in self._outputs:
            if key in self._output_keys and self._outputs[key] != f"{key}:0":
                self._rename_output(key)

    def _rename_input(self, key: str) -> None:
        """Add a placeholder with the key's name, and make the old one pass its value on."""
        new = self._add_node(key)
        old = self._draft.nodes[node_name(self._input_tensors[key])]
        set_op(new, old.op, old.input, **old.attr)
        set_op(old, "Identity", [new.name], T=attr(new, "dtype"))
        for name, tensor in self._fed.items():
            if node_name(tensor) == old.name:
                self._fed[name] = f"{new.name}:0"
        self._input_tensors[key] = new.name

    def _rename_output(self, key: str) -> None:
        """Add an Identity with the key's name."""
        dtype = tensor_dtype(self._draft, self._outputs[key])
        identity = self._add_node(key)
        source = self._outputs[key]
        producer = self._draft.nodes[node_name(source)]
        is_inlined_call = producer.op == "IdentityN"
        if is_inlined_call and not control_inputs(producer):
            source = producer.input[output_index(source)]
        set_identity(identity, [source], dtype)
        self._outputs[key] = f"{identity.name}:0"

    def _add_node(self, key: str) -> NodeDef:
        """A new node named after a key. A node that has the name already is renamed, unless it is an input."""
        name = _INVALID_IN_NODE_NAME.sub("x", key)
        if name in self.input_nodes:
            name = self._draft.unused_name(f"{name}_output")
            self.notes.append(f"An input and an output are both named {key}, so the output's node is {name}.")
        elif name in self._draft.nodes:
            self._move_node(name)
        return self._draft.add(name)

    def _move_node(self, name: str) -> None:
        new_name = self._draft.move_node(name)
        if name in self._weights:
            self._weights[new_name] = self._weights.pop(name)
        for tensors in (self._outputs, self._fed, self._input_tensors):
            for key, tensor in tensors.items():
                tensors[key] = with_node_renamed(tensor, name, new_name)
