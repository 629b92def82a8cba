"""Where the names of the files that a graph opens come from."""

from collections.abc import Iterator

from ckptinspect.formats.protos import Message
from ckptinspect.graphs.graph import (
    Graph,
    attr,
    data_inputs,
    function_references,
    node_name,
    origin,
    reach,
)
from ckptinspect.graphs.hazards import FILE_TABLE_OPS, is_unsafe
from ckptinspect.graphs.ports import assets


def without_foreign_files(graph: Graph) -> set[str]:
    """Nodes that could open a file, and open none or only one of the model's own assets."""
    own = set(assets(graph))
    for name in graph.named({"AssignVariableOp"}) if own else ():  # TF2 keeps an asset's path in a variable
        inputs = data_inputs(graph.nodes[name])
        if inputs and node_name(origin(inputs[-1], graph.nodes)) in own:
            own.add(node_name(inputs[0]))
    bodies = {"": graph.nodes, **{name: {n.name: n for n in f.node_def} for name, f in graph.functions.items()}}
    callers: dict[str, list[tuple[str, Message]]] = {}
    for where, body in bodies.items():
        for node in body.values():
            for called in (node.op, *(reference.name for reference in function_references(node))):
                callers.setdefault(called, []).append((where, node))

    def source_of(where: str, reference: str) -> tuple[str, str]:
        return where, node_name(origin(reference, bodies[where], {"Identity", "ReadVariableOp"}))

    def passed_to(place: tuple[str, str]) -> Iterator[tuple[str, str]]:
        """What each caller gives for a function's argument. A call's last inputs are the arguments."""
        where, name = place
        arguments = [argument.name for argument in graph.functions[where].signature.input_arg] if where else []
        for outer, call in callers.get(where, ()) if name in arguments else ():
            if (number := len(given := data_inputs(call)) - len(arguments) + arguments.index(name)) >= 0:
                yield source_of(outer, given[number])

    def is_harmless(where: str, name: str) -> bool:
        if (node := bodies[where].get(name)) is None:
            return bool(where and own)  # an argument: its callers are judged, and the loader passes only assets
        text = attr(node, "value").tensor
        is_empty = node.op == "Const" and not any(text.string_val) and not text.tensor_content
        return is_empty or (not where and name in own)

    verdicts: dict[str, bool] = {}
    for where, body in bodies.items():
        for name, node in body.items():
            if (node.op in FILE_TABLE_OPS or node.op.startswith("CacheDataset")) and len(node.input) > 1:
                sources = reach([source_of(where, node.input[1])], passed_to)
                verdicts[name] = verdicts.get(name, True) and all(is_harmless(*source) for source in sources)
            elif is_unsafe(node):
                verdicts[name] = False
    return {name for name, harmless in verdicts.items() if harmless}
