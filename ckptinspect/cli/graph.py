from typing import Any

import click

from ckptinspect.analysis.graph_summary import inspect_graph
from ckptinspect.cli import options
from ckptinspect.cli.output import emit
from ckptinspect.render.graph import graph_view
from ckptinspect.storage.paths import location_of


@click.command("graph")
@options.path
@options.signature
@click.option("--find", metavar="GLOB", help="List the nodes whose name or op matches.")
@click.option("--by", type=click.Choice(["op", "scope"]), help="Show where the graph's bytes go.")
@click.option("--depth", type=options.POSITIVE, default=1, metavar="N", help="Scope levels.")
@options.top
@options.step
@options.printing()
def command(path: str, form: str, out: str | None, force: bool, **wanted: Any) -> None:
    """Find a graph's inputs and likely outputs.

    PATH is a checkpoint with a .meta, a .pb, a .pbtxt or a SavedModel.

    \b
    Examples:
      ckptinspect graph model.ckpt
      ckptinspect graph model.pb --by op --top 10
    """
    summary = inspect_graph(path, **wanted)
    emit(graph_view(summary, wanted["find"], wanted["by"]), form, out, force, [location_of(summary.graph)])
