"""What a graph does besides computing: files, Python, updates, dropout, and tables that need filling."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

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
        ({node.name: node for node in graph.functions[name].node_def}, name in certain)
        for name in sorted(graph.called_by(top.values()))
    ]
    found = Training([], [], [])
    for body, runs in bodies:
        for name, controls in _training_nodes(body):
            gates = [n for n in controls if n not in body or body[n].op in PLACEHOLDER_OPS | SWITCH_OPS | VARIABLE_OPS]
            (found.always if runs and not gates else found.gated).append(name)
            found.switches.extend(n for n in gates if body is top and graph.ops.get(n) in PLACEHOLDER_OPS)
    return found._replace(switches=sorted(set(found.switches)))


def _training_nodes(body: Mapping[str, Message]) -> Iterator[tuple[str, set[str]]]:
    """Each update and dropout mask, with the nodes that decide whether it has an effect."""

    def behind(references: Iterable[str]) -> set[str]:
        return reach(map(node_name, references), lambda n: map(node_name, body[n].input) if n in body else ())

    def is_noise(reference: str) -> bool:
        source = body.get(node_name(origin(reference, body, {"Add", "AddV2", "Mul"})))
        return source is not None and "RandomUniform" in source.op

    masks = {node_name(origin(ref, body, {"Cast"})) for n in body.values() if n.op == "Mul" for ref in n.input}
    floored = {node_name(node.input[0]) for node in body.values() if node.op == "Floor" and node.input}
    for name, node in body.items():
        inputs = data_inputs(node)
        if is_update(node.op) and inputs:
            target = body.get(node_name(inputs[0]))
            gated = target is not None and target.op in SWITCH_OPS
            yield name, {target.name, *behind(target.input[1:2])} if target and gated else set()
        elif len(inputs) == 2 and (name in floored or node.op in ("GreaterEqual", "Less")):
            looks_like_dropout = "dropout" in name.lower() or name in masks or name in floored
            rates = [reference for reference in inputs if not is_noise(reference)]
            if looks_like_dropout and len(rates) == 1:
                yield name, behind(rates)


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
