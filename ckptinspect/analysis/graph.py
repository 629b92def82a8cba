"""A graph's inputs, its likely outputs, and where its bytes go."""

from collections import Counter
from fnmatch import fnmatchcase
from typing import NamedTuple

from ckptinspect.errors import CkptError
from ckptinspect.formats import dtypes, protos
from ckptinspect.graphs.graph import Graph, attr
from ckptinspect.graphs.outputs import rank_outputs
from ckptinspect.graphs.ports import (
    DEFAULT_SIGNATURE,
    Port,
    choose_signature,
    dtype_of,
    inputs_of,
    port,
    signature_ports,
    signatures,
)
from ckptinspect.readers.graph_file import open_graph
from ckptinspect.storage.location import PathLike
from ckptinspect.text import natural_key

_LARGEST_CONSTANTS = 5


class NodeGroup(NamedTuple):
    key: str
    nodes: int
    bytes: int


class Constant(NamedTuple):
    name: str
    dtype: str
    shape: tuple[int, ...]
    bytes: int


class GraphSummary(NamedTuple):
    graph: str
    nodes: int
    signature: str | None
    signatures: list[str]
    inputs: list[Port]
    outputs: list[Port]
    # The outputs that `freeze` and `run` take when given none. Empty where there is a choice to make.
    chosen: list[str]
    matches: list[Port]
    groups: list[NodeGroup]
    constants: list[Constant]


def inspect_graph(
    path: PathLike = ".",
    *,
    signature: str | None = None,
    find: str | None = None,
    by: str | None = None,
    depth: int = 1,
    top: int | None = None,
    step: int | None = None,
) -> GraphSummary:
    """The inputs and ranked outputs of a `.meta`, `.pb`, `.pbtxt` or SavedModel. Nothing is run."""
    if by not in (None, "op", "scope"):
        raise CkptError(f"Cannot group nodes by '{by}'. The choices are op and scope.")
    graph = open_graph(path, step, signature)
    known = signatures(graph)
    key = choose_signature(graph, signature or (known[0] if known and DEFAULT_SIGNATURE not in known else None))
    if key:
        inputs, outputs = signature_ports(graph, key)
        chosen = [output.name for output in outputs]
    else:
        candidates, chosen = rank_outputs(graph)
        outputs = [port(graph, name) for name in candidates]
        inputs = list({p.tensor: p for names in (candidates[:1], candidates) for p in inputs_of(graph, names)}.values())
    return GraphSummary(
        graph=graph.path,
        nodes=len(graph.nodes) + sum(len(function.node_def) for function in graph.functions.values()),
        signature=key,
        signatures=known,
        inputs=inputs,
        outputs=outputs,
        chosen=chosen,
        matches=_matching(graph, find) if find else [],
        groups=_groups(graph, by, depth, top) if by else [],
        constants=largest_constants(graph)[:_LARGEST_CONSTANTS] if by else [],
    )


def _matching(graph: Graph, pattern: str) -> list[Port]:
    """By name or by op. A word without wildcards is looked for anywhere in them.

    A node inside a function cannot be fetched, so it comes last, after its function's name and with no tensor.
    """
    pattern = pattern.removesuffix(":0").lower()
    pattern = pattern if set(pattern) & set("*?[") else f"*{pattern}*"
    found = {
        name: port(graph, name) if name in graph.nodes else Port(name, "", dtype_of(node, 0), None, node.op)
        for name, node in _every_node(graph)
        if fnmatchcase(node.name.lower(), pattern) or fnmatchcase(node.op.lower(), pattern)
    }
    return sorted(found.values(), key=lambda match: (not match.tensor, natural_key(match.name)))


def _every_node(graph: Graph) -> list[tuple[str, protos.Message]]:
    inner = [(f"{name}/{n.name}", n) for name, function in graph.functions.items() for n in function.node_def]
    return [*graph.nodes.items(), *inner]


def _groups(graph: Graph, by: str, depth: int, top: int | None) -> list[NodeGroup]:
    counts, sizes = Counter[str](), Counter[str]()
    for name, node in _every_node(graph):
        key = node.op if by == "op" else "/".join(name.split("/")[:-1][:depth]) or "(no scope)"
        counts[key] += 1
        sizes[key] += node.ByteSize()
    rows = [NodeGroup(key, counts[key], size) for key, size in sizes.most_common()]
    if top and (rest := rows[top:]):
        rows[top:] = [NodeGroup(f"({len(rest):,} more)", sum(r.nodes for r in rest), sum(r.bytes for r in rest))]
    return rows


def largest_constants(graph: Graph) -> list[Constant]:
    tensors = [(name, attr(node, "value").tensor) for name, node in _every_node(graph) if node.op == "Const"]
    found = [Constant(n, dtypes.name_of(t.dtype), protos.shape_of(t.tensor_shape), t.ByteSize()) for n, t in tensors]
    return sorted(found, key=lambda constant: -constant.bytes)
