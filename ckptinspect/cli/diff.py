from typing import Any

import click

from ckptinspect.analysis.difference import diff
from ckptinspect.classify.inventory import classify
from ckptinspect.cli import options
from ckptinspect.cli.output import emit, progress_bar, verdict, warn
from ckptinspect.readers.expectation import open_side
from ckptinspect.render.difference import difference_view


@click.command("diff")
@click.argument("a", type=options.ANY_PATH)
@click.argument("b", type=options.ANY_PATH)
@click.option("--values", is_flag=True, help="Compare the values too.")
@click.option("--atol", type=float, default=0.0, help="Values count as equal within atol + rtol * |b|.")
@click.option("--rtol", type=float, default=0.0, help="See --atol.")
@options.ema
@options.rename
@options.filters
@options.engine
@options.printing()
def command(a: str, b: str, engine: str, form: str, out: str | None, force: bool, **wanted: Any) -> None:
    """Compare two checkpoints, or one with what a graph restores.

    A side may be a .meta or a graph. --rename applies to A. Exits 1 if they differ.

    \b
    Examples:
      ckptinspect diff pretrained.ckpt new_model.meta
      ckptinspect diff run/model.ckpt-0 run/model.ckpt-900 --values
    """
    ours, theirs = classify(open_side(a, engine)), classify(open_side(b, engine))
    with progress_bar("Comparing") as progress:
        difference = diff(ours, theirs, progress=progress, **wanted)
    warn(difference.warnings)
    with verdict(difference.equal):
        emit(difference_view(difference), form, out, force, ours.source.inputs + theirs.source.inputs)
