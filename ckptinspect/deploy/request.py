"""What the user asks of a graph, and which tensors the names in that request mean."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ckptinspect.deploy.draft import Draft
from ckptinspect.deploy.op_defs import find_op, output_arguments
from ckptinspect.errors import CkptError, NotFoundError
from ckptinspect.graphs.nodes import Graph, node_name, output_index, tensor_name
from ckptinspect.graphs.outputs import rank_outputs
from ckptinspect.graphs.ports import Port, choose_signature, default_signature, signature_ports
from ckptinspect.text import plural, some_of, suggestion

# How many names a message lists when the user may have to choose among them.
MAX_NAMES_SHOWN = 10

_NODE_OR_TENSOR = re.compile(r"[^:^]+(?::\d{1,9})?")


@dataclass(frozen=True)
class Request:
    """Which part of a graph to keep. Each name is a key of the signature, a node or a tensor.

    Attributes:
        outputs: What to compute. If empty, the signature's outputs, or else the ones that the graph shows.
        signature: Which signature's keys to use, if not the default one's.
        inputs: Tensors to be fed, whatever now produces them.
        constants: Tensors to be replaced by these values.
        allow_unsafe_ops: Whether to accept ops that touch files or call Python.
        for_one_run: If true, variables stay variables, and whatever a queue supplies becomes an input.
    """

    outputs: Sequence[str]
    signature: str | None
    inputs: Sequence[str]
    constants: Mapping[str, object]
    allow_unsafe_ops: bool
    for_one_run: bool


class Signature(NamedTuple):
    """The signature in use. If there is none, `key` is None and the lists are empty."""

    key: str | None
    inputs: list[Port]
    outputs: list[Port]


def requested_signature(graph: Graph, request: Request) -> Signature:
    """A user who names the outputs does not have to choose among several signatures."""
    names_only_outputs = bool(request.outputs) and not request.signature
    key = default_signature(graph) if names_only_outputs else choose_signature(graph, request.signature)
    if not key:
        return Signature(key=None, inputs=[], outputs=[])
    inputs, outputs = signature_ports(graph, key)
    return Signature(key, inputs, outputs)


def output_names(graph: Graph, request: Request, signature: Signature) -> tuple[list[str], list[str]]:
    """The names of the outputs, and a note on how they were chosen if the user did not name them."""
    notes = []
    if request.outputs:
        names = list(request.outputs)
    elif signature.key:
        names = [output.name for output in signature.outputs]
        notes.append(f"Used the signature {signature.key}.")
    else:
        names = _detected_outputs(graph, "--fetch" if request.for_one_run else "--output-node")
        notes.append(f"Used {some_of(names, MAX_NAMES_SHOWN)} as the output.")

    training_steps = sorted(set(map(node_name, names)).intersection(graph.collection("train_op") or ()))
    if training_steps:
        cause = f"{some_of(training_steps)} is the training step, not an output"
        raise CkptError(cause, where=graph.path, hint="Run `ckptinspect graph` to list the likely outputs.")
    return names, notes


def _detected_outputs(graph: Graph, option: str) -> list[str]:
    is_from_tensorflow_2 = bool(graph.meta.object_graph_def.nodes)
    if is_from_tensorflow_2:
        hint = "The model has no signature. Save it again with one."
    else:
        ranking = rank_outputs(graph)
        if ranking.clear:
            return ranking.clear
        if ranking.candidates:
            hint = f"The most likely outputs are {some_of(ranking.candidates, MAX_NAMES_SHOWN)}."
        else:
            hint = "Use `ckptinspect graph --find` to search the nodes."
    raise CkptError(f"the model's output is not clear, so you must name it with {option}", where=graph.path, hint=hint)


def resolve_tensor(draft: Draft, name: str, ports: Sequence[Port], moved_nodes: Mapping[str, str]) -> str:
    """The tensor that a name means: that of one of a signature's `ports`, or else one of the graph.

    `moved_nodes` has the new name of each node whose own name now belongs to a placeholder.
    """
    for port in ports:
        if name not in (port.name, f"{port.name}:0"):
            continue
        if not port.tensor:
            raise CkptError(f"{name} is sparse or ragged", where=draft.path, hint="Name its component tensors instead.")
        return port.tensor

    node = node_name(name)
    if node not in draft.nodes or not _NODE_OR_TENSOR.fullmatch(name):
        known = [*(port.name for port in ports), *draft.nodes]
        hint = (
            suggestion(name.removesuffix(":0"), known).strip() or "Run `ckptinspect graph` to list inputs and outputs."
        )
        raise NotFoundError(f"no node is named '{name}'", where=draft.path, hint=hint)
    producer = draft.nodes[moved_nodes.get(node, node)]
    if producer.op not in draft.functions and find_op(producer.op) is None:
        return tensor_name(name)  # a custom op is refused later, along with any other objections
    count = sum(len(argument.dtypes) for argument in output_arguments(draft, producer))
    if output_index(name) >= count:
        raise CkptError(f"{node} has {plural(count, 'output')}, so there is no tensor {name}", where=draft.path)
    return tensor_name(name)
