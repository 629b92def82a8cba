"""Rules about whether TensorFlow can import a graph."""

from collections.abc import Iterator

from ckptinspect.checks.context import Context, check
from ckptinspect.checks.hits import Hit, Hits, listed
from ckptinspect.graphs.op_table import op_table
from ckptinspect.graphs.validity import import_flaws, unknown_ops
from ckptinspect.rules import Rule


@check(Rule.INVALID_GRAPH)
def invalid_graph(context: Context) -> Iterator[Hits]:
    hits: dict[str, Hit] = {}
    for graph in context.graphs:
        for flaw in import_flaws(graph):
            hits.setdefault(flaw.node, Hit(flaw.node, f"{flaw.node} ({flaw.cause})"))
    fix = "Freeze the model again from its checkpoint." if context.source.holds_constants else "Save the model again."
    yield listed("TensorFlow cannot import the graph, because of {count}", "node", hits.values(), fix)


@check(Rule.UNKNOWN_OP)
def unknown_op(context: Context) -> Iterator[Hits]:
    hits: dict[str, Hit] = {}
    for graph in context.graphs:
        for op, nodes in unknown_ops(graph).items():
            hits.setdefault(op, Hit(op, f"{op} (in {nodes[0]})"))
    if hits:
        sentence = f"The graph uses {{count}} that TensorFlow {op_table().release} does not have"
        fix = (
            "Import the library that defines these ops before loading, "
            "or use the TensorFlow version that wrote the graph."
        )
        yield listed(sentence, "op", hits.values(), fix)
