"""A graph's inputs, its likely outputs, and where its bytes go."""

from collections import Counter
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import NamedTuple

from ckptinspect.choices import NodeGrouping
from ckptinspect.graphs.nodes import Graph, attr
from ckptinspect.graphs.outputs import rank_outputs
from ckptinspect.graphs.ports import (
    Port,
    choose_signature,
    default_signature,
    dtype_of,
    inputs_of,
    port,
    signature_ports,
    signatures,
)
from ckptinspect.model.displayable import Displayable, with_context
from ckptinspect.protos import dtype_numbers
from ckptinspect.protos.messages import shape_of
from ckptinspect.protos.tensorflow_pb2 import NodeDef
from ckptinspect.text import natural_key, remainder_label

_MAX_CONSTANTS = 5
_WILDCARDS = "*?["


class NodeGroup(NamedTuple):
    """The nodes of one op or scope: how many there are, and their size in the binary format."""

    key: str
    nodes: int
    bytes: int


class Constant(NamedTuple):
    """A Const node. `bytes` is the size of its value in the binary format."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    bytes: int


class _GraphSummaryFields(NamedTuple):
    graph: str
    nodes: int
    signature: str | None
    signatures: list[str]
    inputs: list[Port]
    outputs: list[Port]
    chosen: list[str]
    matches: list[Port]
    groups: list[NodeGroup]
    constants: list[Constant]


class GraphSummary(Displayable, _GraphSummaryFields):
    """The result of `inspect_graph`.

    Attributes:
        graph: The file that holds the graph.
        nodes: The number of nodes, including those inside functions.
        signature: The signature that the inputs and outputs come from, or None.
        signatures: All of the graph's signatures.
        inputs: What the outputs need to be fed.
        outputs: The signature's outputs, or else the likely outputs, the most likely first.
        chosen: The outputs that `freeze` and `run` use when given none. Empty if the user has to choose.
        matches: The nodes that match `find`.
        groups: With `by`, the groups of nodes, the largest first.
        constants: With `by`, the largest constants.
    """


def summarise_graph(
    graph: Graph, signature: str | None, find: str | None, by: NodeGrouping | None, depth: int, top: int | None
) -> GraphSummary:
    known = signatures(graph)
    in_use = choose_signature(graph, signature) if signature else default_signature(graph)
    # Where `freeze` and `run` would ask, the summary describes the first signature and chooses nothing.
    signature = in_use or next(iter(known), None)
    if signature:
        inputs, outputs = signature_ports(graph, signature)
        chosen = [output.name for output in outputs] if in_use else []
    else:
        ranking = rank_outputs(graph)
        inputs = _inputs_of_candidates(graph, ranking.clear or ranking.candidates)
        outputs = [port(graph, name) for name in ranking.candidates]
        chosen = ranking.clear

    function_nodes = sum(len(function.node_def) for function in graph.functions.values())
    summary = GraphSummary(
        graph=graph.path,
        nodes=len(graph.nodes) + function_nodes,
        signature=signature,
        signatures=known,
        inputs=inputs,
        outputs=outputs,
        chosen=chosen,
        matches=_find_nodes(graph, find) if find else [],
        groups=_group_nodes(graph, by, depth, top) if by else [],
        constants=largest_constants(graph)[:_MAX_CONSTANTS] if by else [],
    )
    return with_context(summary, find=find, by=by)


def largest_constants(graph: Graph) -> list[Constant]:
    """Every constant, including those inside functions, the largest first."""
    constants = []
    for name, node in _every_node(graph):
        if node.op == "Const":
            tensor = attr(node, "value").tensor
            dtype = dtype_numbers.dtype_of(tensor.dtype)
            constants.append(Constant(name, dtype.name, shape_of(tensor.tensor_shape), graph.constant_bytes(node)))
    return sorted(constants, key=lambda constant: -constant.bytes)


def _inputs_of_candidates(graph: Graph, candidates: list[str]) -> list[Port]:
    """The inputs of the most likely output, and then those that only the other candidates need."""
    inputs = inputs_of(graph, candidates[:1])
    listed = {found.tensor for found in inputs}
    return inputs + [found for found in inputs_of(graph, candidates) if found.tensor not in listed]


def _every_node(graph: Graph) -> Iterator[tuple[str, NodeDef]]:
    """Each node with its name. One inside a function is named `function/node`."""
    yield from graph.nodes.items()
    for function_name, function in graph.functions.items():
        for node in function.node_def:
            yield f"{function_name}/{node.name}", node


def _find_nodes(graph: Graph, pattern: str) -> list[Port]:
    """The nodes whose name or op matches. A word without wildcards is looked for anywhere in them.

    A node inside a function cannot be fetched, so it comes last and has no tensor.
    """
    pattern = pattern.removesuffix(":0").lower()
    if not any(wildcard in pattern for wildcard in _WILDCARDS):
        pattern = f"*{pattern}*"
    matches = {}
    for name, node in _every_node(graph):
        if not fnmatchcase(node.name.lower(), pattern) and not fnmatchcase(node.op.lower(), pattern):
            continue
        if name in graph.nodes:
            matches[name] = port(graph, name)
        else:
            matches[name] = Port(name=name, tensor="", dtype=dtype_of(node, 0), shape=None, op=node.op)
    return sorted(matches.values(), key=lambda match: (not match.tensor, natural_key(match.name)))


def _group_nodes(graph: Graph, by: NodeGrouping, depth: int, top: int | None) -> list[NodeGroup]:
    """The groups, the largest first. Those beyond `top` become one row, so that the total holds."""
    counts = Counter[str]()
    sizes = Counter[str]()
    for name, node in _every_node(graph):
        key = node.op if by == "op" else _scope(name, depth)
        counts[key] += 1
        sizes[key] += graph.node_bytes(node)
    groups = [NodeGroup(key, counts[key], size) for key, size in sizes.most_common()]
    if not top or len(groups) <= top:
        return groups
    rest = groups[top:]
    remainder = NodeGroup(
        key=remainder_label(len(rest)),
        nodes=sum(group.nodes for group in rest),
        bytes=sum(group.bytes for group in rest),
    )
    return [*groups[:top], remainder]


def _scope(name: str, depth: int) -> str:
    *scopes, _ = name.split("/")
    return "/".join(scopes[:depth]) or "(no scope)"
