"""Making the consumers of resource variables take plain values instead of handles, also inside functions."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ckptinspect.deploy.draft import Draft
from ckptinspect.deploy.node_edits import control_inputs, set_constant, set_identity, set_op
from ckptinspect.deploy.reference_variables import needs_variable_error
from ckptinspect.errors import CkptError
from ckptinspect.graphs.nodes import attr, data_inputs, node_name, tensor_name
from ckptinspect.graphs.saver import CALL_OPS
from ckptinspect.graphs.updates import is_update
from ckptinspect.model import dtypes, limits
from ckptinspect.protos.messages import shape_message
from ckptinspect.protos.tensorflow_pb2 import AttrValue, DataType, NameAttrList, NodeDef

# The new type of each input or output that was a handle, by its position.
_TypesByPosition = dict[int, DataType.ValueType]

# Ops that pass a handle on, with the number of outputs on which they do.
_RELAYED_OUTPUTS = {"Identity": 1, "Enter": 1, "Exit": 1, "NextIteration": 1, "Merge": 1, "Switch": 2}


class _CallLayout(NamedTuple):
    """How an op passes its inputs on to functions: from which input on, and which attributes list the types."""

    first_argument: int
    input_types_attr: str
    output_types_attr: str


_PLAIN_CALL = _CallLayout(first_argument=0, input_types_attr="Tin", output_types_attr="Tout")
_CONDITION = _CallLayout(first_argument=1, input_types_attr="Tin", output_types_attr="Tout")
_LOOP = _CallLayout(first_argument=0, input_types_attr="T", output_types_attr="T")
_CALL_LAYOUTS = {
    **dict.fromkeys(CALL_OPS, _PLAIN_CALL),
    **dict.fromkeys(("If", "StatelessIf", "Case", "StatelessCase"), _CONDITION),
    **dict.fromkeys(("While", "StatelessWhile"), _LOOP),
}


@dataclass
class _Body:
    """The nodes of the graph or of one function.

    Attributes:
        former_handles: The new type of each tensor that was a handle, by `name:index`.
    """

    nodes: dict[str, NodeDef]
    former_handles: dict[str, DataType.ValueType]
    is_function: bool

    def anchor(self, node: NodeDef) -> list[str]:
        """The control input that keeps a node inside its branch or loop when it loses its data inputs."""
        if self.is_function:
            return []
        return [f"^{node_name(data_inputs(node)[-1])}"]


class _ConvertedFunction(NamedTuple):
    """A copy of a function that takes values instead of some handles, and the outputs that are then values too."""

    name: str
    output_types: _TypesByPosition


def convert_handle_consumers(draft: Draft, variables: Mapping[str, DataType.ValueType]) -> None:
    """`variables` were VarHandleOps, and now give values of these types."""
    former_handles = {tensor_name(name): dtype for name, dtype in variables.items()}
    _HandleConverter(draft).convert_body(_Body(draft.nodes, former_handles, is_function=False))


class _HandleConverter:
    """Follows handles through a graph and into its functions, and changes each node that takes one."""

    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self.call_depth = 0
        # By the original function's name, and the position and type of each parameter that changed.
        self.converted_functions: dict[tuple[str, frozenset[tuple[int, int]]], _ConvertedFunction] = {}

    def convert_body(self, body: _Body) -> None:
        """In a loop a node can come before what feeds it, so this repeats until it finds no further handles."""
        original_calls = {name: deepcopy(node) for name, node in body.nodes.items() if node.op in _CALL_LAYOUTS}
        converted_inputs: dict[str, _TypesByPosition] = {}
        while True:
            known_handles = len(body.former_handles)
            for node in list(body.nodes.values()):
                input_types = _handle_inputs(body, node)
                if not input_types or converted_inputs.get(node.name) == input_types:
                    continue
                converted_inputs[node.name] = input_types
                if node.name in original_calls:
                    output_types = self._convert_call(node, original_calls[node.name], input_types)
                else:
                    output_types = self._convert_node(body, node, input_types)
                for index, dtype in output_types.items():
                    body.former_handles[f"{node.name}:{index}"] = dtype
            if len(body.former_handles) == known_handles:
                return

    def _convert_node(self, body: _Body, node: NodeDef, input_types: _TypesByPosition) -> _TypesByPosition:
        """Convert a node that calls no function, and return those of its outputs that were handles."""
        dtype = input_types[min(input_types)]
        if node.op in _RELAYED_OUTPUTS:
            node.attr["T"].type = dtype
            return dict.fromkeys(range(_RELAYED_OUTPUTS[node.op]), dtype)
        if node.op == "IdentityN":
            _set_listed_types(node, "T", input_types)
            return input_types

        if node.op == "ReadVariableOp":
            set_identity(node, node.input, dtype)
        elif node.op == "ResourceGather":
            _convert_gather(body, node, dtype)
        elif node.op == "ResourceGatherNd":
            set_op(node, "GatherNd", node.input, Tparams=AttrValue(type=dtype), Tindices=attr(node, "Tindices"))
        elif node.op == "VariableShape":
            node.op = "Shape"
            node.attr["T"].type = dtype
        elif node.op == "VarIsInitializedOp":
            set_constant(node, np.array(True), dtypes.named("bool"), body.anchor(node))
        elif node.op == "ResourceCountUpTo":  # the only update that has a result
            raise needs_variable_error(self.draft, node)
        elif is_update(node.op) or node.op == "DisableCopyOnRead":
            set_op(node, "NoOp", body.anchor(node))
        else:
            raise needs_variable_error(self.draft, node)
        return {}

    def _convert_call(self, node: NodeDef, original: NodeDef, input_types: _TypesByPosition) -> _TypesByPosition:
        """Make a node call converted copies of the functions that it originally called."""
        layout = _CALL_LAYOUTS[node.op]
        argument_types = {position - layout.first_argument: dtype for position, dtype in input_types.items()}
        output_types: _TypesByPosition = {}
        for key in sorted(original.attr):
            originals = _named_functions(original.attr[key])
            for reference, function in zip(_named_functions(node.attr[key]), originals, strict=True):
                converted = self._converted_function(function.name, argument_types)
                reference.name = converted.name
                output_types |= converted.output_types
        for attribute, types in ((layout.input_types_attr, argument_types), (layout.output_types_attr, output_types)):
            if any(position >= len(attr(node, attribute).list.type) for position in types):
                cause = f"the node {node.name} lists too few types in {attribute}"
                raise CkptError(cause, where=self.draft.path, hint="Export the model again.")
            _set_listed_types(node, attribute, types)
        if attr(node, "output_shapes").list.shape:
            # The recorded shape of a handle is that of a scalar, whatever the variable's is.
            for position in output_types:
                node.attr["output_shapes"].list.shape[position].CopyFrom(shape_message(None))
        return output_types

    def _converted_function(self, name: str, argument_types: _TypesByPosition) -> _ConvertedFunction:
        key = (name, frozenset(argument_types.items()))
        if key not in self.converted_functions:
            self.converted_functions[key] = self._add_converted_function(name, argument_types)
        return self.converted_functions[key]

    def _add_converted_function(self, name: str, argument_types: _TypesByPosition) -> _ConvertedFunction:
        if name not in self.draft.functions or self.call_depth > limits.NESTING:
            cause = f"the function {name} is missing, or calls itself"
            raise CkptError(cause, where=self.draft.path, hint="Export the model again.")
        function = deepcopy(self.draft.functions[name])
        original_ops = {node.name: node.op for node in function.node_def}
        nodes = {node.name: deepcopy(node) for node in function.node_def}
        body = _Body(nodes, former_handles={}, is_function=True)
        for position, dtype in argument_types.items():
            parameter = function.signature.input_arg[position]
            parameter.type = dtype
            body.former_handles[tensor_name(parameter.name)] = dtype

        self.call_depth += 1
        self.convert_body(body)
        self.call_depth -= 1

        changed = {name for name, op in original_ops.items() if nodes[name].op != op}
        for node in nodes.values():
            node.input[:] = [_with_new_output_name(reference, changed) for reference in node.input]
        function.ClearField("node_def")
        function.node_def.extend(nodes.values())

        output_types = {}
        for position, output in enumerate(function.signature.output_arg):
            result = _with_new_output_name(function.ret[output.name], changed)
            function.ret[output.name] = result
            result_type = body.former_handles.get(tensor_name(result))
            if result_type:
                output.type = result_type
                output_types[position] = result_type

        function.signature.name = f"{name}_frozen_{len(self.draft.functions)}"
        self.draft.functions[function.signature.name] = function
        return _ConvertedFunction(function.signature.name, output_types)


def _handle_inputs(body: _Body, node: NodeDef) -> _TypesByPosition:
    """Those of a node's inputs that were handles."""
    input_types = {}
    for position, reference in enumerate(data_inputs(node)):
        tensor = tensor_name(reference)
        if tensor in body.former_handles:
            input_types[position] = body.former_handles[tensor]
    return input_types


def _convert_gather(body: _Body, node: NodeDef, dtype: DataType.ValueType) -> None:
    """GatherV2 takes the axis as a further input, which needs a new constant."""
    batch_dims = attr(node, "batch_dims").i
    axis = NodeDef(name=f"{node.name}/frozen_axis")
    set_constant(axis, np.array(batch_dims, np.int32), dtypes.named("int32"), body.anchor(node))
    body.nodes[axis.name] = axis
    axis_tensor = f"{axis.name}:output:0" if body.is_function else axis.name
    set_op(
        node,
        "GatherV2",
        [*data_inputs(node), axis_tensor, *control_inputs(node)],
        batch_dims=AttrValue(i=batch_dims),
        Tparams=AttrValue(type=dtype),
        Tindices=attr(node, "Tindices"),
        Taxis=attr(axis, "dtype"),
    )


def _set_listed_types(node: NodeDef, attribute: str, types: _TypesByPosition) -> None:
    for position, dtype in types.items():
        node.attr[attribute].list.type[position] = dtype


def _named_functions(value: AttrValue) -> list[NameAttrList]:
    return [value.func] if value.HasField("func") else list(value.list.func)


def _with_new_output_name(reference: str, changed_nodes: set[str]) -> str:
    """Inside a function, a tensor is named after its op's output. Every op that we put in calls it `output`."""
    source = node_name(reference)
    if ":" in reference and source in changed_nodes:
        return f"{source}:output:0"
    return reference
