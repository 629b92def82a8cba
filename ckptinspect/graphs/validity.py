"""Why TensorFlow would refuse to import a graph, found without TensorFlow. Shapes are not inferred."""

import re
from collections import Counter
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from ckptinspect.graphs.nodes import Graph, attr, data_inputs, node_name, output_index
from ckptinspect.graphs.op_table import Argument, Op, op_table
from ckptinspect.protos.dtype_numbers import dtype_of
from ckptinspect.protos.tensorflow_pb2 import DataType, NodeDef
from ckptinspect.text import plural

_NODE_NAME = re.compile(r"[A-Za-z0-9.][A-Za-z0-9_./>-]*")
_COLOCATION_PREFIX = b"loc:@"
# The number of a reference type, such as DT_FLOAT_REF, is that of its plain type plus this.
_REF_OFFSET = DataType.DT_FLOAT_REF - DataType.DT_FLOAT
# A damaged file can give a node any number of tensors.
_MOST_TENSORS = 1 << 16


class Flaw(NamedTuple):
    """`cause` continues a sentence that starts with the node's name."""

    node: str
    cause: str


class _Types(NamedTuple):
    """The dtype number of each of a node's inputs and outputs."""

    inputs: list[int]
    outputs: list[int]


def unknown_ops(graph: Graph) -> dict[str, list[str]]:
    """By op that is neither TensorFlow's nor one of the graph's functions, the nodes that have it."""
    known = op_table().ops.keys() | graph.functions.keys()
    found: dict[str, list[str]] = {}
    for nodes in (graph.meta.graph_def.node, *(function.node_def for function in graph.functions.values())):
        for node in nodes:
            if node.op not in known:
                found.setdefault(node.op, []).append(node.name)
    return found


def import_flaws(graph: Graph) -> list[Flaw]:
    """What `tf.import_graph_def` rejects, even with every custom op loaded."""
    counts = Counter(node.name for node in graph.meta.graph_def.node)
    flaws = [Flaw(name, f"is the name of {count} nodes") for name, count in counts.items() if count > 1]
    types = {}
    for name, node in graph.nodes.items():
        flaws += [Flaw(name, cause) for cause in _name_flaws(graph, node)]
        op = op_table().ops.get(node.op)
        if op is None:
            continue
        missing = [required for required in op.get("required", ()) if required not in node.attr]
        if missing:
            flaws.append(Flaw(name, f"is missing the attribute {missing[0]}"))
        elif "removed" in op and graph.meta.graph_def.versions.producer >= op["removed"]:
            flaws.append(Flaw(name, f"has the op {node.op}, which was removed before this graph's version"))
        elif (found := _types_of(node, op)) is not None:
            types[name] = found
    for name in types:
        flaws += [Flaw(name, cause) for cause in _edge_flaws(graph.nodes[name], types)]
    return flaws + _cycle_flaws(graph)


def _name_flaws(graph: Graph, node: NodeDef) -> Iterator[str]:
    """In the node's own name, and in those by which it refers to others."""
    if not _NODE_NAME.fullmatch(node.name):
        yield "is not a valid name"
    follows_control_input = False
    for reference in node.input:
        if node_name(reference) not in graph.nodes:
            yield f"has the input {reference}, which is not in the graph"
        if reference.startswith("^"):
            follows_control_input = True
        elif follows_control_input:
            yield f"has the data input {reference} after a control input"
    for group in attr(node, "_class").list.s:
        other = group.removeprefix(_COLOCATION_PREFIX).decode(errors="replace")
        if group.startswith(_COLOCATION_PREFIX) and other not in graph.nodes:
            yield f"is colocated with {other}, which is not in the graph"


def _types_of(node: NodeDef, op: Op) -> _Types | None:
    """None if the node has too many tensors to list."""
    sides = []
    for arguments in (op.get("inputs", ()), op.get("outputs", ())):
        dtypes: list[int] = []
        for argument in arguments:
            count = _numbers(node, op, argument["number_attr"])[0] if "number_attr" in argument else 1
            if count > _MOST_TENSORS:
                return None
            dtypes += _argument_dtypes(node, op, argument) * count
        sides.append(dtypes)
    return _Types(*sides)


def _argument_dtypes(node: NodeDef, op: Op, argument: Argument) -> list[int]:
    if "type_list_attr" in argument:
        name = argument["type_list_attr"]
        dtypes: list[int] = list(node.attr[name].list.type) if name in node.attr else _numbers(node, op, name)
    elif "type_attr" in argument:
        dtypes = _numbers(node, op, argument["type_attr"])
    else:
        dtypes = [argument["type"]]
    return [dtype + _REF_OFFSET for dtype in dtypes] if "is_ref" in argument else dtypes


def _numbers(node: NodeDef, op: Op, name: str) -> list[int]:
    """The dtype or the count that an attribute holds, or else its default."""
    if name in node.attr:
        value = node.attr[name]
        return [value.type or value.i]
    default = op["defaults"][name]
    return default if isinstance(default, list) else [default]


def _edge_flaws(node: NodeDef, types: dict[str, _Types]) -> Iterator[str]:
    references = data_inputs(node)
    expected = types[node.name].inputs
    if len(references) != len(expected):
        yield f"has {plural(len(references), 'input')}, but {node.op} takes {len(expected)}"
        return
    for reference, wanted in zip(references, expected, strict=True):
        producer = types.get(node_name(reference))
        if producer is None:
            continue
        index = output_index(reference)
        if index >= len(producer.outputs):
            yield f"has the input {reference}, from a node with {plural(len(producer.outputs), 'output')}"
            continue
        given = producer.outputs[index]
        # A variable can stand in for its value, but not the other way round.
        if given in (wanted, wanted + _REF_OFFSET):
            continue
        if wanted == given + _REF_OFFSET:
            yield f"needs a variable, but {reference} is not one"
        else:
            yield f"needs {_dtype_name(wanted)}, but {reference} is {_dtype_name(given)}"


def _dtype_name(number: int) -> str:
    return dtype_of(number % _REF_OFFSET).name


def _cycle_flaws(graph: Graph) -> list[Flaw]:
    """Only a loop may lead back, from its NextIteration to its Merge."""
    back_edges = set(graph.named({"NextIteration", "RefNextIteration"}))
    sorter: TopologicalSorter[str] = TopologicalSorter()
    for name, node in graph.nodes.items():
        inputs = [node_name(reference) for reference in node.input]
        if node.op in ("Merge", "RefMerge", "_XlaMerge"):
            inputs = [other for other in inputs if other not in back_edges]
        sorter.add(name, *inputs)
    try:
        sorter.prepare()
    except CycleError as error:
        return [Flaw(error.args[1][0], "depends on itself")]
    return []
