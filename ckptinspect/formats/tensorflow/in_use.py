"""Which stored variables a model's own graph reads, and so must survive a strip whatever their role."""

from collections.abc import Iterator
from typing import NamedTuple

from ckptinspect.graphs.nodes import Graph, node_name
from ckptinspect.graphs.outputs import rank_outputs
from ckptinspect.graphs.ports import init_ops, signature_ports, signatures
from ckptinspect.graphs.saver import variable_keys
from ckptinspect.graphs.updates import is_update
from ckptinspect.model.table import TensorTable
from ckptinspect.protos.tensorflow_pb2 import SavedObjectGraph, TrackableObjectGraph


class TracedFunction(NamedTuple):
    """A function of a TF2 SavedModel."""

    # The attribute of the saved object that it is, or nothing.
    name: str
    keys: list[str]
    updates_variables: bool


def keys_read_by_outputs(graph: Graph, table: TensorTable) -> set[str]:
    if "train" in graph.meta.meta_info_def.tags:
        return set()
    outputs = []
    for signature in signatures(graph):
        _, ports = signature_ports(graph, signature)
        outputs += [node_name(port.tensor) for port in ports]
    if outputs:
        needed = graph.ancestors([*outputs, *init_ops(graph)])
    elif graph.meta.object_graph_def.nodes:
        return set()
    else:
        needed = graph.upstream(rank_outputs(graph).candidates)
    return {item.key for node, item in variable_keys(graph, table).items() if node in needed}


def traced_functions(graph: Graph, objects: TrackableObjectGraph) -> Iterator[TracedFunction]:
    saved = graph.meta.object_graph_def
    attribute_names = _attribute_names(saved)
    for name, function in saved.concrete_functions.items():
        bound = [objects.nodes[number] for number in function.bound_inputs if 0 <= number < len(objects.nodes)]
        keys = [attribute.checkpoint_key for node in bound for attribute in node.attributes]
        body = list(graph.functions[name].node_def) if name in graph.functions else []
        for called in graph.called_by(body):
            body.extend(graph.functions[called].node_def)
        yield TracedFunction(attribute_names.get(name, ""), keys, any(is_update(node.op) for node in body))


def _attribute_names(saved: SavedObjectGraph) -> dict[str, str]:
    """For each trace of a function of the root object, what that function is called."""
    names: dict[str, str] = {}
    if saved.nodes:
        for child in saved.nodes[0].children:
            if 0 <= child.node_id < len(saved.nodes):
                names.update(dict.fromkeys(saved.nodes[child.node_id].function.concrete_functions, child.local_name))
    return names
