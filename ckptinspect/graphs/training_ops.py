"""Ops that belong in training only: variable updates, dropout, and batch normalization in training mode."""

import re
import struct
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from ckptinspect.graphs.nodes import (
    PLACEHOLDER_OPS,
    SWITCH_OPS,
    VARIABLE_OPS,
    Graph,
    attr,
    data_inputs,
    function_body,
    node_name,
    origin,
    origin_node,
    reach,
)
from ckptinspect.graphs.ports import Port, port
from ckptinspect.graphs.saver import CALL_OPS
from ckptinspect.graphs.seeds import advances_a_seed, takes_a_seed
from ckptinspect.graphs.updates import is_update
from ckptinspect.protos.dtype_numbers import dtype_of
from ckptinspect.protos.tensorflow_pb2 import FunctionDef, NodeDef

# The nodes of a graph or of a function, by name.
Body = Mapping[str, NodeDef]

# Ops whose value is decided only when the graph runs.
_RUN_TIME_OPS = PLACEHOLDER_OPS | SWITCH_OPS | VARIABLE_OPS
_VALUE_KEEPING_OPS = frozenset({"Identity", "Cast"})
_NOISE_SCALING_OPS = frozenset({"Add", "AddV2", "Mul"})
_BATCH_NORM_SCOPE = re.compile(r"(?i)batch_?norm|(?:^|[/_])bn")
_SCALAR_LAYOUTS = {"float32": struct.Struct("<f"), "bool": struct.Struct("?")}


class Training(NamedTuple):
    """The training ops on the way to some outputs.

    Attributes:
        always: Those that take effect in every run.
        gated: Those that a condition or an input can turn off.
        switches: The inputs that can turn them off.
    """

    always: list[str]
    gated: list[str]
    switches: list[str]


class _TrainingOp(NamedTuple):
    """A training op, and the `gates`: the run-time values that decide whether it has an effect."""

    name: str
    gates: list[str]


def training_on_path(graph: Graph, outputs: Iterable[str]) -> Training:
    """The training ops that run for these outputs, including those inside functions."""
    needed = graph.ancestors(map(node_name, outputs))
    top_level = {name: graph.nodes[name] for name in sorted(needed)}
    bodies = {name: _live_nodes(graph.functions[name]) for name in sorted(graph.called_by(top_level.values()))}
    uses_seeds = any(takes_a_seed(node.op) for body in (top_level, *bodies.values()) for node in body.values())
    always = []
    gated = []
    placeholders: set[str] = set()

    for found in _training_ops(top_level, uses_seeds):
        if found.gates:
            gated.append(found.name)
            placeholders.update(gate for gate in found.gates if graph.ops.get(gate) in PLACEHOLDER_OPS)
        else:
            always.append(found.name)

    always_called = _always_called(graph, top_level.values())
    for function_name, body in bodies.items():
        for found in _training_ops(body, uses_seeds):
            if function_name in always_called and not found.gates:
                always.append(found.name)
            else:
                gated.append(found.name)

    inputs = [port(graph, name) for name in sorted(placeholders)]
    return Training(always, gated, [found.name for found in inputs if _can_be_a_switch(found)])


def scalar_value(reference: str, body: Body, fed: Mapping[str, float] = {}, depth: int = 2) -> float | None:
    """The value of a constant, of a placeholder in `fed`, or of a difference of these.

    A dropout rate is made from a keep probability by a difference, and may be turned back by another.
    """
    node = origin_node(reference, body, _VALUE_KEEPING_OPS)
    if node is not None and node.name in fed:
        return fed[node.name]
    if node is None or node.op != "Sub" or not depth:
        return _scalar_constant(reference, body)
    operands = [scalar_value(operand, body, fed, depth - 1) for operand in data_inputs(node)]
    if len(operands) != 2:
        return None
    left, right = operands
    if left is None or right is None:
        return None
    return left - right


def _scalar_constant(reference: str, body: Body) -> float | None:
    """The value of a scalar float32 or bool constant. None for any other node."""
    node = origin_node(reference, body, _VALUE_KEEPING_OPS)
    if node is None or node.op != "Const":
        return None
    tensor = attr(node, "value").tensor
    layout = _SCALAR_LAYOUTS.get(dtype_of(tensor.dtype).name)
    if layout is None or tensor.tensor_shape.dim:
        return None
    if len(tensor.tensor_content) == layout.size:
        (value,) = layout.unpack(tensor.tensor_content)
        return float(value)
    values = tensor.float_val or tensor.bool_val
    return float(values[0]) if values else 0.0


def _can_be_a_switch(placeholder: Port) -> bool:
    """A flag or a rate is a scalar, or of unknown shape, and is not an integer."""
    is_integer = placeholder.dtype is not None and "int" in placeholder.dtype
    return not placeholder.shape and not is_integer


def _always_called(graph: Graph, nodes: Iterable[NodeDef]) -> set[str]:
    """The functions that run whenever these nodes do, unlike the branches of a condition or the body of a loop."""

    def plain_calls(callers: Iterable[NodeDef]) -> set[str]:
        names = {attr(caller, "f").func.name if caller.op in CALL_OPS else caller.op for caller in callers}
        return names & graph.functions.keys()

    return reach(plain_calls(nodes), lambda name: plain_calls(graph.functions[name].node_def))


def _live_nodes(function: FunctionDef) -> Body:
    """The nodes of a function that its results or its updates need."""
    body = function_body(function)
    update_names = [name for name, node in body.items() if is_update(node.op)]
    live = _dependencies(body, [*function.ret.values(), *update_names])
    return {name: node for name, node in body.items() if name in live}


def _dependencies(body: Body, references: Iterable[str]) -> set[str]:
    """The nodes behind these references and all that they need, a function's arguments included."""

    def inputs(name: str) -> Iterable[str]:
        return map(node_name, body[name].input) if name in body else ()

    return reach(map(node_name, references), inputs)


def _training_ops(body: Body, uses_seeds: bool) -> Iterator[_TrainingOp]:
    """Each update, dropout mask and batch normalization in training mode. A seed counts only where seeds are used."""
    factors: set[str] = set()
    floored: set[str] = set()
    for node in body.values():
        if node.op == "Mul":
            factors.update(node_name(origin(reference, body, {"Cast"})) for reference in node.input)
        elif node.op == "Floor" and node.input:
            floored.add(node_name(node.input[0]))

    for name, node in body.items():
        inputs = data_inputs(node)
        if not inputs or (not uses_seeds and advances_a_seed(node, body)):
            continue
        if is_update(node.op) or _is_training_batch_norm(node):
            yield _TrainingOp(name, _branch_gates(body, inputs[0]))
            continue
        # A dropout mask is `floor(keep_prob + noise)`, `noise >= rate` or `noise < keep_prob`.
        is_comparison = node.op in ("GreaterEqual", "Less")
        compares_for_a_mask = is_comparison and (name in factors or "dropout" in name.lower())
        if name in floored or compares_for_a_mask:
            rate = dropout_rate(body, inputs)
            if rate is not None and not drops_nothing(body, node, rate):
                yield _TrainingOp(name, _run_time_values(body, [rate]))


def _is_training_batch_norm(node: NodeDef) -> bool:
    if not node.op.startswith("FusedBatchNorm"):
        return False
    # Layer and instance normalization use this op too, always in training mode.
    scope, _, _ = node.name.rpartition("/")
    if not _BATCH_NORM_SCOPE.search(scope):
        return False
    return "is_training" not in node.attr or node.attr["is_training"].b


def _branch_gates(body: Body, reference: str) -> list[str]:
    """If a tensor enters a branch of a `tf.cond`, its Switch and the run-time values behind the condition."""
    switch = body.get(node_name(reference))
    if switch is None or switch.op not in SWITCH_OPS:
        return []
    condition = switch.input[1:2]  # empty in a damaged graph
    return [switch.name, *_run_time_values(body, condition)]


def _run_time_values(body: Body, references: Iterable[str]) -> list[str]:
    """The placeholders, variables, Switches and function arguments that these tensors depend on."""
    return [name for name in _dependencies(body, references) if name not in body or body[name].op in _RUN_TIME_OPS]


def dropout_rate(body: Body, inputs: list[str]) -> str | None:
    """Of two inputs, the one that is not random noise. None unless the other one is."""
    if len(inputs) != 2:
        return None
    rates = [reference for reference in inputs if not _is_noise(body, reference)]
    return rates[0] if len(rates) == 1 else None


def _is_noise(body: Body, reference: str) -> bool:
    source = origin_node(reference, body, _NOISE_SCALING_OPS)
    return source is not None and "RandomUniform" in source.op


def drops_nothing(body: Body, mask: NodeDef, rate: str, fed: Mapping[str, float] = {}) -> bool:
    """Whether a mask has a constant drop rate of 0, or in the other two forms, a keep probability of 1."""
    neutral_value = 0.0 if mask.op == "GreaterEqual" else 1.0
    return scalar_value(rate, body, fed) == neutral_value
