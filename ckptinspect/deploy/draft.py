"""A graph that is being edited."""

from collections.abc import Callable, Iterable, Mapping
from math import prod
from typing import Any

from ckptinspect.formats import protos
from ckptinspect.formats.protos import Message
from ckptinspect.graphs.graph import Graph, attr, node_name, reach, tensor_name
from ckptinspect.graphs.outputs import OUTPUT_MARK, rank_outputs
from ckptinspect.graphs.ports import port
from ckptinspect.model.dtypes import named
from ckptinspect.protos.tensors import tensor_message

# Private attributes that change how a node runs. The others are hints, which go stale and then stop an import.
_KEPT_PRIVATE = frozenset({"_kernel", "_lower_using_switch_merge"})


def clean_node(node: Message) -> Message:
    """Without its device, hints and debug information."""
    attributes = {key: value for key, value in node.attr.items() if key[:1] != "_" or key in _KEPT_PRIVATE}
    return protos.new("NodeDef", name=node.name, op=node.op, input=node.input, attr=attributes)


def clean_function(function: Message) -> Message:
    nodes = [clean_node(node) for node in function.node_def]
    ends = {"ret": dict(function.ret), "control_ret": dict(function.control_ret)}
    copy = protos.new("FunctionDef", signature=function.signature, node_def=nodes, **ends)
    copy.signature.DiscardUnknownFields()
    return copy


def _light(node: Message) -> Message:
    if node.op != "Const" or prod(protos.shape_of(attr(node, "value").tensor.tensor_shape)) < 1024:
        return node
    return protos.new("NodeDef", name=node.name, op="Const", input=node.input, attr={"dtype": attr(node, "dtype")})


def become(node: Message, op: str, inputs: Iterable[str] = (), **attributes: Mapping[str, Any]) -> Message:
    """Turn a node into another op. It keeps its name, and so its consumers."""
    node.CopyFrom(protos.new("NodeDef", name=node.name, op=op, input=list(inputs), attr=protos.attributes(attributes)))
    return node


def become_constant(node: Message, value: Any, dtype: str, inputs: Iterable[str] = ()) -> Message:
    tensor = tensor_message(value, named(dtype))
    become(node, "Const", inputs, dtype={"type": tensor.dtype}).attr["value"].tensor.CopyFrom(tensor)
    return node


def control_inputs(node: Message) -> list[str]:
    return [reference for reference in node.input if reference.startswith("^")]


class Draft:
    def __init__(self, graph: Graph) -> None:
        self.path, self.versions = graph.path, graph.meta.graph_def.versions
        self.nodes = {name: clean_node(node) for name, node in graph.nodes.items()}
        self.functions = {name: clean_function(function) for name, function in graph.functions.items()}
        for name in graph.named({"Placeholder"}):
            # Old graphs hold a partly known shape only among the hints.
            if shape := port(graph, name).shape:
                self.nodes[name].attr["shape"].shape.CopyFrom(protos.shape_message(shape))

    def free_name(self, wanted: str) -> str:
        name, number = wanted, 0
        while name in self.nodes:
            number += 1
            name = f"{wanted}_{number}"
        return name

    def add(self, wanted: str) -> Message:
        name = self.free_name(wanted)
        self.nodes[name] = protos.new("NodeDef", name=name, op="NoOp")
        return self.nodes[name]

    def rewire(self, new_reference: Callable[[str], str]) -> None:
        for node in self.nodes.values():
            if (inputs := [new_reference(reference) for reference in node.input]) != list(node.input):
                node.input[:] = inputs

    def redirect(self, tensors: Mapping[str, str]) -> None:
        """Those who take one of these tensors take its replacement."""
        self.rewire(lambda ref: ref if ref[:1] == "^" else tensors.get(tensor_name(ref), ref))

    def vacate(self, name: str) -> str:
        """Move a node to another name, which is returned."""
        moved = self.free_name(f"{name}_original")
        self.nodes[moved] = self.nodes.pop(name)
        self.nodes[moved].name = moved
        self.rewire(lambda ref: ref.replace(name, moved, 1) if node_name(ref) == name else ref)
        return moved

    def needed(self, roots: Iterable[str]) -> set[str]:
        nodes = self.nodes
        return reach(map(node_name, roots), lambda n: map(node_name, nodes[n].input) if n in nodes else ())

    def keep(self, names: set[str]) -> None:
        self.nodes = {name: node for name, node in self.nodes.items() if name in names}

    def serialized(self) -> bytes:
        return bytes(self.graph(whole=True).meta.graph_def.SerializeToString(deterministic=True))

    def graph(self, *, whole: bool = False) -> Graph:
        """A copy, with only the functions that its nodes reach. Unless `whole`, large constants have no values."""
        meta = protos.new("MetaGraphDef")
        meta.graph_def.versions.CopyFrom(self.versions)
        meta.graph_def.node.extend(node if whole else _light(node) for node in self.nodes.values())
        meta.graph_def.library.function.extend(self.functions.values())
        graph = Graph(meta, self.path)
        called = graph.called_by(graph.nodes.values())
        meta.graph_def.ClearField("library")
        for name in sorted(called):
            meta.graph_def.library.function.append(self.functions[name])
        return Graph(meta, self.path)


def mark_outputs(draft: Draft, names: list[str], constants: Iterable[str] = ()) -> None:
    """So that a reader finds these outputs again, and no others. `constants` are placeholders as yet."""
    graph = draft.graph()
    graph.ops |= {name: "Const" for name in constants if name in graph.ops}
    if set(rank_outputs(graph).clear) != set(names):
        for name in names:
            draft.nodes[node_name(name)].attr[OUTPUT_MARK].b = True
