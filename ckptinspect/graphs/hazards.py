"""What a graph does besides computing: files, Python, updates, dropout, and tables that need filling."""

import re
import struct
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from ckptinspect.formats import dtypes
from ckptinspect.formats.protos import Message
from ckptinspect.graphs.graph import (
    PLACEHOLDER_OPS,
    SWITCH_OPS,
    VARIABLE_OPS,
    Graph,
    attr,
    data_inputs,
    node_name,
    origin,
    reach,
)
from ckptinspect.graphs.ports import port
from ckptinspect.graphs.saver import CALL_OPS, TABLE_IMPORT_OPS
from ckptinspect.graphs.updates import is_update

CHECKPOINT_OP = re.compile(r"Save(?:V2|Slices)?|Restore(?:V2|Slice)?|MergeV2Checkpoints")
FILE_TABLE_OPS = frozenset({"InitializeTableFromTextFile", "InitializeTableFromTextFileV2"})
TABLE_INIT_OPS = (
    TABLE_IMPORT_OPS | FILE_TABLE_OPS | {"InitializeTable", "InitializeTableV2", "InitializeTableFromDataset"}
)
STATIC_TABLE_OPS = frozenset({"HashTable", "HashTableV2"})
_UNSAFE_OP = re.compile(
    r"(?:Eager)?PyFunc(?:Stateless)?|(?:Read|Write)File|MatchingFiles|ImmutableConst|LoadAndRemapMatrix|"
    r"GenerateVocabRemapping|RecordInput|Skipgram|Abort|(?:Try)?Rpc\w*|Debug(?:Identity|NanCount|NumericSummary)\w*|"
    r"(?:TextLine|TFRecord|FixedLengthRecord|WholeFile|LMDB)Reader(?:V2)?|CreateSummary(?:File|Db)Writer|"
    r"(?:Experimental)?(?:(?:TextLine|TFRecord|FixedLengthRecord|CSV|Sql|LMDB|MatchingFiles|Snapshot\w*|Save|Load|"
    r"Cache|DataService)Dataset|DatasetToTFRecord|RegisterDataset|SnapshotDatasetReader|ListSnapshotChunksDataset)"
    r"(?:V\d)?|DistributedSave|FileSystemSetConfiguration|InitializeTableFromTextFile(?:V2)?|IO>\w+|"
    + CHECKPOINT_OP.pattern
)
_BATCH_NORM = re.compile(r"(?i)batch_?norm|(?:^|[/_])bn")
_STREAMS = re.compile(rb"stdout|stderr|log\(\w+\)|")


def is_unsafe(node: Message) -> bool:
    """Whether it touches files or other hosts, or calls Python."""
    if node.op == "PrintV2":
        return not _STREAMS.fullmatch(attr(node, "output_stream").s)
    return bool(_UNSAFE_OP.fullmatch(node.op))


class Training(NamedTuple):
    """Updates and dropout on the way to some outputs. `switches` are the inputs that can turn the gated off."""

    always: list[str]
    gated: list[str]
    switches: list[str]


def training_on_path(graph: Graph, outputs: Iterable[str]) -> Training:
    path = graph.ancestors(map(node_name, outputs))
    top = {name: graph.nodes[name] for name in sorted(path)}

    def calls(nodes: Iterable[Message]) -> set[str]:
        names = {attr(n, "f").func.name if n.op in CALL_OPS else n.op for n in nodes}
        return names & graph.functions.keys()

    certain = reach(calls(top.values()), lambda name: calls(graph.functions[name].node_def))
    bodies = [(top, True)] + [
        (_live_nodes(graph.functions[f]), f in certain) for f in sorted(graph.called_by(top.values()))
    ]
    found = Training([], [], [])
    for body, runs in bodies:
        for name, controls in _training_nodes(body):
            gates = [n for n in controls if n not in body or body[n].op in PLACEHOLDER_OPS | SWITCH_OPS | VARIABLE_OPS]
            (found.always if runs and not gates else found.gated).append(name)
            found.switches.extend(n for n in gates if body is top and graph.ops.get(n) in PLACEHOLDER_OPS)
    ports = [port(graph, name) for name in sorted(set(found.switches))]
    return found._replace(switches=[p.name for p in ports if not p.shape and "int" not in (p.dtype or "")])


def _live_nodes(function: Message) -> dict[str, Message]:
    body = {node.name: node for node in function.node_def}
    live = _behind(body, [*function.ret.values(), *(n for n, node in body.items() if is_update(node.op))])
    return {name: node for name, node in body.items() if name in live}


def _behind(body: Mapping[str, Message], references: Iterable[str]) -> set[str]:
    return reach(map(node_name, references), lambda name: map(node_name, body[name].input) if name in body else ())


def scalar_value(reference: str, body: Mapping[str, Message]) -> float | None:
    """A constant, or a difference of two, as a dropout rate is made from a keep probability."""

    def constant(source: str) -> float | None:
        node = body.get(node_name(origin(source, body, {"Identity", "Cast"})))
        tensor = attr(node, "value").tensor if node is not None and node.op == "Const" else None
        if tensor is None or tensor.tensor_shape.dim or dtypes.name_of(tensor.dtype) not in ("float32", "bool"):
            return None
        code = "<f" if dtypes.name_of(tensor.dtype) == "float32" else "?"
        packed = tensor.tensor_content if len(tensor.tensor_content) == struct.calcsize(code) else b""
        return float([*(struct.unpack(code, packed) if packed else ()), *tensor.float_val, *tensor.bool_val, 0][0])

    node = body.get(node_name(origin(reference, body, {"Identity", "Cast"})))
    if node is not None and node.op == "Sub" and len(sides := list(map(constant, data_inputs(node)))) == 2:
        return None if sides[0] is None or sides[1] is None else sides[0] - sides[1]
    return constant(reference)


def _training_nodes(body: Mapping[str, Message]) -> Iterator[tuple[str, set[str]]]:
    """Each update, dropout mask and batch norm in training mode, with the nodes that decide if it has an effect."""

    def is_noise(reference: str) -> bool:
        source = body.get(node_name(origin(reference, body, {"Add", "AddV2", "Mul"})))
        return source is not None and "RandomUniform" in source.op

    masks = {node_name(origin(ref, body, {"Cast"})) for n in body.values() if n.op == "Mul" for ref in n.input}
    floored = {node_name(node.input[0]) for node in body.values() if node.op == "Floor" and node.input}
    for name, node in body.items():
        inputs = data_inputs(node)
        # Layer and instance norm use this op too, always in training mode.
        normalizes = node.op.startswith("FusedBatchNorm") and _BATCH_NORM.search(name.rpartition("/")[0])
        if inputs and (
            is_update(node.op) or (normalizes and ("is_training" not in node.attr or node.attr["is_training"].b))
        ):
            target = body.get(node_name(inputs[0]))
            gated = target is not None and target.op in SWITCH_OPS
            yield name, {target.name, *_behind(body, target.input[1:2])} if target and gated else set()
        elif len(inputs) == 2 and (name in floored or node.op in ("GreaterEqual", "Less")):
            looks_like_dropout = "dropout" in name.lower() or name in masks or name in floored
            rates = [reference for reference in inputs if not is_noise(reference)]
            if looks_like_dropout and len(rates) == 1 and scalar_value(rates[0], body) != (node.op != "GreaterEqual"):
                yield name, _behind(body, rates)


def table_of(graph: Graph, reference: str) -> str:
    """Nodes that share a name share a table."""
    name = node_name(origin(reference, graph.nodes))
    shared = attr(graph.nodes[name], "shared_name").s if name in graph.nodes else b""
    return shared.decode("utf-8", "replace") or name


def empty_tables(graph: Graph, outputs: Iterable[str], init_roots: Iterable[str] | None) -> list[str]:
    """Tables that the outputs read and nothing fills. With `init_roots`, only what those run counts."""
    scope = graph.nodes.keys() if init_roots is None else graph.ancestors(init_roots)
    filled = set()
    for name in graph.named(TABLE_INIT_OPS | CALL_OPS):
        if name in scope and any(node.op in TABLE_INIT_OPS for node in graph.with_functions([name])):
            filled |= {table_of(graph, reference) for reference in graph.producers[name]}
    path = graph.ancestors(map(node_name, outputs))
    return [name for name in graph.named(STATIC_TABLE_OPS) if name in path and table_of(graph, name) not in filled]
