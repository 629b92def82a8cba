"""Which stored variables a model's own graph reads, and so must survive a strip whatever their role."""

from collections.abc import Container, Iterator

from ckptinspect.graphs.nodes import node_name
from ckptinspect.graphs.outputs import rank_outputs
from ckptinspect.graphs.ports import init_ops, signature_ports, signatures
from ckptinspect.graphs.saver import variable_keys
from ckptinspect.graphs.updates import is_update
from ckptinspect.readers.source import Source


def keys_in_use(source: Source) -> set[str]:
    keys = {key for _, bound, trains in _functions(source) if not trains for key in bound}
    has_graph = source.format == "saved-model" or (source.graph_file and source.graph_file.name.endswith(".meta"))
    for graph in source.graphs() if has_graph else ():
        if "train" in graph.meta.meta_info_def.tags:
            continue
        if outputs := [node_name(p.tensor) for key in signatures(graph) for p in signature_ports(graph, key)[1]]:
            needed = graph.ancestors([*outputs, *init_ops(graph)])
        else:
            needed = graph.upstream([] if graph.meta.object_graph_def.nodes else rank_outputs(graph).candidates)
        keys |= {item.key for node, item in variable_keys(graph, source.entries).items() if node in needed}
    return keys


def training_functions(source: Source, gone: Container[str]) -> list[str]:
    """Those of the saved object's own functions that update variables, and need some that are gone."""
    return [name for name, bound, trains in _functions(source) if name and trains and any(k in gone for k in bound)]


def _functions(source: Source) -> Iterator[tuple[str, list[str], bool]]:
    """Each traced function of a TF2 SavedModel: its name on the root if it has one, its keys, and if it writes."""
    if source.format != "saved-model" or source.object_graph is None:
        return
    graph = source.graphs()[0]
    saved, stored = graph.meta.object_graph_def, source.object_graph.nodes
    children = [
        child for child in (saved.nodes[0].children if saved.nodes else ()) if 0 <= child.node_id < len(saved.nodes)
    ]
    public = {name: c.local_name for c in children for name in saved.nodes[c.node_id].function.concrete_functions}
    for name, function in saved.concrete_functions.items():
        keys = [a.checkpoint_key for n in function.bound_inputs if 0 <= n < len(stored) for a in stored[n].attributes]
        body = list(graph.functions[name].node_def) if name in graph.functions else []
        body += [node for called in graph.called_by(body) for node in graph.functions[called].node_def]
        yield public.get(name, ""), keys, any(is_update(node.op) for node in body)
