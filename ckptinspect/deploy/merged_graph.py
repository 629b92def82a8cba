"""Several frozen graphs in one draft, and the connections between them."""

from collections.abc import Mapping
from typing import NamedTuple

from ckptinspect.deploy import session
from ckptinspect.deploy.draft import Draft
from ckptinspect.deploy.node_edits import is_control_input, set_identity, set_op, set_placeholder
from ckptinspect.deploy.request import MAX_NAMES_SHOWN
from ckptinspect.errors import CkptError, NotFoundError
from ckptinspect.graphs.nodes import PLACEHOLDER_OPS, Graph, attr, function_references, node_name, output_index
from ckptinspect.graphs.outputs import rank_outputs
from ckptinspect.graphs.ports import Port, port
from ckptinspect.model import dtypes
from ckptinspect.protos.dtype_numbers import number_of
from ckptinspect.protos.tensorflow_pb2 import GraphDef, NodeDef
from ckptinspect.runtime import has_tensorflow
from ckptinspect.text import format_shape, some_of, suggestion

# Tables or loops that have the same value here would be one table, or one loop.
_IDENTIFYING_ATTRS = ("shared_name", "frame_name")


class _ModelTensor(NamedTuple):
    """A node or tensor of one of the models. `name` is its name in that model's own graph."""

    prefix: str
    graph: Graph
    name: str

    @property
    def merged_name(self) -> str:
        return f"{self.prefix}/{self.name}"


class MergedGraph:
    """The nodes and functions of several graphs, each under its own prefix.

    Attributes:
        draft: The merged graph.
        outputs: The outputs of all the models, with their prefixes.
        warnings: The connections that could not be checked.
    """

    def __init__(self, graphs: Mapping[str, Graph]) -> None:
        self._graphs = graphs
        self.draft = Draft(Graph.bare(GraphDef(), "the merged graph"))
        self.outputs: list[str] = []
        self.warnings: list[str] = []

        # Use the oldest graph version for all models, because newer runtimes still support it.
        versions = [graph.meta.graph_def.versions for graph in graphs.values()]
        self.draft.versions.producer = min(version.producer for version in versions)
        self.draft.versions.min_consumer = max(version.min_consumer for version in versions)
        for number, (prefix, graph) in enumerate(graphs.items()):
            self.outputs.extend(f"{prefix}/{name}" for name in rank_outputs(graph).candidates)
            self._add_model(Draft(graph), prefix, function_prefix=f"m{number}_")

    def _add_model(self, model: Draft, prefix: str, function_prefix: str) -> None:
        function_names = {name: function_prefix + name for name in model.functions}
        for name, function in model.functions.items():
            function.signature.name = function_names[name]
            for node in function.node_def:
                _rename_shared_objects(node, prefix, function_names)
            self.draft.functions[function.signature.name] = function
        for name, node in model.nodes.items():
            _rename_shared_objects(node, prefix, function_names)
            node.name = f"{prefix}/{name}"
            node.input[:] = [_with_prefix(reference, prefix) for reference in node.input]
            if node.name in self.draft.nodes:
                cause = f"Two models would both have a node named {node.name}"
                raise CkptError(cause, hint="Give the models different prefixes, as NAME=FILE.")
            self.draft.nodes[node.name] = node

    def share_input(self, name: str) -> None:
        """Add one placeholder that feeds the input of this name in every model that has one."""
        name = name.removesuffix(":0")
        inputs = self._inputs_named(name)
        first, *others = inputs
        for other in others:
            first = first._replace(shape=_common_shape(first, other))
        if name in self.draft.nodes:
            raise CkptError(f"'{name}' is shared twice, or is already the name of a node.")

        dtype = number_of(dtypes.named(first.dtype or ""))
        default = []
        if all(found.optional for found in inputs):
            default = list(self.draft.nodes[first.name].input)
        set_placeholder(self.draft.add(name), dtype, first.shape, default)
        for found in inputs:
            set_identity(self.draft.nodes[found.name], [name], dtype)

    def _inputs_named(self, name: str) -> list[Port]:
        """The placeholders of this name, with their prefixes. Raises NotFoundError if there are not several."""
        inputs = []
        for prefix, graph in self._graphs.items():
            if graph.ops.get(name) in PLACEHOLDER_OPS:
                inputs.append(port(graph, name)._replace(name=f"{prefix}/{name}"))
        if len(inputs) < 2:
            known = {placeholder for graph in self._graphs.values() for placeholder in graph.named(PLACEHOLDER_OPS)}
            hint = f"Their inputs are {some_of(sorted(known), MAX_NAMES_SHOWN)}."
            raise NotFoundError(f"Fewer than two models have an input named '{name}'", hint=hint)
        return inputs

    def connect(self, output_name: str, input_name: str) -> None:
        """Feed an input of one model with a tensor of another."""
        source = self._find(output_name)
        target = self._find(input_name)
        placeholder = self.draft.nodes[node_name(target.merged_name)]
        if placeholder.op not in PLACEHOLDER_OPS:
            cause = f"{input_name} is not an input, or is already shared or connected"
            raise CkptError(cause, hint="--connect takes OUTPUT=INPUT.")
        if placeholder.name in self.draft.needed_by([source.merged_name]):
            raise CkptError(f"{output_name} depends on {input_name}, so connecting them would make a cycle.")

        given = _inferred_port(source.graph, source.name)._replace(name=source.merged_name)
        wanted = port(target.graph, target.name)._replace(name=target.merged_name)
        cannot_check_shape = given.shape is None and wanted.shape is not None
        if given.dtype is None or cannot_check_shape:
            self.warnings.append(f"The dtype or shape of {given.name} is not known, so it may not match {wanted.name}.")
        _require_fit(given._replace(dtype=given.dtype or wanted.dtype), wanted)
        set_op(placeholder, "Identity", [source.merged_name], T=attr(placeholder, "dtype"))

    def _find(self, name: str) -> _ModelTensor:
        """What a user's name means. It needs no prefix if only one model has such a node."""
        with_prefix = []
        without_prefix = []
        for prefix, graph in self._graphs.items():
            own_name = name.removeprefix(f"{prefix}/")
            if own_name != name and node_name(own_name) in graph.nodes:
                with_prefix.append(_ModelTensor(prefix, graph, own_name))
            if node_name(name) in graph.nodes:
                without_prefix.append(_ModelTensor(prefix, graph, name))
        matches = with_prefix or without_prefix
        if len(matches) == 1:
            return matches[0]
        matched = "several nodes" if matches else "no node"
        hint = suggestion(node_name(name), self.draft.nodes).strip() or "Write it as PREFIX/NODE."
        raise NotFoundError(f"'{name}' matches {matched} of these models", hint=hint)


def _rename_shared_objects(node: NodeDef, prefix: str, function_names: Mapping[str, str]) -> None:
    """Make a node refer to its own model's functions, tables and loops."""
    node.op = function_names.get(node.op, node.op)
    for reference in function_references(node):
        reference.name = function_names.get(reference.name, reference.name)
    for key in _IDENTIFYING_ATTRS:
        if attr(node, key).s:
            node.attr[key].s = f"{prefix}/".encode() + node.attr[key].s


def _with_prefix(reference: str, prefix: str) -> str:
    if is_control_input(reference):
        return f"^{prefix}/{reference.removeprefix('^')}"
    return f"{prefix}/{reference}"


def _inferred_port(graph: Graph, reference: str) -> Port:
    """A frozen graph seldom records shapes. TensorFlow, where it is installed, infers them without running it."""
    recorded = port(graph, reference)
    is_complete = recorded.dtype is not None and recorded.shape is not None
    # Only TensorFlow knows whether the node has any output after its first.
    is_certain = is_complete and output_index(reference) == 0
    if is_certain or not has_tensorflow():
        return recorded
    try:
        return session.load_draft(Draft(graph)).describe(recorded)
    except KeyError:
        raise NotFoundError(f"{node_name(reference)} has no output {reference}", where=graph.path) from None


def _require_fit(one: Port, other: Port) -> None:
    if one.dtype != other.dtype or not _shapes_agree(one.shape, other.shape):
        raise CkptError(f"The tensors are not compatible: {_describe(one)}, and {_describe(other)}.")


def _describe(found: Port) -> str:
    return f"{found.name} is {found.dtype} {format_shape(found.shape)}"


def _shapes_agree(one: list[int | None] | None, other: list[int | None] | None) -> bool:
    if one is None or other is None:
        return True
    if len(one) != len(other):
        return False
    known_sizes = [sizes for sizes in zip(one, other, strict=True) if None not in sizes]
    return all(size == other_size for size, other_size in known_sizes)


def _common_shape(one: Port, other: Port) -> list[int | None] | None:
    """All that is known of the shape of a tensor that fits both. Raises CkptError if there is no such tensor."""
    _require_fit(one, other)
    if one.shape is None:
        return other.shape
    if other.shape is None:
        return one.shape
    return [other_size if size is None else size for size, other_size in zip(one.shape, other.shape, strict=True)]
