from typing import Any

import click

from ckptinspect.api.looking import inspect_graph
from ckptinspect.choices import NodeGrouping
from ckptinspect.cli import options
from ckptinspect.cli.output import emit


@click.command("graph")
@options.path
@options.signature
@click.option("--find", metavar="GLOB", help="List the nodes whose name or op matches this pattern.")
@click.option("--by", type=options.choice(NodeGrouping), help="Show the size of the graph, grouped by op or by scope.")
@click.option(
    "--depth",
    type=options.POSITIVE,
    default=1,
    metavar="N",
    help="The number of scope levels to show with --by scope. Default: 1.",
)
@options.top
@options.step
@options.printing()
def command(path: str, form: str, out: str | None, force: bool, **arguments: Any) -> None:
    """Find a graph's inputs and likely outputs.

    PATH is a checkpoint with a .meta, a .pb, a .pbtxt or a SavedModel.

    \b
    Examples:
      ckptinspect graph model.ckpt
      ckptinspect graph model.pb --by op --top 10
    """
    from ckptinspect.discovery.protected import protected_files
    from ckptinspect.render.graph import graph_view

    summary = inspect_graph(path, **arguments)
    inputs = protected_files(out, [path, summary.graph])
    emit(graph_view(summary, arguments["find"], arguments["by"]), form, out, force, inputs)
