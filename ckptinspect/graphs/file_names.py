"""Where the names of the files that a graph opens come from."""

from collections.abc import Iterator
from typing import NamedTuple

from ckptinspect.graphs.lookup_tables import FILE_TABLE_OPS
from ckptinspect.graphs.nodes import Graph, attr, data_inputs, function_body, node_name, origin, possible_callees, reach
from ckptinspect.graphs.ports import assets
from ckptinspect.graphs.unsafe_ops import is_unsafe
from ckptinspect.protos.tensorflow_pb2 import NodeDef

# In place of a function's name, for nodes that are not inside a function.
_TOP_LEVEL = ""
# The position of the file name among the inputs of a table initializer or a dataset cache.
FILE_NAME_INPUT = 1
_READING_OPS = frozenset({"Identity", "ReadVariableOp"})


class _Value(NamedTuple):
    """A node or an argument, with the function that it is in."""

    function: str
    name: str


class _Call(NamedTuple):
    """A node that calls a function, with the function that the node itself is in."""

    function: str
    node: NodeDef


def without_foreign_files(graph: Graph) -> set[str]:
    """Nodes that could open a file, and open none or only one of the model's own assets.

    Names can repeat across functions. A name is included only if every such node with that name is harmless.
    """
    tracer = _FileNameTracer(graph)
    harmless = set()
    unsafe = set()
    for function, body in tracer.bodies.items():
        for name, node in body.items():
            if not _takes_a_file_name(node):
                if is_unsafe(node):
                    unsafe.add(name)
            elif tracer.is_asset_or_empty(function, node.input[FILE_NAME_INPUT]):
                harmless.add(name)
            else:
                unsafe.add(name)
    return harmless - unsafe


def _takes_a_file_name(node: NodeDef) -> bool:
    opens_a_file = node.op in FILE_TABLE_OPS or node.op.startswith("CacheDataset")
    return opens_a_file and len(node.input) > FILE_NAME_INPUT


def _asset_nodes(graph: Graph) -> set[str]:
    """The top-level nodes that hold the path of an asset."""
    names = set(assets(graph))
    if not names:
        return names
    # TensorFlow 2 keeps an asset's path in a variable.
    for assignment in graph.named({"AssignVariableOp"}):
        inputs = data_inputs(graph.nodes[assignment])
        if inputs and node_name(origin(inputs[-1], graph.nodes)) in names:
            names.add(node_name(inputs[0]))
    return names


class _FileNameTracer:
    """Follows a file name back through function calls to the nodes that it can come from."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.asset_nodes = _asset_nodes(graph)
        self.bodies = {_TOP_LEVEL: graph.nodes}
        for name, function in graph.functions.items():
            self.bodies[name] = function_body(function)
        self.calls_to: dict[str, list[_Call]] = {}
        for name, body in self.bodies.items():
            for node in body.values():
                call = _Call(name, node)
                for callee in possible_callees(node):
                    self.calls_to.setdefault(callee, []).append(call)

    def is_asset_or_empty(self, function: str, reference: str) -> bool:
        """Whether a file name can only ever be the path of an asset, or the empty string."""
        sources = reach([self._source(function, reference)], self._passed_by_callers)
        return all(self._is_harmless(source) for source in sources)

    def _source(self, function: str, reference: str) -> _Value:
        return _Value(function, node_name(origin(reference, self.bodies[function], _READING_OPS)))

    def _passed_by_callers(self, value: _Value) -> Iterator[_Value]:
        """If the value is a function's argument, what each caller passes for it."""
        if value.function == _TOP_LEVEL:
            return
        parameters = [parameter.name for parameter in self.graph.functions[value.function].signature.input_arg]
        if value.name not in parameters:
            return
        for call in self.calls_to.get(value.function, ()):
            inputs = data_inputs(call.node)
            # The arguments are a call's last inputs.
            position = len(inputs) - len(parameters) + parameters.index(value.name)
            if position >= 0:
                yield self._source(call.function, inputs[position])

    def _is_harmless(self, value: _Value) -> bool:
        at_top_level = value.function == _TOP_LEVEL
        node = self.bodies[value.function].get(value.name)
        if node is None:
            # An argument. What its callers pass is judged separately, and the loader passes only assets.
            return not at_top_level and bool(self.asset_nodes)
        if at_top_level and value.name in self.asset_nodes:
            return True
        if at_top_level and value.name in self.graph.values_in_file:
            return False
        return _is_empty_string(node)


def _is_empty_string(node: NodeDef) -> bool:
    tensor = attr(node, "value").tensor
    return node.op == "Const" and not any(tensor.string_val) and not tensor.tensor_content
