"""Which checkpoint key a graph restores into which variable."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ckptinspect.formats import dtypes
from ckptinspect.formats.protos import Message
from ckptinspect.graphs.graph import (
    RELAY_OPS,
    VARIABLE_OPS,
    Graph,
    attr,
    data_inputs,
    declared_type,
    node_name,
    origin,
    output_index,
)
from ckptinspect.model import Entry
from ckptinspect.protos.slices import Box, Span, in_a_row, shape_of_a_row
from ckptinspect.text import decode_name, natural_key

RESTORE_OPS = frozenset({"RestoreV2", "RestoreSlice", "Restore"})
SAVE_OPS = frozenset({"SaveV2", "SaveSlices", "Save"})
TABLE_IMPORT_OPS = frozenset({"LookupTableImport", "LookupTableImportV2"})
CALL_OPS = frozenset({"PartitionedCall", "StatefulPartitionedCall"})
_RECEIVING_OPS = TABLE_IMPORT_OPS | {"Assign", "AssignVariableOp", "DeserializeIterator"}
_PART = re.compile(r"/part_[0-9]+(?=/|$)")
_SLICE_SPEC = re.compile(r"((?:[0-9]{1,18} )+)((?:-|[0-9]{1,18},[0-9]{1,18})(?::(?:-|[0-9]{1,18},[0-9]{1,18}))*)")


class Restored(NamedTuple):
    """One key that the graph asks for. `box` is set where the node takes one slice of it."""

    key: str
    node: str
    dtype: str
    shape: tuple[int, ...] | None
    box: Box | None = None


def constant_strings(reference: str, nodes: Mapping[str, Message]) -> list[bytes]:
    node = nodes.get(node_name(reference))
    return list(attr(node, "value").tensor.string_val) if node is not None else []


def restore_roots(graph: Graph) -> list[str]:
    """The last node of each Saver's restore op."""
    roots = [name for name in graph.named({"NoOp"}) if re.search(r"(?:^|/)restore_all(?:_\d+)?$", name)]
    inner = {node_name(reference) for root in roots for reference in graph.nodes[root].input}
    return [root for root in roots if root not in inner]


def restored(graph: Graph, root: str | None = None) -> list[Restored]:
    """What the graph's Saver restores; in a graph that names none, what any of its savers does."""
    root = root or node_name(graph.meta.saver_def.restore_op_name)
    scope = graph.ancestors([root]) if root in graph.nodes else graph.nodes.keys()
    names = [name for name in graph.named(_RECEIVING_OPS | CALL_OPS) if name in scope]
    found = list(_restored_in(graph, graph.nodes, [graph.nodes[name] for name in names], {}))
    for call in (graph.nodes[name] for name in names if graph.ops[name] in CALL_OPS):
        if (function := graph.functions.get(attr(call, "f").func.name)) is not None:
            arguments = dict(zip((a.name for a in function.signature.input_arg), call.input, strict=False))
            body = {node.name: node for node in function.node_def}
            found += _restored_in(graph, body, list(function.node_def), arguments)
    return found


def _restored_in(
    graph: Graph, body: Mapping[str, Message], nodes: list[Message], arguments: Mapping[str, str]
) -> Iterator[Restored]:
    requests: dict[str, list[tuple[bytes, bytes, int]]] = {}
    for node in nodes:
        if node.op not in _RECEIVING_OPS or len(inputs := data_inputs(node)) < 2:
            continue
        target = node_name(origin(inputs[0], body))
        target = node_name(origin(arguments[target], graph.nodes)) if target in arguments else target
        for value in inputs[1:]:
            source = origin(value, body, RELAY_OPS | {"Reshape"})
            restore = body.get(node_name(source))
            if restore is not None and restore.op in RESTORE_OPS:
                if restore.name not in requests:
                    requests[restore.name] = _requests(restore, body)
                for key, spec, dtype in requests[restore.name][output_index(source) :][:1]:
                    yield _describe(graph, decode_name(key), target, dtypes.name_of(dtype), spec)


def _requests(restore: Message, body: Mapping[str, Message]) -> list[tuple[bytes, bytes, int]]:
    keys, specs = ([*(constant_strings(ref, body) for ref in data_inputs(restore)[1:3]), [], []])[:2]
    types = list(attr(restore, "dtypes").list.type) or [attr(restore, "dt").type]
    # A constant leaves out trailing repeats, so a list of empty specs can arrive as one or none.
    specs = specs + (specs[-1:] or [b""]) * len(keys)
    return list(zip(keys, specs, types, strict=False))


def _describe(graph: Graph, key: str, target: str, dtype: str, spec: bytes) -> Restored:
    if match := _SLICE_SPEC.fullmatch(decode_name(spec)):
        full = tuple(map(int, match[1].split()))
        parts = [f"0,{n}" if part == "-" else part for part, n in zip(match[2].split(":"), full, strict=False)]
        box = tuple(Span(int(start), int(length)) for start, length in (part.split(",") for part in parts))
        return Restored(key, target, dtype, full, box)
    shape = declared_type(graph.nodes[target])[1] if graph.ops.get(target) in VARIABLE_OPS else None
    known = shape is not None and None not in shape
    return Restored(key, target, dtype, tuple(size or 0 for size in shape or ()) if known else None)


def expected(graph: Graph) -> list[Restored]:
    """What the graph restores or, where it has no Saver, what a default one would."""
    return restored(graph) or _by_default(graph, {})


def _by_default(graph: Graph, saved: Mapping[str, Entry]) -> list[Restored]:
    records = {node_name(r.variable_name): r.save_slice_info_def for r in graph.variable_records("variables")}
    local, found = set(graph.collection("local_variables") or ()), []
    partitions: dict[str, list[Restored]] = {}
    for name in graph.named(VARIABLE_OPS):
        whole = _describe(graph, name, name, declared_type(graph.nodes[name])[0], b"")
        if (part := records.get(name)) is not None and part.full_name:
            box = tuple(map(Span, part.var_offset, part.var_shape))
            found.append(Restored(part.full_name, name, whole.dtype, tuple(part.full_shape), box))
        elif part is None and name not in saved and whole.shape and _PART.search(name):
            partitions.setdefault(_PART.sub("", name), []).append(whole)
        elif name not in local:
            found.append(whole)
    for key, parts in partitions.items():
        found += _joined(graph, key, sorted(parts, key=lambda item: natural_key(item.node)), saved.get(key))
    return found


def _joined(graph: Graph, key: str, parts: list[Restored], entry: Entry | None) -> list[Restored]:
    """A bare GraphDef has no slice records. Its `part_N` lie in order along the one axis that was cut."""
    shapes = [part.shape or () for part in parts]
    concat = graph.nodes.get(f"{key}/concat/axis") or graph.nodes.get(f"{key}/ConcatPartitions/concat/axis")
    others = [entry.shape] if entry else shapes
    cut = [axis for other in others for axis, (a, b) in enumerate(zip(shapes[0], other, strict=False)) if a != b]
    axis = [*cut, *(attr(concat, "value").tensor.int_val if concat else ()), 0][0]
    if not all(0 <= axis < len(shape) for shape in shapes):
        return parts
    full = shape_of_a_row(shapes, axis)
    return [Restored(key, p.node, p.dtype, full, box) for p, box in zip(parts, in_a_row(shapes, axis), strict=True)]


def variable_keys(graph: Graph, saved: Mapping[str, Entry]) -> dict[str, Restored]:
    """For each variable node whose value is among the `saved` keys, where it is."""
    found: dict[str, Restored] = {}
    for item in restored(graph):
        if item.key in saved and graph.ops.get(item.node) in VARIABLE_OPS:
            found.setdefault(item.node, item)
    claimed = {item.key for item in found.values()}
    if len(found) < len(graph.named(VARIABLE_OPS)):
        for item in _by_default(graph, saved):
            if item.key in saved and item.key not in claimed:
                found.setdefault(item.node, item)
    return found
