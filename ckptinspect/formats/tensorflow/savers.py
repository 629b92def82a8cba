"""Updates a graph and an object graph, so that they do not restore tensors that are no longer saved."""

from collections import defaultdict
from collections.abc import Container, Mapping
from typing import NamedTuple

from google.protobuf.internal.containers import RepeatedCompositeFieldContainer

from ckptinspect.errors import DamagedError, damage_in
from ckptinspect.graphs.nodes import Graph, attr, data_inputs, keep_nodes, node_name, output_index, reach
from ckptinspect.graphs.saver import KEYS_INPUT, RESTORE_OPS, SAVE_OPS, constant_strings, variable_keys
from ckptinspect.model.table import TensorTable
from ckptinspect.protos.messages import shape_message
from ckptinspect.protos.tensorflow_pb2 import DataType, NodeDef, TensorProto, TrackableObjectGraph
from ckptinspect.text import decode_name, encode_name

_VARIABLE_COLLECTIONS = (
    "variables",
    "trainable_variables",
    "model_variables",
    "moving_average_variables",
    "global_step",
)
_SAVER_OPS = SAVE_OPS | RESTORE_OPS
_SPECS_INPUT = 2
_OPS_WITHOUT_SPECS = ("Save", "Restore")
# Attributes with one item for each key.
_LIST_ATTRIBUTES = ("dtypes", "T", "_output_shapes")


class Changes(NamedTuple):
    """How the keys of a copy differ from the original's."""

    dropped: set[str]
    new_names: Mapping[str, str]


def amended_object_graph(objects: TrackableObjectGraph, dropped: Container[str], weights: Container[str]) -> bytes:
    """The nodes stay, as others refer to them by position. Without attributes, nothing is restored into them."""
    copy = TrackableObjectGraph()
    copy.CopyFrom(objects)
    dropped_weights = set()
    for number, node in enumerate(copy.nodes):
        for place in reversed(range(len(node.attributes))):
            key = node.attributes[place].checkpoint_key
            if key in dropped or f"{key}-keys" in dropped:
                del node.attributes[place]
                if key in weights:
                    dropped_weights.add(number)
    # A weight loses its edges too, so that `assert_existing_objects_matched` notices that it was not restored.
    if dropped_weights:
        for node in copy.nodes:
            keep_nodes(node.children, lambda child: child.node_id not in dropped_weights)
    return copy.SerializeToString()


def amend_graph(graph: Graph, saved: TensorTable, changes: Changes) -> None:
    """Every Saver stops saving and restoring what is dropped, and uses the new names."""
    unsaved = {node for node, item in variable_keys(graph, saved).items() if item.key in changes.dropped}
    _remove_from_collections(graph, unsaved)
    for nodes in (graph.meta.graph_def.node, *(function.node_def for function in graph.functions.values())):
        if any(node.op in _SAVER_OPS for node in nodes):
            body = _Body(nodes, changes)
            with damage_in(graph.path):
                body.amend()
            body.upgrade_restores()


def _remove_from_collections(graph: Graph, variables: set[str]) -> None:
    """So that a new `Saver()` over the imported graph restores too."""
    for name in _VARIABLE_COLLECTIONS:
        members = graph.collection(name)
        if not members:
            continue
        collection = graph.meta.collection_def[name]
        values = collection.node_list.value if collection.HasField("node_list") else collection.bytes_list.value
        for place in reversed(range(len(members))):
            if (graph.variable_behind(members[place]) or members[place]) in variables:
                del values[place]


class _Body:
    """The nodes of a graph or of one function. What is no longer needed becomes a NoOp, and keeps its name."""

    def __init__(self, container: RepeatedCompositeFieldContainer[NodeDef], changes: Changes) -> None:
        self.container = container
        self.changes = changes
        self.nodes = {node.name: node for node in container}
        self.consumers: dict[str, list[NodeDef]] = defaultdict(list)
        for node in self.nodes.values():
            for name in {node_name(reference) for reference in data_inputs(node)}:
                self.consumers[name].append(node)

    def amend(self) -> None:
        for node in list(self.nodes.values()):
            if node.op in _SAVER_OPS:
                self._amend_op(node)

    def _amend_op(self, node: NodeDef) -> None:
        inputs = data_inputs(node)
        if len(inputs) <= KEYS_INPUT:
            return
        keys = [decode_name(key) for key in constant_strings(inputs[KEYS_INPUT], self.nodes)]
        kept = [place for place, key in enumerate(keys) if key not in self.changes.dropped]
        new_keys = [self.changes.new_names.get(keys[place], keys[place]) for place in kept]
        if new_keys == keys:
            return
        has_specs = node.op not in _OPS_WITHOUT_SPECS
        first_tensor = _SPECS_INPUT + 1 if has_specs else KEYS_INPUT + 1
        self._check_inputs(node, first_tensor, len(keys))
        if has_specs:
            specs = constant_strings(inputs[_SPECS_INPUT], self.nodes) or [b""]
            # In a constant, the last value given repeats to fill the shape.
            self._set_strings(node, _SPECS_INPUT, [specs[min(place, len(specs) - 1)] for place in kept])
        self._set_strings(node, KEYS_INPUT, [encode_name(key) for key in new_keys])
        _keep_list_items(node, set(kept))
        if node.op in SAVE_OPS:
            self._amend_save(node, first_tensor, len(keys), kept)
        else:
            self._amend_restore(node, kept)

    def upgrade_restores(self) -> None:
        """The oldest restore ops read only V1 files, and the result is V2."""
        for node in self.nodes.values():
            if node.op not in ("Restore", "RestoreSlice"):
                continue
            inputs = data_inputs(node)
            dtype = attr(node, "dt").type
            new_inputs = inputs[:1]
            for name, position in (("tensor_names", KEYS_INPUT), ("shape_and_slices", _SPECS_INPUT)):
                values = constant_strings(inputs[position], self.nodes) if position < len(inputs) else []
                new_inputs.append(self._add_string_constant(f"{node.name}/v2/{name}", values or [b""]))
            _turn_off(node)
            node.op = "RestoreV2"
            node.input.extend(new_inputs)
            node.attr["dtypes"].list.type.append(dtype)

    def _add_string_constant(self, name: str, values: list[bytes]) -> str:
        constant = self.container.add(name=name, op="Const")
        constant.attr["dtype"].type = DataType.DT_STRING
        tensor = TensorProto(dtype=DataType.DT_STRING, tensor_shape=shape_message([1]), string_val=values)
        constant.attr["value"].tensor.CopyFrom(tensor)
        return name

    def _check_inputs(self, node: NodeDef, first_tensor: int, key_count: int) -> None:
        inputs = data_inputs(node)
        tensor_count = key_count if node.op in SAVE_OPS else 0
        lists = [self.nodes.get(node_name(reference)) for reference in inputs[KEYS_INPUT:first_tensor]]
        has_every_input = len(inputs) == first_tensor + tensor_count
        data_comes_first = inputs == node.input[: len(inputs)]
        lists_are_constant = all(constant is not None and constant.op == "Const" for constant in lists)
        if not (has_every_input and data_comes_first and lists_are_constant):
            raise DamagedError(
                f"the inputs of {node.name} are not the usual inputs of a Saver, so it cannot be updated"
            )

    def _set_strings(self, user: NodeDef, position: int, values: list[bytes]) -> None:
        """Change the constant at one of a node's inputs. One that other nodes take too is copied first."""
        constant = self.nodes[node_name(user.input[position])]
        if len(self.consumers[constant.name]) > 1:
            shared = constant
            constant = self.container.add()
            constant.CopyFrom(shared)
            constant.name = f"{user.name}/own_{position}/{shared.name.rpartition('/')[2]}"
            user.input[position] = constant.name + user.input[position].removeprefix(shared.name)
            self.nodes[constant.name] = constant
        tensor = constant.attr["value"].tensor
        tensor.string_val[:] = values
        if tensor.tensor_shape.dim:
            tensor.tensor_shape.dim[0].size = len(values)
        _forget_shapes(constant)

    def _amend_save(self, node: NodeDef, first_tensor: int, key_count: int, kept: list[int]) -> None:
        inputs = list(node.input)
        tensors = inputs[first_tensor : first_tensor + key_count]
        control_inputs = inputs[first_tensor + key_count :]
        node.input[:] = inputs[:first_tensor] + [tensors[place] for place in kept] + control_inputs
        for place in set(range(key_count)).difference(kept):
            self._turn_off_read(tensors[place], node)
        if kept:
            return
        _turn_off(node)
        # A shard that is no longer written must not be merged.
        file_name = inputs[0]
        for pack in self.consumers[node_name(file_name)]:
            if pack.op == "Pack" and pack.attr["N"].i > 1:
                pack.input.remove(file_name)
                pack.attr["N"].i -= 1
                _forget_shapes(pack)

    def _turn_off_read(self, reference: str, user: NodeDef) -> None:
        """Inside a function a read runs even if nothing takes its value, and fails on an empty variable."""
        for _ in range(len(self.nodes)):
            node = self.nodes.get(node_name(reference))
            if node is None:
                # The reference is the function's argument: the variable itself.
                for other in self.consumers[reference]:
                    if other.op == "DisableCopyOnRead":
                        _turn_off(other)
                return
            is_in_function = reference.count(":") >= 2
            is_read = node.op in ("Identity", "ReadVariableOp") and len(node.input) > 0
            if not is_in_function or not is_read or self.consumers[node.name] != [user]:
                return
            reference = node.input[0]
            user = node
            _turn_off(node)

    def _amend_restore(self, node: NodeDef, kept: list[int]) -> None:
        new_indexes = {old: new for new, old in enumerate(kept)}
        without_a_value = []
        for consumer in self.consumers[node.name]:
            for position, reference in enumerate(consumer.input):
                if reference.startswith("^") or node_name(reference) != node.name:
                    continue
                index = new_indexes.get(output_index(reference))
                if index is None:
                    without_a_value.append(consumer.name)
                elif ":" in reference:
                    consumer.input[position] = f"{reference.rpartition(':')[0]}:{index}"
        for name in reach(without_a_value, lambda name: [consumer.name for consumer in self.consumers[name]]):
            _turn_off(self.nodes[name])
        if not kept:
            _turn_off(node)


def _keep_list_items(node: NodeDef, kept: set[int]) -> None:
    for name in _LIST_ATTRIBUTES:
        for values in (attr(node, name).list.type, attr(node, name).list.shape):
            for place in reversed(range(len(values))):
                if place not in kept:
                    del values[place]


def _forget_shapes(node: NodeDef) -> None:
    if "_output_shapes" in node.attr:
        del node.attr["_output_shapes"]


def _turn_off(node: NodeDef) -> None:
    node.op = "NoOp"
    node.ClearField("input")
    node.ClearField("attr")
    node.DiscardUnknownFields()
