"""Lookup tables, and whether a graph fills them."""

from collections.abc import Iterable

from ckptinspect.graphs.nodes import Graph, attr, node_name, origin
from ckptinspect.graphs.saver import CALL_OPS, TABLE_IMPORT_OPS

FILE_TABLE_OPS = frozenset({"InitializeTableFromTextFile", "InitializeTableFromTextFileV2"})
TABLE_INIT_OPS = (
    TABLE_IMPORT_OPS | FILE_TABLE_OPS | {"InitializeTable", "InitializeTableV2", "InitializeTableFromDataset"}
)
_STATIC_TABLE_OPS = frozenset({"HashTable", "HashTableV2"})


def table_of(graph: Graph, reference: str) -> str:
    """The name of the table that a tensor refers to. Nodes with the same `shared_name` refer to the same table."""
    name = node_name(origin(reference, graph.nodes))
    if name not in graph.nodes:
        return name
    shared_name = attr(graph.nodes[name], "shared_name").s
    return shared_name.decode("utf-8", "replace") or name


def empty_tables(graph: Graph, outputs: Iterable[str], init_roots: Iterable[str] | None) -> list[str]:
    """Tables that the outputs read and nothing fills. With `init_roots`, only what those run counts."""
    scope = graph.nodes.keys() if init_roots is None else graph.ancestors(init_roots)
    filled: set[str] = set()
    for name in graph.named(TABLE_INIT_OPS | CALL_OPS):
        if name in scope and _fills_a_table(graph, name):
            filled.update(table_of(graph, producer) for producer in graph.producers[name])
    needed = graph.ancestors(map(node_name, outputs))
    tables_in_use = [name for name in graph.named(_STATIC_TABLE_OPS) if name in needed]
    return [name for name in tables_in_use if table_of(graph, name) not in filled]


def _fills_a_table(graph: Graph, name: str) -> bool:
    return any(node.op in TABLE_INIT_OPS for node in graph.with_functions([name]))
