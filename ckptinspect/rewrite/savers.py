"""Amending a graph and an object graph, so that neither asks for what is no longer saved."""

from collections import defaultdict
from collections.abc import Collection, Container, Mapping

from ckptinspect.errors import DamagedError, damage_in
from ckptinspect.formats import dtypes, protos
from ckptinspect.formats.protos import Message
from ckptinspect.graphs.nodes import Graph, attr, data_inputs, keep_nodes, node_name, output_index, reach
from ckptinspect.graphs.saver import RESTORE_OPS, SAVE_OPS, constant_strings, variable_keys
from ckptinspect.model import Entry
from ckptinspect.text import decode_name, encode_name

_STRING = dtypes.BY_NAME["string"].as_datatype_enum
_VARIABLE_COLLECTIONS = (
    "variables",
    "trainable_variables",
    "model_variables",
    "moving_average_variables",
    "global_step",
)


def amended_object_graph(objects: Message, gone: Container[str], weights: Container[str]) -> bytes:
    """The nodes stay, as others refer to them by position. Without attributes, nothing is restored into them."""
    copy = protos.parse("TrackableObjectGraph", objects.SerializeToString())
    absent = set()
    for number, node in enumerate(copy.nodes):
        for place in reversed(range(len(node.attributes))):
            key = node.attributes[place].checkpoint_key
            if key in gone or f"{key}-keys" in gone:
                del node.attributes[place]
                absent |= {number} if key in weights else set()
    # A weight loses its edges too, so that `assert_existing_objects_matched` notices that it was not restored.
    for node in copy.nodes if absent else ():
        keep_nodes(node.children, lambda child: child.node_id not in absent)
    return bytes(copy.SerializeToString())


def amend_graph(graph: Graph, saved: Mapping[str, Entry], gone: Collection[str], new_names: Mapping[str, str]) -> None:
    """Every Saver stops saving and restoring what is `gone`, and uses the `new_names`."""
    unsaved = {node for node, item in variable_keys(graph, saved).items() if item.key in gone}
    # So that a new `Saver()` over the imported graph restores too.
    for name in _VARIABLE_COLLECTIONS:
        if name in graph.meta.collection_def:
            collection = graph.meta.collection_def[name]
            values = collection.node_list.value if collection.HasField("node_list") else collection.bytes_list.value
            members = graph.collection(name) or []
            for place in reversed(range(len(members))):
                if (graph.variable_behind(members[place]) or members[place]) in unsaved:
                    del values[place]
    for nodes in (graph.meta.graph_def.node, *(function.node_def for function in graph.functions.values())):
        if any(node.op in SAVE_OPS or node.op in RESTORE_OPS for node in nodes):
            body = _Body(nodes, gone, new_names)
            with damage_in(graph.path):
                body.amend()
            body.upgrade_restores()


class _Body:
    """The nodes of a graph or of one function. What is no longer needed becomes a NoOp, and keeps its name."""

    def __init__(self, nodes: Message, gone: Collection[str], new_names: Mapping[str, str]) -> None:
        self.container, self.gone, self.new_names = nodes, gone, new_names
        self.nodes = {node.name: node for node in nodes}
        self.consumers: dict[str, list[Message]] = defaultdict(list)
        for node in self.nodes.values():
            for name in {node_name(reference) for reference in data_inputs(node)}:
                self.consumers[name].append(node)

    def amend(self) -> None:
        for node in [node for node in self.nodes.values() if node.op in SAVE_OPS or node.op in RESTORE_OPS]:
            inputs = data_inputs(node)
            keys = [decode_name(key) for key in constant_strings(inputs[1], self.nodes)] if inputs[1:] else []
            kept = [place for place, key in enumerate(keys) if key not in self.gone]
            if len(kept) == len(keys) and not self.new_names.keys() & set(keys):
                continue
            has_specs = node.op not in ("Save", "Restore")
            self._check_inputs(node, 2 + has_specs, len(keys))
            if has_specs:
                specs = constant_strings(inputs[2], self.nodes)
                specs += (specs[-1:] or [b""]) * (len(keys) - len(specs))
                self._set_strings(node, 2, [specs[place] for place in kept])
            self._set_strings(node, 1, [encode_name(self.new_names.get(keys[p], keys[p])) for p in kept])
            for name in ("dtypes", "T", "_output_shapes"):
                for values in (attr(node, name).list.type, attr(node, name).list.shape):
                    for place in sorted(set(range(len(values))) - set(kept), reverse=True):
                        del values[place]
            if node.op in SAVE_OPS:
                self._amend_save(node, 2 + has_specs, len(keys), kept)
            else:
                self._amend_restore(node, kept)

    def upgrade_restores(self) -> None:
        """The oldest restore ops read only V1 files, and the result is V2."""
        for node in [node for node in self.nodes.values() if node.op in ("Restore", "RestoreSlice")]:
            inputs, dtype = data_inputs(node), attr(node, "dt").type
            lists = [constant_strings(reference, self.nodes) for reference in inputs[1:3]] + [[]]
            inputs[1:] = []
            for name, values in zip(("tensor_names", "shape_and_slices"), lists, strict=False):
                tensor = {"dtype": _STRING, "tensor_shape": protos.shape_message([1]), "string_val": values or [b""]}
                attributes = protos.attributes({"dtype": {"type": _STRING}, "value": {"tensor": tensor}})
                inputs.append(self.container.add(name=f"{node.name}/v2/{name}", op="Const", attr=attributes).name)
            _silence(node)
            node.op, node.input[:] = "RestoreV2", inputs
            node.attr["dtypes"].list.type.append(dtype)

    def _check_inputs(self, node: Message, first: int, count: int) -> None:
        """A file name, constant lists, and one tensor for each key that is saved."""
        inputs = data_inputs(node)
        lists = [self.nodes.get(node_name(reference)) for reference in inputs[1:first]]
        complete = len(inputs) == first + count * (node.op in SAVE_OPS) and inputs == node.input[: len(inputs)]
        if not complete or any(constant is None or constant.op != "Const" for constant in lists):
            raise DamagedError(f"the inputs of {node.name} are not those of a Saver, so it cannot be amended")

    def _set_strings(self, user: Message, position: int, values: list[bytes]) -> None:
        constant = self.nodes[node_name(user.input[position])]
        if len(self.consumers[constant.name]) > 1:
            original, constant = constant, self.container.add()
            constant.CopyFrom(original)
            constant.name = f"{user.name}/own_{position}/{original.name.rpartition('/')[2]}"
            user.input[position] = constant.name + user.input[position][len(original.name) :]
            self.nodes[constant.name] = constant
        tensor = constant.attr["value"].tensor
        tensor.string_val[:] = values
        if tensor.tensor_shape.dim:
            tensor.tensor_shape.dim[0].size = len(values)
        if "_output_shapes" in constant.attr:
            del constant.attr["_output_shapes"]

    def _amend_save(self, node: Message, first: int, count: int, kept: list[int]) -> None:
        inputs = list(node.input)
        node.input[:] = inputs[:first] + [inputs[first + place] for place in kept] + inputs[first + count :]
        for place in set(range(count)) - set(kept):
            self._silence_read(inputs[first + place], node)
        if kept:
            return
        _silence(node)
        # A shard that is no longer written must not be merged.
        for pack in self.consumers[node_name(inputs[0])]:
            if pack.op == "Pack" and pack.attr["N"].i > 1:
                pack.input.remove(inputs[0])
                pack.attr["N"].i -= 1
                if "_output_shapes" in pack.attr:
                    del pack.attr["_output_shapes"]

    def _silence_read(self, reference: str, user: Message) -> None:
        """Inside a function a read runs even if nothing takes its value, and fails on an empty variable."""
        for _ in range(len(self.nodes)):
            node = self.nodes.get(node_name(reference))
            if node is None:
                for other in self.consumers[reference]:
                    if other.op == "DisableCopyOnRead":
                        _silence(other)
            if node is None or node.op not in ("Identity", "ReadVariableOp") or not node.input:
                return
            if reference.count(":") < 2 or self.consumers[node.name] != [user]:
                return
            reference, user = node.input[0], node
            _silence(node)

    def _amend_restore(self, node: Message, kept: list[int]) -> None:
        new_index, orphans = {old: new for new, old in enumerate(kept)}, []
        for consumer in self.consumers[node.name]:
            for position, reference in enumerate(consumer.input):
                if reference.startswith("^") or node_name(reference) != node.name:
                    continue
                if (index := new_index.get(output_index(reference))) is None:
                    orphans.append(consumer.name)
                elif ":" in reference:
                    consumer.input[position] = f"{reference.rpartition(':')[0]}:{index}"
        for name in reach(orphans, lambda name: [consumer.name for consumer in self.consumers[name]]):
            _silence(self.nodes[name])
        if not kept:
            _silence(node)


def _silence(node: Message) -> None:
    node.op = "NoOp"
    node.ClearField("input")
    node.ClearField("attr")
    node.DiscardUnknownFields()
