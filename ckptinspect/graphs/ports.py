"""A graph's inputs and outputs, as far as it records them."""

from typing import NamedTuple

from ckptinspect.errors import CkptError, NotFoundError
from ckptinspect.formats import dtypes, protos
from ckptinspect.graphs.graph import PLACEHOLDER_OPS, Graph, attr, declared_type, node_name, output_index, tensor_name
from ckptinspect.text import some_of, suggestion

DEFAULT_SIGNATURE, INIT_SIGNATURE = "serving_default", "__saved_model_init_op"
# Ops through which a graph fetches its own data.
FEEDER_OPS = frozenset(
    {f"{op}{version}" for op in ("QueueDequeue", "QueueDequeueMany", "QueueDequeueUpTo") for version in ("", "V2")}
    | {"ReaderRead", "ReaderReadV2", "ReaderReadUpToV2", "IteratorGetNext", "IteratorGetNextSync", "Unstage"}
    | {"MultiDeviceIteratorGetNextFromShard", "IteratorGetNextAsOptional", "InfeedDequeue", "InfeedDequeueTuple"}
)
_BOOLEAN_OPS = frozenset(
    {"Equal", "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual", "LogicalAnd", "LogicalOr", "LogicalNot"}
    | {"All", "Any", "InTopK", "InTopKV2", "IsNan", "IsInf", "IsFinite"}
)
# Ops with several outputs, or an output that their `T` does not describe.
_OUTPUT_TYPES = {
    "ArgMax": ("int64",),
    "ArgMin": ("int64",),
    "Where": ("int64",),
    "Multinomial": ("int64",),
    "AsString": ("string",),
    "TopKV2": (None, "int32"),
    **dict.fromkeys(("Shape", "Size", "Rank"), ("int32",)),
    **dict.fromkeys(_BOOLEAN_OPS, ("bool",)),
}
# Before this GraphDef version, a placeholder of unknown shape was written like a scalar.
_FIRST_WITH_SCALAR_PLACEHOLDERS = 22


class Port(NamedTuple):
    """`name` is a node's name or a signature's key; `tensor` is what to feed or fetch."""

    name: str
    tensor: str
    dtype: str | None
    shape: list[int | None] | None
    op: str
    optional: bool = False


def port(graph: Graph, reference: str) -> Port:
    node, index = graph.nodes[node_name(reference)], output_index(reference)
    shapes = attr(node, "_output_shapes").list.shape or attr(node, "output_shapes").list.shape
    shape = protos.partial_shape(shapes[index]) if index < len(shapes) else None
    if node.op in PLACEHOLDER_OPS:
        declared = declared_type(node)[1]
        ambiguous = declared == [] and graph.meta.graph_def.versions.producer < _FIRST_WITH_SCALAR_PLACEHOLDERS
        shape = shape if declared is None or ambiguous else declared
    name = f"{node.name}:{index}" if index else node.name
    optional = node.op == "PlaceholderWithDefault"
    return Port(name, tensor_name(reference), dtype_of(node, index), shape, node.op, optional)


def dtype_of(node: protos.Message, index: int) -> str | None:
    for name in ("Tout", "output_types", "component_types"):
        if index < len(types := attr(node, name).list.type):
            return dtypes.name_of(types[index])
    for name in ("dtype", "DstT", "out_type", "output_type", "output_dtype", "Tout", "Tparams"):
        if number := attr(node, name).type:
            return dtypes.name_of(number)
    fixed = _OUTPUT_TYPES.get(node.op, ())[index : index + 1]
    number = attr(node, "T").type
    return (fixed[0] if fixed else None) or (dtypes.name_of(number) if number else None)


def signatures(graph: Graph) -> list[str]:
    return sorted(key for key in graph.meta.signature_def if not key.startswith("__"))


def choose_signature(graph: Graph, wanted: str | None) -> str | None:
    known = signatures(graph)
    if wanted is not None and wanted not in known:
        there = f"It has {some_of(known, 12)}." if known else "It has none."
        raise NotFoundError(f"{graph.path}: no signature is named '{wanted}'.{suggestion(wanted, known)} {there}")
    if wanted is None and len(known) > 1 and DEFAULT_SIGNATURE not in known:
        raise CkptError(f"{graph.path}: has several signatures: {some_of(known, 12)}. Pick one with --signature.")
    return wanted or (DEFAULT_SIGNATURE if DEFAULT_SIGNATURE in known else next(iter(known), None))


def signature_ports(graph: Graph, key: str) -> tuple[list[Port], list[Port]]:
    """A sparse or ragged tensor has no one name, and so an empty `tensor`."""

    def ports(infos: protos.Message) -> list[Port]:
        return [
            Port(
                name=name,
                tensor=info.name and tensor_name(info.name),
                dtype=dtypes.name_of(info.dtype) if info.dtype else None,
                shape=protos.partial_shape(info.tensor_shape) if info.HasField("tensor_shape") else None,
                op=(op := graph.ops.get(node_name(info.name), "")),
                optional=op == "PlaceholderWithDefault",
            )
            for name, info in sorted(infos.items())
        ]

    signature = graph.meta.signature_def[key]
    return ports(signature.inputs), ports(signature.outputs)


def init_ops(graph: Graph) -> list[str]:
    """What a SavedModel's loader runs after restoring."""
    names = [n for key in ("saved_model_main_op", "legacy_init_op") for n in graph.collection(key) or ()]
    if INIT_SIGNATURE in graph.meta.signature_def:
        names += [node_name(info.name) for info in graph.meta.signature_def[INIT_SIGNATURE].outputs.values()]
    return [name for name in names if name in graph.nodes]


def assets(graph: Graph) -> dict[str, str]:
    """The file in a SavedModel's `assets` whose path the loader feeds to each of these nodes."""
    collections = graph.meta.collection_def
    packed = collections["saved_model_assets"].any_list.value if "saved_model_assets" in collections else ()
    listed = [*graph.meta.asset_file_def, *(protos.parse("AssetFileDef", item.value) for item in packed)]
    return {node_name(asset.tensor_info.name): asset.filename for asset in listed}


def inputs_of(graph: Graph, outputs: list[str]) -> list[Port]:
    """What these outputs take from outside: data first, then switches, then what has a default."""
    needed = graph.ancestors(map(node_name, outputs), FEEDER_OPS)
    stop = {name for name in needed if graph.ops[name] in FEEDER_OPS}
    references = [name for name in graph.named(PLACEHOLDER_OPS) if name in needed]
    if stop:
        consumed = (ref for name in needed - stop for ref in graph.nodes[name].input if not ref.startswith("^"))
        references += sorted({tensor_name(ref) for ref in consumed if node_name(ref) in stop})
    return sorted((port(graph, ref) for ref in references), key=lambda p: (p.optional, is_switch(p)))


def is_switch(found: Port) -> bool:
    """An input such as `is_training` or `keep_prob`, which steers the model and is not its data."""
    return (found.shape == [] and found.dtype != "string") or (found.dtype == "bool" and not found.shape)
