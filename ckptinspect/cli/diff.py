from typing import Any

import click

from ckptinspect.api.comparing import diff
from ckptinspect.choices import DiffOrder, Engine, words_of
from ckptinspect.cli import options
from ckptinspect.cli.output import emit, progress_bar, verdict, warn


@click.command("diff")
@click.argument("a", type=options.ANY_PATH)
@click.argument("b", type=options.ANY_PATH)
@click.option("--values", is_flag=True, help="Also compare the values. Default: compare only names, shapes and dtypes.")
@click.option(
    "--atol",
    type=float,
    default=0.0,
    help="The absolute tolerance. Values count as equal within atol + rtol * |b|. Default: 0.",
)
@click.option("--rtol", type=float, default=0.0, help="The relative tolerance; see --atol. Default: 0.")
@click.option(
    "--ignore-dtype",
    is_flag=True,
    help="Accept a different dtype if the values are within the tolerances. Implies --values.",
)
@click.option(
    "--sort",
    type=click.Choice(words_of(DiffOrder)),
    default="name",
    help="The order of the rows. 'change' puts the largest relative change first, and implies --values. Default: name.",
)
@options.ema
@options.rename
@options.filters
@options.engine
@options.printing()
def command(a: str, b: str, engine: Engine, form: str, out: str | None, force: bool, **arguments: Any) -> None:
    """Compare two checkpoints, or a checkpoint and a graph.

    A or B can be a .meta or another graph file: then the variables that it restores are compared.
    --rename applies to A. The exit code is 1 if they differ.

    \b
    Examples:
      ckptinspect diff pretrained.ckpt new_model.meta
      ckptinspect diff run/model.ckpt-0 run/model.ckpt-900 --values --sort change
      ckptinspect diff model.keras model-int8.keras --ignore-dtype --atol 0.01
    """
    from ckptinspect.discovery.graph_files import scan_side
    from ckptinspect.discovery.protected import protected_files
    from ckptinspect.render.difference import difference_view

    ours = scan_side(a, engine=engine)
    theirs = scan_side(b, engine=engine)
    with progress_bar("Comparing") as progress:
        difference = diff(ours, theirs, progress=progress, **arguments)
    warn(difference.warnings)
    with verdict(difference.equal):
        view = difference_view(difference, ours.naming.separator)
        inputs = ours.source.inputs + theirs.source.inputs + protected_files(out, [a, b])
        emit(view, form, out, force, inputs)
