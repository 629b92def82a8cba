"""What it means for the user that a graph's updates of variables are removed."""

import re
import shlex
from typing import NamedTuple

from ckptinspect.deploy.request import Request
from ckptinspect.deploy.training_checks import storage_behind
from ckptinspect.graphs.nodes import Graph, attr, data_inputs, node_name
from ckptinspect.graphs.training_ops import training_on_path
from ckptinspect.graphs.updates import is_update
from ckptinspect.text import plural, some_of

# The names that Keras 3 and `tf.random.Generator` give to the state of a random generator.
_SEED_NAME = re.compile(r"seed_generator|StateVar")
_WHOLE_READ_OPS = frozenset({"Identity", "ReadVariableOp"})
_WHOLE_ASSIGN_OPS = frozenset({"Assign", "AssignVariableOp"})


class _Update(NamedTuple):
    """A node that changes a variable at every call."""

    node: str
    variable: str


def lost_update_warnings(
    before: Graph, after: Graph, outputs: list[str], output_names: list[str], request: Request
) -> list[str]:
    """`before` still has its updates, and `outputs` are its tensors. `after` is what will run."""
    data_sources = before.upstream(map(node_name, outputs))
    state = []
    others = []
    for name in training_on_path(before, outputs).always:
        was_removed = is_update(before.ops.get(name, "")) and not is_update(after.ops.get(name, ""))
        if not was_removed:
            continue
        variable = storage_behind(before, before.nodes[name].input[0])
        is_handed_to_the_user = data_inputs(before.nodes[name])[-1] in request.outputs
        if variable is None:
            others.append(name)
        elif variable in data_sources:
            state.append(_Update(name, variable))
        elif not _is_seed(before, variable) and not is_handed_to_the_user:
            others.append(name)

    warnings = []
    if state:
        variables = dict.fromkeys(_variable_name(before, update.variable) for update in state)
        warning = (
            "The model is stateful, but without variables it restarts at every call from the saved value of "
            f"{some_of(variables)}."
        )
        if not request.for_one_run:
            unnamed_outputs = [] if request.outputs else output_names
            warning += " " + _advice(before, state, data_sources, unnamed_outputs)
        warnings.append(warning)
    if others:
        warnings.append(f"{plural(len(others), 'update')} of variables will no longer take effect: {some_of(others)}.")
    return warnings


def _variable_name(graph: Graph, variable: str) -> str:
    """In a SavedModel, the node's own name can be as vague as `Variable_1`."""
    return attr(graph.nodes[variable], "shared_name").s.decode(errors="replace") or variable


def _is_seed(graph: Graph, variable: str) -> bool:
    return bool(_SEED_NAME.search(_variable_name(graph, variable)))


def _advice(graph: Graph, state: list[_Update], data_sources: set[str], outputs: list[str]) -> str:
    """The options that make the state an input and an output, if each variable is read and assigned just once."""
    fallback = "To keep the state between calls, serve the model as a SavedModel."
    if len({update.variable for update in state}) < len(state):
        return fallback
    flags = []
    for name in outputs:
        flags += ["--output-node", name]
    for update in state:
        reads = [name for name in graph.consumers[update.variable] if name in data_sources]
        if len(reads) != 1 or graph.ops[reads[0]] not in _WHOLE_READ_OPS:
            return fallback
        if graph.ops[update.node] not in _WHOLE_ASSIGN_OPS:
            return fallback
        _target, new_value = data_inputs(graph.nodes[update.node])[:2]
        flags += ["--input-node", reads[0], "--output-node", new_value]
    return f"To feed the state and fetch its next value yourself, add: {shlex.join(flags)}"
