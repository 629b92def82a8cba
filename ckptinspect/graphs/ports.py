"""A graph's inputs and outputs, as far as it records them."""

from collections.abc import Mapping
from typing import NamedTuple

from ckptinspect.errors import CkptError, NotFoundError
from ckptinspect.graphs.nodes import (
    PLACEHOLDER_OPS,
    VARIABLE_OPS,
    Graph,
    attr,
    data_inputs,
    declared_shape,
    node_name,
    output_index,
    tensor_name,
)
from ckptinspect.protos import dtype_numbers
from ckptinspect.protos.messages import parse, partial_shape
from ckptinspect.protos.tensorflow_pb2 import AssetFileDef, NodeDef, TensorInfo
from ckptinspect.text import some_of, suggestion

DEFAULT_SIGNATURE = "serving_default"
_HUB_DEFAULT_SIGNATURE = "default"
_INIT_SIGNATURE = "__saved_model_init_op"
_INIT_COLLECTIONS = ("saved_model_main_op", "legacy_init_op")
_ASSET_COLLECTION = "saved_model_assets"
MAX_SIGNATURES_SHOWN = 12

# Ops through which a graph fetches its own data.
FEEDER_OPS = frozenset(
    {
        "InfeedDequeue",
        "InfeedDequeueTuple",
        "IteratorGetNext",
        "IteratorGetNextAsOptional",
        "IteratorGetNextSync",
        "MultiDeviceIteratorGetNextFromShard",
        "QueueDequeue",
        "QueueDequeueV2",
        "QueueDequeueMany",
        "QueueDequeueManyV2",
        "QueueDequeueUpTo",
        "QueueDequeueUpToV2",
        "ReaderRead",
        "ReaderReadV2",
        "ReaderReadUpToV2",
        "Unstage",
    }
)

# Attributes that list the dtype of each output, and attributes that give one dtype for all outputs.
_DTYPE_LIST_ATTRS = ("Tout", "output_types", "component_types")
_DTYPE_ATTRS = ("dtype", "DstT", "out_type", "output_type", "output_dtype", "Tout", "Tparams")
# By op and output index, the dtypes that the attribute `T` does not describe.
_FIXED_DTYPES = {
    ("ArgMax", 0): "int64",
    ("ArgMin", 0): "int64",
    ("Multinomial", 0): "int64",
    ("Where", 0): "int64",
    ("Rank", 0): "int32",
    ("Shape", 0): "int32",
    ("Size", 0): "int32",
    ("TopKV2", 1): "int32",
    ("AsString", 0): "string",
    ("All", 0): "bool",
    ("Any", 0): "bool",
    ("Equal", 0): "bool",
    ("Greater", 0): "bool",
    ("GreaterEqual", 0): "bool",
    ("InTopK", 0): "bool",
    ("InTopKV2", 0): "bool",
    ("IsFinite", 0): "bool",
    ("IsInf", 0): "bool",
    ("IsNan", 0): "bool",
    ("Less", 0): "bool",
    ("LessEqual", 0): "bool",
    ("LogicalAnd", 0): "bool",
    ("LogicalNot", 0): "bool",
    ("LogicalOr", 0): "bool",
    ("NotEqual", 0): "bool",
}
# Before this GraphDef version, a placeholder of unknown shape was written like a scalar.
_FIRST_VERSION_WITH_SCALAR_PLACEHOLDERS = 22


class Port(NamedTuple):
    """An input or an output. `name` is a node's name or a signature's key; `tensor` is what to feed or fetch."""

    name: str
    tensor: str
    dtype: str | None
    shape: list[int | None] | None
    op: str
    optional: bool = False


def port(graph: Graph, reference: str) -> Port:
    """Describe one tensor of the graph."""
    node = graph.nodes[node_name(reference)]
    index = output_index(reference)
    return Port(
        name=f"{node.name}:{index}" if index else node.name,
        tensor=tensor_name(reference),
        dtype=dtype_of(node, index),
        shape=_output_shape(graph, node, index),
        op=node.op,
        optional=node.op == "PlaceholderWithDefault",
    )


def _output_shape(graph: Graph, node: NodeDef, index: int) -> list[int | None] | None:
    """The shape that a placeholder declares, or else the one that TensorFlow inferred and recorded."""
    if node.op in PLACEHOLDER_OPS:
        declared = declared_shape(node)
        is_old_graph = graph.meta.graph_def.versions.producer < _FIRST_VERSION_WITH_SCALAR_PLACEHOLDERS
        is_ambiguous = is_old_graph and declared == []
        if declared is not None and not is_ambiguous:
            return declared
    shapes = attr(node, "_output_shapes").list.shape or attr(node, "output_shapes").list.shape
    return partial_shape(shapes[index]) if index < len(shapes) else None


def dtype_of(node: NodeDef, index: int) -> str | None:
    """The dtype of one of a node's outputs. None if its attributes do not show it."""
    for name in _DTYPE_LIST_ATTRS:
        numbers = attr(node, name).list.type
        if index < len(numbers):
            return dtype_numbers.dtype_of(numbers[index]).name
    for name in _DTYPE_ATTRS:
        dtype = _dtype_if_set(attr(node, name).type)
        if dtype is not None:
            return dtype
    return _FIXED_DTYPES.get((node.op, index)) or _dtype_if_set(attr(node, "T").type)


def _dtype_if_set(number: int) -> str | None:
    return dtype_numbers.dtype_of(number).name if number else None


def is_switch(found: Port) -> bool:
    """Whether it is an input such as `is_training` or `keep_prob`, which steers the model and is not its data."""
    if found.dtype == "bool":
        return found.shape is None or found.shape == []
    return found.shape == [] and found.dtype != "string"


def inputs_of(graph: Graph, outputs: list[str]) -> list[Port]:
    """What these outputs take from outside: data first, then switches, then what has a default."""
    needed = graph.ancestors(map(node_name, outputs), stop_ops=FEEDER_OPS)
    references = [name for name in graph.named(PLACEHOLDER_OPS) if name in needed]
    feeders = {name for name in needed if graph.ops[name] in FEEDER_OPS}
    if feeders:
        # A feeder has several outputs, and only those in use are inputs.
        used = {reference for name in needed - feeders for reference in data_inputs(graph.nodes[name])}
        references += sorted({tensor_name(reference) for reference in used if node_name(reference) in feeders})
    inputs = [port(graph, reference) for reference in references]
    return sorted(inputs, key=lambda found: (found.optional, is_switch(found)))


def signatures(graph: Graph) -> list[str]:
    """The names of the graph's signatures, without TensorFlow's internal ones."""
    return sorted(key for key in graph.meta.signature_def if not key.startswith("__"))


def default_signature(graph: Graph) -> str | None:
    """The signature that every command uses unasked. None if there is none, or if the user has to choose."""
    known = signatures(graph)
    for key in (DEFAULT_SIGNATURE, _HUB_DEFAULT_SIGNATURE):
        if key in known:
            return key
    if len(known) > 1:
        known = [key for key in known if _runs_the_model(graph, key)]
    return known[0] if len(known) == 1 else None


def _runs_the_model(graph: Graph, key: str) -> bool:
    """Whether a signature applies weights to inputs, unlike one that returns a step count or an initial state."""
    inputs, outputs = signature_ports(graph, key)
    needed = graph.upstream(node_name(output.tensor) for output in outputs if output.op)
    return bool(inputs) and not needed.isdisjoint(graph.named(VARIABLE_OPS))


def choose_signature(graph: Graph, wanted: str | None) -> str | None:
    """The wanted signature, or else the default one. None if the graph has no signatures."""
    known = signatures(graph)
    listed = some_of(known, MAX_SIGNATURES_SHOWN)
    if wanted is not None and wanted not in known:
        available = f"The model has {listed}." if known else "The model has no signatures."
        hint = f"{suggestion(wanted, known)} {available}".strip()
        raise NotFoundError(f"no signature is named '{wanted}'", where=graph.path, hint=hint)
    key = wanted or default_signature(graph)
    if known and key is None:
        raise CkptError(
            f"the model has several signatures: {listed}", where=graph.path, hint="Choose one with --signature."
        )
    return key


def signature_ports(graph: Graph, key: str) -> tuple[list[Port], list[Port]]:
    """A signature's inputs and outputs. A sparse or ragged tensor has no single name, and so an empty `tensor`."""
    signature = graph.meta.signature_def[key]
    return _described_ports(graph, signature.inputs), _described_ports(graph, signature.outputs)


def _described_ports(graph: Graph, infos: Mapping[str, TensorInfo]) -> list[Port]:
    ports = []
    for key in sorted(infos):
        info = infos[key]
        op = graph.ops.get(node_name(info.name), "")
        ports.append(
            Port(
                name=key,
                tensor=tensor_name(info.name) if info.name else "",
                dtype=_dtype_if_set(info.dtype),
                shape=partial_shape(info.tensor_shape) if info.HasField("tensor_shape") else None,
                op=op,
                optional=op == "PlaceholderWithDefault",
            )
        )
    return ports


def init_ops(graph: Graph) -> list[str]:
    """What a SavedModel's loader runs after restoring."""
    names: list[str] = []
    for collection in _INIT_COLLECTIONS:
        names.extend(graph.collection(collection) or ())
    if _INIT_SIGNATURE in graph.meta.signature_def:
        outputs = graph.meta.signature_def[_INIT_SIGNATURE].outputs
        names.extend(node_name(info.name) for info in outputs.values())
    return [name for name in names if name in graph.nodes]


def assets(graph: Graph) -> dict[str, str]:
    """By node, the file in a SavedModel's `assets` folder whose path the loader feeds to that node."""
    records = list(graph.meta.asset_file_def)
    if _ASSET_COLLECTION in graph.meta.collection_def:
        packed = graph.meta.collection_def[_ASSET_COLLECTION].any_list.value
        records.extend(parse(AssetFileDef, item.value) for item in packed)
    return {node_name(record.tensor_info.name): record.filename for record in records}
