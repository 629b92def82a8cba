"""Filling lookup tables: by the graph's own ops, from the checkpoint, or from constants."""

from ckptinspect.deploy import session
from ckptinspect.deploy.draft import Draft
from ckptinspect.deploy.loading import Model
from ckptinspect.deploy.node_edits import Array, set_constant, set_op, set_placeholder
from ckptinspect.graphs.lookup_tables import FILE_TABLE_OPS, TABLE_INIT_OPS, table_of
from ckptinspect.graphs.nodes import Graph, attr, node_name, origin
from ckptinspect.graphs.saver import CALL_OPS, RESTORE_OPS, restored
from ckptinspect.model import dtypes
from ckptinspect.protos.dtype_numbers import number_of
from ckptinspect.protos.tensorflow_pb2 import NodeDef

# These give a reference to the table, where the V2 ops give a handle.
_REFERENCE_TABLE_OPS = frozenset(
    {"HashTable", "MutableHashTable", "MutableHashTableOfTensors", "MutableDenseHashTable"}
)


def table_initializers(draft: Draft, model: Model, needed: set[str], init_nodes: set[str] | None) -> list[str]:
    """One op to fill each table among the `needed` nodes. A mutable table is filled from the checkpoint.

    `init_nodes` is what a SavedModel's loader runs. If the graph does not say, it is None and any node may be chosen.
    """
    graph = draft.snapshot()
    tables = {table_of(graph, name) for name in needed if "Table" in graph.ops.get(name, "")}
    if not tables:
        return []

    initializers: dict[str, str] = {}
    for name in graph.named(TABLE_INIT_OPS | CALL_OPS):
        is_run_at_start = init_nodes is None or name in init_nodes
        if name in needed or not is_run_at_start:
            continue
        if _fills_a_table_without_restoring(graph, name):
            inputs = {table_of(graph, producer) for producer in graph.producers[name]}
            for table in tables & inputs:
                initializers.setdefault(table, name)

    for table, (keys, values, *_) in _saved_contents(model, graph, needed).items():
        node = draft.add(f"{table}/import")
        _set_table_import(draft, node, table, keys, values)
        initializers[table_of(graph, table)] = node.name
    return sorted(set(initializers.values()))


def _fills_a_table_without_restoring(graph: Graph, name: str) -> bool:
    ops = {node.op for node in graph.with_functions(graph.ancestors([name]))}
    return bool(ops & TABLE_INIT_OPS) and ops.isdisjoint(RESTORE_OPS)


def _saved_contents(model: Model, graph: Graph, needed: set[str]) -> dict[str, list[Array]]:
    """For each needed table that the checkpoint holds, its keys and then its values."""
    contents: dict[str, list[Array]] = {}
    for item in restored(model.graph):
        is_needed_table = item.node in needed and "Table" in graph.ops.get(item.node, "")
        if is_needed_table and model.has_tensor(item.key):
            contents.setdefault(item.node, []).append(model.read(item.key))
    return contents


def embed_vocabularies(draft: Draft) -> bool:
    """Give tables that are read from a file their contents as constants, and return whether there were any."""
    initializers = [node for node in draft.nodes.values() if node.op in FILE_TABLE_OPS]
    if not initializers:
        return False
    loaded = session.load_draft(draft)
    for initializer in initializers:
        table = draft.nodes[node_name(origin(initializer.input[0], draft.nodes))]
        keys, values = loaded.table_contents(table, initializer)
        order = keys.argsort()  # a hash table's own order changes from run to run
        _set_table_import(draft, initializer, table.name, keys[order], values[order])
    return True


def _set_table_import(draft: Draft, node: NodeDef, table: str, keys: Array, values: Array) -> None:
    """Make `node` fill a table from constants."""
    table_op = draft.nodes[table].op
    is_dense = "Dense" in table_op
    keys_node = _add_constant(draft, f"{node.name}/keys", keys, hide_shape=is_dense)
    values_node = _add_constant(draft, f"{node.name}/values", values, hide_shape=is_dense)
    op = "LookupTableImport" if table_op in _REFERENCE_TABLE_OPS else "LookupTableImportV2"
    inputs = [table, keys_node.name, values_node.name]
    set_op(node, op, inputs, Tin=attr(keys_node, "dtype"), Tout=attr(values_node, "dtype"))


def _add_constant(draft: Draft, name: str, value: Array, *, hide_shape: bool) -> NodeDef:
    """A dense table's buckets have a shape that the import op accepts, but that its shape check refuses."""
    dtype = dtypes.STRING if value.dtype == object else dtypes.named(value.dtype.name)
    constant = draft.add(name)
    set_constant(constant, value, dtype)
    if not hide_shape:
        return constant
    without_shape = draft.add(f"{constant.name}/any_shape")
    set_placeholder(without_shape, number_of(dtype), shape=None, default=[constant.name])
    return without_shape
