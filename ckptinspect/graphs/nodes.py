"""The nodes of a graph, the references between them, and the ways to walk along those."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cached_property
from typing import TypeVar

from google.protobuf.internal.containers import RepeatedCompositeFieldContainer

from ckptinspect.errors import COPY_AGAIN, DamagedError, NotFoundError
from ckptinspect.graphs.large_values import ValuesInFile
from ckptinspect.protos.dtype_numbers import dtype_of
from ckptinspect.protos.messages import AnyMessage, parse, partial_shape
from ckptinspect.protos.tensorflow_pb2 import (
    AttrValue,
    FunctionDef,
    GraphDef,
    MetaGraphDef,
    NameAttrList,
    NodeDef,
    VariableDef,
)
from ckptinspect.protos.wire import field_header
from ckptinspect.text import suggestion

Vertex = TypeVar("Vertex")

VARIABLE_OPS = frozenset({"Variable", "VariableV2", "VarHandleOp", "AutoReloadVariable"})
PLACEHOLDER_OPS = frozenset({"Placeholder", "PlaceholderV2", "PlaceholderWithDefault"})
SWITCH_OPS = frozenset({"Switch", "RefSwitch"})
# Ops whose output stands for the same variable as their first input.
RELAY_OPS = SWITCH_OPS | {"Identity", "RefIdentity", "ReadVariableOp", "Enter", "RefEnter", "Cast"}

_MAX_INDEX_DIGITS = 9


def node_name(reference: str) -> str:
    """The node behind `name`, `^name`, `name:1` or, inside a function, `name:output:1`."""
    return reference.partition(":")[0].lstrip("^")


def output_index(reference: str) -> int:
    """Which of its node's outputs a reference means: 1 for `name:1`, and 0 for `name`."""
    _, colon, index = reference.rpartition(":")
    if colon and index.isdecimal() and len(index) <= _MAX_INDEX_DIGITS:
        return int(index)
    return 0


def tensor_name(reference: str) -> str:
    """A reference in the form `name:index`."""
    return f"{node_name(reference)}:{output_index(reference)}"


def data_inputs(node: NodeDef) -> list[str]:
    """A node's inputs, without its control inputs."""
    return [reference for reference in node.input if not reference.startswith("^")]


def attr(node: NodeDef, name: str) -> AttrValue:
    """An attribute, or an empty one. Indexing the map itself would add the missing key."""
    return node.attr[name] if name in node.attr else AttrValue()


def declared_type(node: NodeDef) -> tuple[str, list[int | None] | None]:
    """The dtype and shape of a variable or placeholder."""
    return dtype_of(attr(node, "dtype").type).name, declared_shape(node)


def declared_shape(node: NodeDef) -> list[int | None] | None:
    """The shape of a variable or placeholder. None if its rank is unknown."""
    if "shape" not in node.attr:
        return None
    return partial_shape(node.attr["shape"].shape)


def function_references(node: NodeDef) -> Iterator[NameAttrList]:
    """The attribute values by which a node names functions."""
    for value in node.attr.values():
        kind = value.WhichOneof("kind")
        if kind == "func":
            yield value.func
        elif kind == "list":
            yield from value.list.func


def possible_callees(node: NodeDef) -> list[str]:
    """The names of the functions that a node may call. Its op is one of them, since an op can be a function."""
    return [node.op, *(reference.name for reference in function_references(node))]


def function_body(function: FunctionDef) -> dict[str, NodeDef]:
    """A function's nodes by name."""
    return {node.name: node for node in function.node_def}


def reach(start: Iterable[Vertex], neighbours: Callable[[Vertex], Iterable[Vertex]]) -> set[Vertex]:
    """`start` and all that it leads to. Cycles are ordinary: every loop is one."""
    seen = set(start)
    pending = list(seen)
    while pending:
        for vertex in neighbours(pending.pop()):
            if vertex not in seen:
                seen.add(vertex)
                pending.append(vertex)
    return seen


def origin(reference: str, nodes: Mapping[str, NodeDef], through: Collection[str] = RELAY_OPS) -> str:
    """Follow a tensor back through ops that only pass it on."""
    for _ in range(len(nodes)):  # bounded, since a damaged graph can have a cycle of such ops
        node = nodes.get(node_name(reference))
        if node is None or node.op not in through or not node.input:
            break
        reference = node.input[0]
    return reference


def origin_node(reference: str, nodes: Mapping[str, NodeDef], through: Collection[str] = RELAY_OPS) -> NodeDef | None:
    """The node at which `origin` ends. None if that is not among `nodes`, as with a function's argument."""
    return nodes.get(node_name(origin(reference, nodes, through)))


def keep_nodes(nodes: RepeatedCompositeFieldContainer[AnyMessage], keep: Callable[[AnyMessage], bool]) -> None:
    """Filter a repeated field in place. Sorting first keeps the deletion linear."""
    unwanted = sum(1 for node in nodes if not keep(node))
    if unwanted:
        nodes.sort(key=lambda node: not keep(node))
        del nodes[-unwanted:]


class Graph:
    """A MetaGraphDef with the look-ups that every walk needs.

    Attributes:
        meta: The message itself.
        path: The file that it came from, for messages.
        nodes: The top-level nodes by name. Nodes inside functions are not included.
        ops: The op of each of those nodes, by node name.
        values_in_file: Where the values lie of the constants that were read without them, by node name.
    """

    def __init__(self, meta: MetaGraphDef, path: str) -> None:
        self.meta = meta
        self.path = path
        self.nodes: dict[str, NodeDef] = {node.name: node for node in meta.graph_def.node}
        self.ops: dict[str, str] = {name: node.op for name, node in self.nodes.items()}
        self.values_in_file: dict[str, ValuesInFile] = {}
        self._origins: dict[str, str] = {}
        for name in self.nodes:
            # No input could refer to such a node.
            if ":" in name or name.startswith("^"):
                cause = f"the graph has a node named '{name}', which TensorFlow does not allow"
                raise DamagedError(cause, where=path, hint=COPY_AGAIN)

    @classmethod
    def bare(cls, graph_def: GraphDef, path: str) -> "Graph":
        """A graph without collections, signatures or a SaverDef."""
        return cls(MetaGraphDef(graph_def=graph_def), path)

    @cached_property
    def functions(self) -> dict[str, FunctionDef]:
        """The graph's function library by name."""
        return {function.signature.name: function for function in self.meta.graph_def.library.function}

    @cached_property
    def producers(self) -> dict[str, list[str]]:
        """For each node, the nodes whose data it takes. An unknown name gives an empty list."""
        producers: dict[str, list[str]] = defaultdict(list)
        for name, node in self.nodes.items():
            # `data_inputs` and `node_name` are written out, since this runs for every edge of the graph.
            producers[name] = [reference.partition(":")[0] for reference in node.input if reference[:1] != "^"]
        return producers

    @cached_property
    def consumers(self) -> dict[str, list[str]]:
        """For each node, the nodes that take its data. An unknown name gives an empty list."""
        consumers: dict[str, list[str]] = defaultdict(list)
        for name, producers in self.producers.items():
            for producer in producers:
                consumers[producer].append(name)
        return consumers

    def constant_bytes(self, node: NodeDef) -> int:
        """The size of a Const node's tensor in the binary format, with any values that are still in the file."""
        size = attr(node, "value").tensor.ByteSize()
        if self._lacks_values(node):
            field = self.values_in_file[node.name].field
            size += len(field_header(field.number, field.size)) + field.size
        return size

    def node_bytes(self, node: NodeDef) -> int:
        """The same for a whole node of any op."""
        return self.values_in_file[node.name].node_bytes if self._lacks_values(node) else node.ByteSize()

    def _lacks_values(self, node: NodeDef) -> bool:
        # A node inside a function can have the same name.
        return node.name in self.values_in_file and node is self.nodes[node.name]

    def named(self, ops: Collection[str]) -> list[str]:
        """The names of the nodes that have one of these ops, in the graph's order."""
        return [name for name, op in self.ops.items() if op in ops]

    def require(self, reference: str) -> str:
        """The name of a node that a user asked for. Raises NotFoundError if there is no such node."""
        name = node_name(reference)
        if name not in self.nodes:
            hint = suggestion(name, self.nodes).strip() or "Use `ckptinspect graph --find` to search the nodes."
            raise NotFoundError(f"no node is named '{name}'", where=self.path, hint=hint)
        return name

    def ancestors(self, names: Iterable[str], stop_ops: Collection[str] = ()) -> set[str]:
        """All that must run for `names`, control inputs included. The walk ends at nodes with `stop_ops`."""

        def dependencies(name: str) -> Iterable[str]:
            if name not in self.ops or self.ops[name] in stop_ops:
                return ()
            return map(node_name, self.nodes[name].input)

        return reach(names, dependencies) & self.nodes.keys()

    def upstream(self, names: Iterable[str]) -> set[str]:
        """These nodes and all whose data flows into them."""
        return reach(names, lambda name: self.producers.get(name, ()))

    def downstream(self, names: Iterable[str]) -> set[str]:
        """These nodes and all that their data flows into."""
        return reach(names, lambda name: self.consumers.get(name, ()))

    def origin_name(self, reference: str) -> str:
        """The node at which `origin` ends. Answers are kept, so that a long chain is walked only once."""
        name = node_name(reference)
        chain = set()
        while name not in self._origins and name not in chain:
            chain.add(name)
            node = self.nodes.get(name)
            if node is not None and node.op in RELAY_OPS and node.input:
                name = node_name(node.input[0])
        name = self._origins.get(name, name)
        self._origins.update(dict.fromkeys(chain, name))
        return name

    def variable_behind(self, reference: str) -> str | None:
        """The variable that a tensor stands for, if any."""
        name = self.origin_name(reference)
        return name if self.ops.get(name) in VARIABLE_OPS else None

    def called_by(self, nodes: Iterable[NodeDef]) -> set[str]:
        """The functions that these nodes call, directly or through other functions."""
        if not self.functions:
            return set()

        def called_directly(callers: Iterable[NodeDef]) -> set[str]:
            names = {name for caller in callers for name in possible_callees(caller)}
            return names & self.functions.keys()

        return reach(called_directly(nodes), lambda name: called_directly(self.functions[name].node_def))

    def with_functions(self, names: Iterable[str]) -> list[NodeDef]:
        """These nodes, and those of every function that they call."""
        nodes = [self.nodes[name] for name in sorted(names)]
        for function_name in sorted(self.called_by(nodes)):
            nodes.extend(self.functions[function_name].node_def)
        return nodes

    def collection(self, name: str) -> list[str] | None:
        """The nodes in a collection, stored as names or as VariableDefs. None if it is absent."""
        if name not in self.meta.collection_def:
            return None
        names = [node_name(value) for value in self.meta.collection_def[name].node_list.value]
        return names + [node_name(record.variable_name) for record in self.variable_records(name)]

    def variable_records(self, name: str) -> list[VariableDef]:
        """The VariableDefs in a collection. Empty if it is absent or holds something else."""
        if name not in self.meta.collection_def:
            return []
        try:
            return [parse(VariableDef, data) for data in self.meta.collection_def[name].bytes_list.value]
        except DamagedError:
            return []  # user code may put anything in a collection
