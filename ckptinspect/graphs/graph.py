"""A MetaGraphDef with the look-ups that every walk needs."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cached_property
from typing import TypeVar

from ckptinspect.errors import COPY_AGAIN, DamagedError, NotFoundError
from ckptinspect.formats import dtypes, protos
from ckptinspect.formats.protos import Message
from ckptinspect.text import suggestion

Vertex = TypeVar("Vertex")

VARIABLE_OPS = frozenset({"Variable", "VariableV2", "VarHandleOp", "AutoReloadVariable"})
PLACEHOLDER_OPS = frozenset({"Placeholder", "PlaceholderV2", "PlaceholderWithDefault"})
SWITCH_OPS = frozenset({"Switch", "RefSwitch"})
# Ops whose output is their first input, as far as telling which variable it is goes.
RELAY_OPS = SWITCH_OPS | {"Identity", "RefIdentity", "ReadVariableOp", "Enter", "RefEnter", "Cast"}


def node_name(reference: str) -> str:
    """The node behind `name`, `^name`, `name:1` or, inside a function, `name:output:1`."""
    return reference.partition(":")[0].lstrip("^")


def output_index(reference: str) -> int:
    _, colon, index = reference.rpartition(":")
    return int(index) if colon and index.isdecimal() and len(index) < 10 else 0


def tensor_name(reference: str) -> str:
    return f"{node_name(reference)}:{output_index(reference)}"


def data_inputs(node: Message) -> list[str]:
    return [reference for reference in node.input if not reference.startswith("^")]


def attr(node: Message, name: str) -> Message:
    """An attribute, or an empty one. Indexing the map itself would add the missing key."""
    return node.attr[name] if name in node.attr else protos.new("AttrValue")


def reach(start: Iterable[Vertex], neighbours: Callable[[Vertex], Iterable[Vertex]]) -> set[Vertex]:
    """`start` and all that it leads to. Cycles are ordinary: every loop is one."""
    seen = set(start)
    pending = list(seen)
    while pending:
        for name in neighbours(pending.pop()):
            if name not in seen:
                seen.add(name)
                pending.append(name)
    return seen


def origin(reference: str, nodes: Mapping[str, Message], through: Collection[str] = RELAY_OPS) -> str:
    """Follow a tensor back through ops that only pass it on."""
    for _ in range(len(nodes)):
        node = nodes.get(node_name(reference))
        if node is None or node.op not in through or not node.input:
            break
        reference = node.input[0]
    return reference


def function_references(node: Message) -> Iterator[Message]:
    """The NameAttrLists by which a node's attributes name functions."""
    for value in node.attr.values():
        kind = value.WhichOneof("kind")
        if kind == "func":
            yield value.func
        elif kind == "list":
            yield from value.list.func


def keep_nodes(nodes: Message, keep: Callable[[Message], bool]) -> None:
    """Filter a repeated field in place. Sorting first keeps the deletion linear."""
    doomed = sum(not keep(node) for node in nodes)
    if doomed:
        nodes.sort(key=lambda node: not keep(node))
        del nodes[-doomed:]


class Graph:
    def __init__(self, meta: Message, path: str) -> None:
        self.meta, self.path = meta, path
        self.nodes: dict[str, Message] = {node.name: node for node in meta.graph_def.node}
        self.ops: dict[str, str] = {name: node.op for name, node in self.nodes.items()}
        # No input could refer to such a node.
        if odd := next((name for name in self.nodes if ":" in name or name[:1] == "^"), None):
            raise DamagedError(f"{path}: has a node named '{odd}', which TensorFlow does not allow. {COPY_AGAIN}")

    @classmethod
    def bare(cls, graph_def: Message, path: str) -> "Graph":
        return cls(protos.new("MetaGraphDef", graph_def=graph_def), path)

    @cached_property
    def functions(self) -> dict[str, Message]:
        return {function.signature.name: function for function in self.meta.graph_def.library.function}

    @cached_property
    def producers(self) -> dict[str, list[str]]:
        """For each node, the nodes whose data it takes."""
        found: dict[str, list[str]] = defaultdict(list)
        for name, node in self.nodes.items():
            found[name] = [ref.partition(":")[0] for ref in node.input if ref[:1] != "^"]
        return found

    @cached_property
    def consumers(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for name, inputs in self.producers.items():
            for producer in inputs:
                found[producer].append(name)
        return found

    def named(self, ops: Collection[str]) -> list[str]:
        return [name for name, op in self.ops.items() if op in ops]

    def require(self, reference: str) -> str:
        """The name of a node that a user asked for."""
        name = node_name(reference)
        if name not in self.nodes:
            hint = suggestion(name, self.nodes) or " `ckptinspect graph --find` searches the nodes."
            raise NotFoundError(f"{self.path}: no node is named '{name}'.{hint}")
        return name

    def ancestors(self, names: Iterable[str], stop_ops: Collection[str] = ()) -> set[str]:
        """All that must run for `names`, control inputs included."""

        def needs(name: str) -> Iterable[str]:
            return map(node_name, self.nodes[name].input) if name in self.ops and self.ops[name] not in stop_ops else ()

        return reach(names, needs) & self.nodes.keys()

    def upstream(self, names: Iterable[str]) -> set[str]:
        return reach(names, lambda name: self.producers.get(name, ()))

    def downstream(self, names: Iterable[str]) -> set[str]:
        return reach(names, lambda name: self.consumers.get(name, ()))

    def variable_behind(self, reference: str) -> str | None:
        name = node_name(origin(reference, self.nodes))
        return name if self.ops.get(name) in VARIABLE_OPS else None

    def called_by(self, nodes: Iterable[Message]) -> set[str]:
        """The functions that these nodes reach, however deeply."""

        def direct(callers: Iterable[Message]) -> set[str]:
            names = {n for c in callers for n in (c.op, *(f.name for f in function_references(c)))}
            return names & self.functions.keys()

        return reach(direct(nodes), lambda f: direct(self.functions[f].node_def)) if self.functions else set()

    def with_functions(self, names: Iterable[str]) -> list[Message]:
        """These nodes, and those of every function that they reach."""
        nodes = [self.nodes[name] for name in sorted(names)]
        return nodes + [n for name in sorted(self.called_by(nodes)) for n in self.functions[name].node_def]

    def collection(self, name: str) -> list[str] | None:
        """The nodes in a collection, stored as names or as VariableDefs. None if it is absent."""
        if name not in self.meta.collection_def:
            return None
        names = [node_name(value) for value in self.meta.collection_def[name].node_list.value]
        return names + [node_name(record.variable_name) for record in self.variable_records(name)]

    def variable_records(self, name: str) -> list[Message]:
        if name not in self.meta.collection_def:
            return []
        try:
            return [protos.parse("VariableDef", raw) for raw in self.meta.collection_def[name].bytes_list.value]
        except DamagedError:
            return []  # user code may put anything in a collection


def declared_type(node: Message) -> tuple[str, list[int | None] | None]:
    """The dtype and shape of a variable or placeholder."""
    shape = protos.partial_shape(node.attr["shape"].shape) if "shape" in node.attr else None
    return dtypes.name_of(attr(node, "dtype").type), shape
