"""Several frozen graphs as one."""

import os
import re
from collections.abc import Mapping, Sequence
from itertools import zip_longest

from ckptinspect.deploy.assemble import INIT_NODE
from ckptinspect.deploy.draft import Draft, become, mark_outputs
from ckptinspect.deploy.freeze import Frozen
from ckptinspect.errors import CkptError, NotFoundError
from ckptinspect.formats import dtypes, protos
from ckptinspect.formats.protos import Message
from ckptinspect.graphs.graph import (
    PLACEHOLDER_OPS,
    VARIABLE_OPS,
    Graph,
    attr,
    function_references,
    node_name,
    output_index,
)
from ckptinspect.graphs.hazards import TABLE_INIT_OPS
from ckptinspect.graphs.outputs import rank_outputs
from ckptinspect.graphs.ports import Port, inputs_of, port
from ckptinspect.model import limits
from ckptinspect.readers.graph_file import read_graph_file
from ckptinspect.runtime import has_tensorflow
from ckptinspect.storage.atomic import staged
from ckptinspect.storage.location import PathLike
from ckptinspect.storage.paths import location_of
from ckptinspect.text import format_bytes, format_shape, some_of, suggestion

Shape = list[int | None] | None
_VALID_PREFIX = re.compile(r"[A-Za-z0-9.][A-Za-z0-9_./-]*")


def merge(
    models: Sequence[PathLike] | Mapping[str, PathLike],
    out: PathLike,
    *,
    share_inputs: Sequence[str] = (),
    connect: Sequence[tuple[str, str]] = (),
    force: bool = False,
) -> Frozen:
    """Each model goes under a prefix: its key, or its file's stem. `connect` pairs an output with an input."""
    files = dict(models) if isinstance(models, Mapping) else by_prefix([(None, path) for path in models])
    if len(files) < 2:
        raise CkptError("merge needs two graphs or more.")
    whole = _Whole({prefix: _read(prefix, path) for prefix, path in files.items()})
    for name in share_inputs:
        whole.share(name)
    for output, target in connect:
        whole.connect(output, target)
    draft = whole.draft
    initializers = [f"^{name}" for name, node in draft.nodes.items() if node.op in TABLE_INIT_OPS]
    init_op = become(draft.add(INIT_NODE), "NoOp", initializers).name if initializers else None
    if (size := sum(node.ByteSize() for node in draft.nodes.values())) > limits.MESSAGE_BYTES - (1 << 20):
        raise CkptError(f"Merged, they would take {format_bytes(size)}, past the 2 GB limit of a protobuf.")
    mark_outputs(draft, whole.outputs)
    graph = draft.graph()
    with staged(out, force=force, inputs=map(location_of, files.values())) as path:
        size = path.write_bytes(draft.serialized())
    outputs = [port(graph, name) for name in whole.outputs]
    return Frozen(
        str(out), whole.warnings, size, len(graph.nodes), inputs_of(graph, whole.outputs), outputs, init_op, []
    )


def by_prefix(models: Sequence[tuple[str | None, PathLike]]) -> dict[str, PathLike]:
    files: dict[str, PathLike] = {}
    for name, path in models:
        stem = os.path.splitext(location_of(path).name)[0]
        prefix = name or re.sub(r"^[^A-Za-z0-9]+|[^A-Za-z0-9_.-]", "_", stem).lstrip("_") or "model"
        if prefix in files:
            raise CkptError(f"{location_of(path)}: the prefix '{prefix}' is taken. Give each its own, as NAME=FILE.")
        files[prefix] = path
    return files


def _read(prefix: str, path: PathLike) -> Graph:
    if not _VALID_PREFIX.fullmatch(prefix):
        raise CkptError(f"'{prefix}' cannot start a node's name. Use letters, digits, _ and -.")
    graph = None if location_of(path).is_dir() else read_graph_file(path)
    if graph is None or graph.named(VARIABLE_OPS):
        raise CkptError(f"{location_of(path)}: is not frozen. Run `ckptinspect freeze` on it first.")
    return graph


class _Whole:
    def __init__(self, parts: Mapping[str, Graph]) -> None:
        self.parts, self.warnings = parts, list[str]()
        self.draft = Draft(Graph.bare(protos.new("GraphDef"), "the merged graph"))
        # The oldest writer's rules hold for all: a newer reader still knows them.
        self.draft.versions.producer = min(g.meta.graph_def.versions.producer for g in parts.values())
        self.draft.versions.min_consumer = max(g.meta.graph_def.versions.min_consumer for g in parts.values())
        self.outputs = [f"{prefix}/{name}" for prefix, g in parts.items() for name in rank_outputs(g).candidates]
        for number, (prefix, graph) in enumerate(parts.items()):
            self._add(prefix, f"m{number}_", graph)

    def _add(self, prefix: str, function_prefix: str, graph: Graph) -> None:
        part = Draft(graph)
        names = {name: function_prefix + name for name in part.functions}

        def localize(node: Message) -> None:
            node.op = names.get(node.op, node.op)
            for reference in function_references(node):
                reference.name = names.get(reference.name, reference.name)
            # Tables and loops that share a name would be one table, or one loop.
            for key in ("shared_name", "frame_name"):
                if attr(node, key).s:
                    node.attr[key].s = f"{prefix}/".encode() + node.attr[key].s

        for name, function in part.functions.items():
            function.signature.name = names[name]
            self.draft.functions[names[name]] = function
            for node in function.node_def:
                localize(node)
        for name, node in part.nodes.items():
            localize(node)
            node.name = f"{prefix}/{name}"
            node.input[:] = [f"^{prefix}/{ref[1:]}" if ref[:1] == "^" else f"{prefix}/{ref}" for ref in node.input]
            if self.draft.nodes.setdefault(node.name, node) is not node:
                raise CkptError(f"Two models both get a node {node.name}. Give them other prefixes, as NAME=FILE.")

    def _find(self, name: str) -> tuple[Graph, str, str]:
        """The part that a prefixed name is in, its name there, and its name here."""
        found = [
            (graph, inner, f"{prefix}/{inner}")
            for prefix, graph in self.parts.items()
            for inner in ([name[len(prefix) + 1 :]] if name.startswith(f"{prefix}/") else [])
            if node_name(inner) in graph.nodes
        ] or [
            (graph, name, f"{prefix}/{name}") for prefix, graph in self.parts.items() if node_name(name) in graph.nodes
        ]
        if len(found) != 1:
            hint = suggestion(node_name(name), self.draft.nodes) or " Write it as PREFIX/NODE."
            raise NotFoundError(f"'{name}' names {'several nodes' if found else 'no node'} of these models.{hint}")
        return found[0]

    def share(self, name: str) -> None:
        name = name.removesuffix(":0")
        takers = {p: port(graph, name) for p, graph in self.parts.items() if graph.ops.get(name) in PLACEHOLDER_OPS}
        if len(takers) < 2:
            known = {n for graph in self.parts.values() for n in graph.named(PLACEHOLDER_OPS)}
            raise NotFoundError(
                f"Fewer than two models have an input named '{name}'. They have {some_of(sorted(known), 10)}."
            )
        ports = [found._replace(name=f"{prefix}/{name}") for prefix, found in takers.items()]
        shape = ports[0].shape
        for other in ports[1:]:
            shape = _common_shape(ports[0]._replace(shape=shape), other)
        if name in self.draft.nodes:
            raise CkptError(f"'{name}' is shared twice, or is already the name of a node.")
        number = {"type": dtypes.BY_NAME[ports[0].dtype or ""].as_datatype_enum}
        default = list(self.draft.nodes[ports[0].name].input) if all(found.optional for found in ports) else []
        op = "PlaceholderWithDefault" if default else "Placeholder"
        become(self.draft.add(name), op, default, dtype=number, shape={"shape": protos.shape_message(shape)})
        for found in ports:
            become(self.draft.nodes[found.name], "Identity", [name], T=number)

    def connect(self, output: str, target: str) -> None:
        (graph, inner, tensor), (target_graph, target_inner, name) = self._find(output), self._find(target)
        node = self.draft.nodes[node_name(name)]
        if node.op not in PLACEHOLDER_OPS:
            raise CkptError(f"{target} is no input, or is shared or connected already. --connect takes OUTPUT=INPUT.")
        if node.name in self.draft.needed([tensor]):
            raise CkptError(f"{output} depends on {target}, so connecting them would make a cycle.")
        source, taker = (
            _inferred(graph, inner)._replace(name=tensor),
            port(target_graph, target_inner)._replace(name=name),
        )
        if source.dtype is None or (source.shape is None and taker.shape is not None):
            self.warnings.append(f"The dtype or shape of {tensor} is not known, so it may not fit {name}.")
        _common_shape(source._replace(dtype=source.dtype or taker.dtype), taker)
        become(node, "Identity", [tensor], T=attr(node, "dtype"))


def _inferred(graph: Graph, reference: str) -> Port:
    """A frozen graph seldom records shapes. TensorFlow, where it is installed, infers them without running it."""
    found = port(graph, reference)
    if (found.dtype is None or found.shape is None or output_index(reference)) and has_tensorflow():
        from ckptinspect.deploy import session

        try:
            return session.described(session.load_draft(Draft(graph)), [found])[0]
        except KeyError:
            raise NotFoundError(f"{graph.path}: {node_name(reference)} has no output {reference}.") from None
    return found


def _common_shape(one: Port, other: Port) -> Shape:
    pairs = (
        list(zip_longest(one.shape, other.shape, fillvalue=-1))
        if one.shape is not None and other.shape is not None
        else []
    )
    if one.dtype != other.dtype or any(-1 in pair or (None not in pair and pair[0] != pair[1]) for pair in pairs):
        sides = [f"{found.name} is {found.dtype} {format_shape(found.shape)}" for found in (one, other)]
        raise CkptError(f"They do not fit: {sides[0]}, and {sides[1]}.")
    if one.shape is None or other.shape is None:
        return other.shape if one.shape is None else one.shape
    return [b if a is None else a for a, b in pairs]
