"""The `freeze` command that a finding offers as its fix."""

from ckptinspect.checks.context import Context
from ckptinspect.graphs.nodes import Graph, node_name
from ckptinspect.graphs.outputs import rank_outputs
from ckptinspect.graphs.ports import FEEDER_OPS, default_signature, inputs_of, signatures
from ckptinspect.graphs.switches import inference_values
from ckptinspect.graphs.training_ops import training_on_path
from ckptinspect.graphs.unsafe_ops import is_unsafe


def freeze_advice(context: Context, graph: Graph, outputs: list[str], otherwise: str) -> str:
    """A command with every option that this graph needs. Returns `otherwise` if some of them are unknown."""
    training = training_on_path(graph, outputs)
    values = inference_values(graph, training)
    if len(values) < len(training.switches) or (training.gated and not values):
        return otherwise
    needed = graph.ancestors(map(node_name, outputs), stop_ops=FEEDER_OPS)
    if any(is_unsafe(node) for node in graph.with_functions(needed) if node.op not in FEEDER_OPS):
        return otherwise

    options = []
    if signatures(graph):
        if default_signature(graph) is None:
            return otherwise
    elif not rank_outputs(graph).clear:
        options += ["--output-node", outputs[0].removesuffix(":0")]
    for port in inputs_of(graph, outputs):
        if port.op in FEEDER_OPS:
            options += ["--input-node", port.name]
    for name, value in values.items():
        options += ["--const", f"{name}={value}"]
    return context.writing_command("freeze", *options, suffix=".pb")
