"""A graph that is being edited."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from math import prod

from ckptinspect.deploy.node_edits import is_control_input, set_op
from ckptinspect.errors import DamagedError
from ckptinspect.graphs.nodes import Graph, attr, data_inputs, node_name, reach, tensor_name
from ckptinspect.graphs.outputs import OUTPUT_MARK, rank_outputs
from ckptinspect.graphs.ports import port
from ckptinspect.model import limits
from ckptinspect.protos.messages import shape_message, shape_of
from ckptinspect.protos.tensorflow_pb2 import DataType, FunctionDef, MetaGraphDef, NodeDef
from ckptinspect.rules import Rule

# The node that a user of the graph runs once, before the outputs.
INIT_NODE = "init_all_tables"

# Private attributes that change how a node runs. The others are hints, which go stale and then stop an import.
_KEPT_PRIVATE_ATTRS = frozenset({"_kernel", "_lower_using_switch_merge"})
_LARGE_CONSTANT_ELEMENTS = 1024
# Shapes, sizes and indices have these types, and TensorFlow reads their values to infer shapes.
_INDEX_TYPES = (DataType.DT_INT32, DataType.DT_INT64)
_LARGE_INDEX_ELEMENTS = 1 << 16
# Room for what a GraphDef holds besides its nodes.
_SIZE_MARGIN_BYTES = 1 << 20


class Draft:
    """An editable copy of a graph, without devices, hints or debug information.

    Attributes:
        path: The file that it came from, for messages.
        versions: The GraphDef's versions.
        nodes: The top-level nodes by name.
        functions: The function library by name.
    """

    def __init__(self, graph: Graph) -> None:
        assert not graph.values_in_file, "a graph that is to be edited is read with all its values"
        self.path = graph.path
        self.versions = graph.meta.graph_def.versions
        self.nodes = {name: _clean_node(node) for name, node in graph.nodes.items()}
        self.functions = {name: _clean_function(function) for name, function in graph.functions.items()}
        for name in graph.named({"Placeholder"}):
            # Old graphs hold a partly known shape only among the hints.
            shape = port(graph, name).shape
            if shape:
                self.nodes[name].attr["shape"].shape.CopyFrom(shape_message(shape))

    def op_of(self, reference: str) -> str:
        """The op of the node behind a reference. Empty if there is no such node."""
        node = self.nodes.get(node_name(reference))
        return "" if node is None else node.op

    def unused_name(self, wanted: str) -> str:
        """The wanted name, with a number after it if a node has it already."""
        name = wanted
        number = 0
        while name in self.nodes:
            number += 1
            name = f"{wanted}_{number}"
        return name

    def add(self, wanted_name: str) -> NodeDef:
        """Add a NoOp, for the caller to turn into the op that it needs."""
        name = self.unused_name(wanted_name)
        self.nodes[name] = NodeDef(name=name, op="NoOp")
        return self.nodes[name]

    def add_init_op(self, steps: list[str]) -> str | None:
        """Add a node that runs these nodes, and return its name. Without steps, none is added."""
        if not steps:
            return None
        node = self.add(INIT_NODE)
        set_op(node, "NoOp", [f"^{name}" for name in steps])
        return node.name

    def redirect(self, replacements: Mapping[str, str]) -> None:
        """Make the consumers of these tensors, given as `name:index`, take their replacements."""

        def replaced(reference: str) -> str:
            if is_control_input(reference):
                return reference
            return replacements.get(tensor_name(reference), reference)

        self._rewrite_inputs(replaced)

    def move_node(self, name: str) -> str:
        """Rename a node so that another can have its name, and return the new name. Its consumers follow it."""
        new_name = self.unused_name(f"{name}_original")
        self.nodes[new_name] = self.nodes.pop(name)
        self.nodes[new_name].name = new_name
        self._rewrite_inputs(lambda reference: with_node_renamed(reference, name, new_name))
        return new_name

    def _rewrite_inputs(self, rewrite: Callable[[str], str]) -> None:
        for node in self.nodes.values():
            inputs = [rewrite(reference) for reference in node.input]
            if inputs != list(node.input):
                node.input[:] = inputs

    def needed_by(self, roots: Iterable[str]) -> set[str]:
        """All that must run for these nodes or tensors, including the names of any nodes that are missing."""

        def dependencies(name: str) -> Iterable[str]:
            if name not in self.nodes:
                return ()
            return map(node_name, self.nodes[name].input)

        return reach(map(node_name, roots), dependencies)

    def consumers(self, *, data_only: bool = False) -> dict[str, list[str]]:
        """For each node, the nodes that take it as an input. An unknown name gives an empty list."""
        consumers = defaultdict(list)
        for name, node in self.nodes.items():
            references = data_inputs(node) if data_only else node.input
            for reference in references:
                consumers[node_name(reference)].append(name)
        return consumers

    def keep_only(self, names: set[str]) -> None:
        self.nodes = {name: node for name, node in self.nodes.items() if name in names}

    def node_bytes(self) -> int:
        return sum(node.ByteSize() for node in self.nodes.values())

    def snapshot(self) -> Graph:
        """A copy to analyse, in which large constants have no values."""
        return Graph(self._meta_graph(map(_without_large_value, self.nodes.values())), self.path)

    def serialized(self) -> bytes:
        """The whole draft as a binary GraphDef."""
        return self._meta_graph(self.nodes.values()).graph_def.SerializeToString(deterministic=True)

    def _meta_graph(self, nodes: Iterable[NodeDef]) -> MetaGraphDef:
        """These nodes, with only the functions that they reach."""
        meta = MetaGraphDef()
        meta.graph_def.versions.CopyFrom(self.versions)
        meta.graph_def.node.extend(nodes)
        meta.graph_def.library.function.extend(self.functions.values())
        called = Graph(meta, self.path).called_by(meta.graph_def.node)
        meta.graph_def.ClearField("library")
        for name in sorted(called):
            meta.graph_def.library.function.append(self.functions[name])
        return meta


def damaged_graph(path: str, fault: str) -> DamagedError:
    hint = "Copy or export it again."
    return DamagedError(f"the graph is damaged: {fault}", Rule.DAMAGED_GRAPH, where=path, hint=hint)


def with_node_renamed(reference: str, old_name: str, new_name: str) -> str:
    """The reference after a node is renamed. A reference to any other node stays as it is."""
    if node_name(reference) != old_name:
        return reference
    return reference.replace(old_name, new_name, 1)


def is_bulk_data(dtype: int, shape: Sequence[int]) -> bool:
    """Whether a tensor is so large that TensorFlow has no use for its values when it imports a graph."""
    return prod(shape) >= (_LARGE_INDEX_ELEMENTS if dtype in _INDEX_TYPES else _LARGE_CONSTANT_ELEMENTS)


def exceeds_protobuf_limit(node_bytes: int) -> bool:
    return node_bytes > limits.MESSAGE_BYTES - _SIZE_MARGIN_BYTES


def mark_outputs(draft: Draft, names: list[str], future_constants: Iterable[str] = ()) -> None:
    """Make sure that a reader finds these outputs and no others. `future_constants` are still placeholders."""
    graph = draft.snapshot()
    for name in future_constants:
        if name in graph.ops:
            graph.ops[name] = "Const"
    if set(rank_outputs(graph).clear) != set(names):
        for name in names:
            draft.nodes[node_name(name)].attr[OUTPUT_MARK].b = True


def _clean_node(node: NodeDef) -> NodeDef:
    attributes = {key: value for key, value in node.attr.items() if not _is_hint(key)}
    return NodeDef(name=node.name, op=node.op, input=node.input, attr=attributes)


def _is_hint(attribute: str) -> bool:
    return attribute.startswith("_") and attribute not in _KEPT_PRIVATE_ATTRS


def _clean_function(function: FunctionDef) -> FunctionDef:
    copy = FunctionDef(
        signature=function.signature,
        node_def=[_clean_node(node) for node in function.node_def],
        ret=dict(function.ret),
        control_ret=dict(function.control_ret),
    )
    copy.signature.DiscardUnknownFields()
    return copy


def _without_large_value(node: NodeDef) -> NodeDef:
    if node.op != "Const":
        return node
    elements = prod(shape_of(attr(node, "value").tensor.tensor_shape))
    if elements < _LARGE_CONSTANT_ELEMENTS:
        return node
    return NodeDef(name=node.name, op="Const", input=node.input, attr={"dtype": attr(node, "dtype")})
