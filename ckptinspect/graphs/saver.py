"""Which checkpoint key a graph restores into which variable."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from ckptinspect.graphs.nodes import (
    RELAY_OPS,
    VARIABLE_OPS,
    Graph,
    attr,
    data_inputs,
    declared_shape,
    function_body,
    node_name,
    origin,
    output_index,
)
from ckptinspect.model.dtypes import Shape
from ckptinspect.model.table import Entry
from ckptinspect.protos.dtype_numbers import dtype_of
from ckptinspect.protos.slices import Box, Span, in_a_row, shape_of_a_row
from ckptinspect.protos.tensorflow_pb2 import NodeDef
from ckptinspect.text import decode_name, natural_key

RESTORE_OPS = frozenset({"RestoreV2", "RestoreSlice", "Restore"})
SAVE_OPS = frozenset({"SaveV2", "SaveSlices", "Save"})
TABLE_IMPORT_OPS = frozenset({"LookupTableImport", "LookupTableImportV2"})
CALL_OPS = frozenset({"PartitionedCall", "StatefulPartitionedCall"})

# Ops that put restored values into the variable, table or iterator that is their first input.
_ASSIGNING_OPS = TABLE_IMPORT_OPS | {"Assign", "AssignVariableOp", "DeserializeIterator"}
# Ops that may lie between a restore op and the op that assigns its value.
_PASSING_OPS = RELAY_OPS | {"Reshape"}
# A restore op's inputs are the checkpoint's path, the keys and the slice specs.
KEYS_INPUT = 1
_SLICE_SPECS_INPUT = 2

_RESTORE_ALL = re.compile(r"(?:^|/)restore_all(?:_\d+)?$")
_PARTITION_SCOPE = re.compile(r"/part_[0-9]+(?=/|$)")
# Such as `10 4 0,5:-`: the full shape, and then for each axis `start,length`, or `-` for all of it.
_EXTENT = r"(?:-|[0-9]{1,18},[0-9]{1,18})"
_SLICE_SPEC = re.compile(rf"(?P<shape>(?:[0-9]{{1,18}} )+)(?P<extents>{_EXTENT}(?::{_EXTENT})*)")


class Restored(NamedTuple):
    """One key that the graph asks for. `box` is set where the node takes one slice of it."""

    key: str
    node: str
    dtype: str
    shape: tuple[int, ...] | None
    box: Box | None = None


class _RestoreOutput(NamedTuple):
    """What one output of a restore op reads from the checkpoint."""

    key: bytes
    slice_spec: bytes
    dtype_number: int


def constant_strings(reference: str, nodes: Mapping[str, NodeDef]) -> list[bytes]:
    """The values of a string constant. Empty for any other node."""
    node = nodes.get(node_name(reference))
    if node is None:
        return []
    return list(attr(node, "value").tensor.string_val)


def restore_roots(graph: Graph) -> list[str]:
    """The last node of each Saver's restore op."""
    roots = [name for name in graph.named({"NoOp"}) if _RESTORE_ALL.search(name)]
    nested = {node_name(reference) for root in roots for reference in graph.nodes[root].input}
    return [root for root in roots if root not in nested]


def restored(graph: Graph, root: str | None = None) -> list[Restored]:
    """What the graph's Saver restores, or the one that ends in `root`. Without either, what any Saver in it does."""
    root = root or node_name(graph.meta.saver_def.restore_op_name)
    scope = graph.ancestors([root]) if root in graph.nodes else graph.nodes.keys()
    nodes = [graph.nodes[name] for name in graph.named(_ASSIGNING_OPS | CALL_OPS) if name in scope]
    found = list(_restored_by(graph, nodes, graph.nodes, {}))
    # TensorFlow 2 restores inside a function, which gets the variables as arguments.
    for node in nodes:
        if node.op not in CALL_OPS:
            continue
        function = graph.functions.get(attr(node, "f").func.name)
        if function is None:
            continue
        parameters = [parameter.name for parameter in function.signature.input_arg]
        arguments = dict(zip(parameters, node.input, strict=False))
        found.extend(_restored_by(graph, function.node_def, function_body(function), arguments))
    return found


def expected(graph: Graph) -> list[Restored]:
    """What the graph restores or, where it has no Saver, what a default one would."""
    return restored(graph) or _restored_by_default(graph, {})


def variable_keys(graph: Graph, saved: Mapping[str, Entry]) -> dict[str, Restored]:
    """For each variable node whose value is among the `saved` keys, where it is."""
    found: dict[str, Restored] = {}
    for item in restored(graph):
        if item.key in saved and graph.ops.get(item.node) in VARIABLE_OPS:
            found.setdefault(item.node, item)
    if len(found) < len(graph.named(VARIABLE_OPS)):
        used_keys = {item.key for item in found.values()}
        for item in _restored_by_default(graph, saved):
            if item.key in saved and item.key not in used_keys:
                found.setdefault(item.node, item)
    return found


def _restored_by(
    graph: Graph, nodes: Iterable[NodeDef], body: Mapping[str, NodeDef], arguments: Mapping[str, str]
) -> Iterator[Restored]:
    """What these nodes of `body` restore. If `body` is a function's, `arguments` has what its caller passes."""
    outputs_by_restore: dict[str, list[_RestoreOutput]] = {}
    for node in nodes:
        if node.op not in _ASSIGNING_OPS:
            continue
        inputs = data_inputs(node)
        if len(inputs) < 2:
            continue
        target_input, *value_inputs = inputs
        target = node_name(origin(target_input, body))
        if target in arguments:
            target = node_name(origin(arguments[target], graph.nodes))
        for value in value_inputs:
            source = origin(value, body, _PASSING_OPS)
            restore = body.get(node_name(source))
            if restore is None or restore.op not in RESTORE_OPS:
                continue
            if restore.name not in outputs_by_restore:
                outputs_by_restore[restore.name] = _restore_outputs(restore, body)
            outputs = outputs_by_restore[restore.name]
            index = output_index(source)
            if index < len(outputs):
                yield _restored_into(graph, target, outputs[index])


def _restore_outputs(restore: NodeDef, body: Mapping[str, NodeDef]) -> list[_RestoreOutput]:
    """What each output of a restore op reads, in order."""
    inputs = data_inputs(restore)

    def strings_at(position: int) -> list[bytes]:
        return constant_strings(inputs[position], body) if position < len(inputs) else []

    keys = strings_at(KEYS_INPUT)
    specs = strings_at(_SLICE_SPECS_INPUT)
    # A constant leaves out trailing repeats, so a list of empty specs can arrive as one or none.
    last_spec = specs[-1] if specs else b""
    specs += [last_spec] * (len(keys) - len(specs))
    dtype_numbers = list(attr(restore, "dtypes").list.type) or [attr(restore, "dt").type]
    return list(map(_RestoreOutput, keys, specs, dtype_numbers))


def _restored_into(graph: Graph, target: str, output: _RestoreOutput) -> Restored:
    """Its shape is that of the slice spec if there is one, and otherwise that of the variable."""
    key = decode_name(output.key)
    dtype = dtype_of(output.dtype_number).name
    spec = _SLICE_SPEC.fullmatch(decode_name(output.slice_spec))
    if spec is None:
        return Restored(key, target, dtype, _variable_shape(graph, target))
    full_shape = tuple(int(size) for size in spec["shape"].split())
    box = tuple(map(_parse_extent, spec["extents"].split(":"), full_shape))
    return Restored(key, target, dtype, full_shape, box)


def _parse_extent(extent: str, axis_size: int) -> Span:
    if extent == "-":
        return Span(0, axis_size)
    start, length = extent.split(",")
    return Span(int(start), int(length))


def _variable_shape(graph: Graph, name: str) -> Shape | None:
    """None unless the node is a variable whose shape is fully known."""
    if graph.ops.get(name) not in VARIABLE_OPS:
        return None
    shape = declared_shape(graph.nodes[name])
    if shape is None or None in shape:
        return None
    return tuple(size for size in shape if size is not None)


def _restored_by_default(graph: Graph, saved: Mapping[str, Entry]) -> list[Restored]:
    """What `tf.train.Saver()` would restore: each variable by its name, and each partition by its whole's name."""
    records = {node_name(record.variable_name): record for record in graph.variable_records("variables")}
    local_variables = set(graph.collection("local_variables") or ())
    found = []
    partitions: dict[str, list[Restored]] = {}
    for name in graph.named(VARIABLE_OPS):
        dtype = dtype_of(attr(graph.nodes[name], "dtype").type).name
        shape = _variable_shape(graph, name)
        record = records.get(name)
        if record is not None and record.save_slice_info_def.full_name:
            info = record.save_slice_info_def
            box = tuple(map(Span, info.var_offset, info.var_shape))
            found.append(Restored(info.full_name, name, dtype, tuple(info.full_shape), box))
            continue
        by_own_name = Restored(name, name, dtype, shape)
        is_known = record is not None or name in saved
        if not is_known and shape and _PARTITION_SCOPE.search(name):
            partitions.setdefault(_PARTITION_SCOPE.sub("", name), []).append(by_own_name)
        elif name not in local_variables:
            found.append(by_own_name)
    for key, parts in partitions.items():
        parts.sort(key=lambda part: natural_key(part.node))
        found.extend(_as_slices(graph, key, parts, saved.get(key)))
    return found


def _as_slices(graph: Graph, key: str, parts: list[Restored], entry: Entry | None) -> list[Restored]:
    """A bare GraphDef has no slice records. Its `part_N` lie in order along the one axis that was cut."""
    shapes = [part.shape or () for part in parts]
    axis = _partition_axis(graph, key, shapes, entry)
    if not all(0 <= axis < len(shape) for shape in shapes):
        return parts
    full_shape = shape_of_a_row(shapes, axis)
    boxes = in_a_row(shapes, axis)
    return [Restored(key, part.node, part.dtype, full_shape, box) for part, box in zip(parts, boxes, strict=True)]


def _partition_axis(graph: Graph, key: str, shapes: list[Shape], entry: Entry | None) -> int:
    """The axis on which the shapes differ, or else the one along which the graph joins the parts, or else 0."""
    other_shapes = shapes if entry is None else [entry.shape]
    for other_shape in other_shapes:
        for axis, (size, other_size) in enumerate(zip(shapes[0], other_shape, strict=False)):
            if size != other_size:
                return axis
    for name in (f"{key}/concat/axis", f"{key}/ConcatPartitions/concat/axis"):
        if name in graph.nodes:
            values = attr(graph.nodes[name], "value").tensor.int_val
            return values[0] if values else 0
    return 0
