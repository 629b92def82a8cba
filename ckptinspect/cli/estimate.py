from typing import Any

import click

from ckptinspect.analysis.estimates import estimate
from ckptinspect.classify.optimizers import STYLES
from ckptinspect.cli import options
from ckptinspect.cli.output import emit, warn
from ckptinspect.render.estimates import estimates_view
from ckptinspect.scanner import scan


@click.command("estimate")
@click.argument("path", type=options.ANY_PATH, required=False)
@click.option("--params", metavar="COUNT", help="A count of float32 parameters, such as 7B, in place of PATH.")
@click.option(
    "--optimizer",
    "optimizers",
    multiple=True,
    metavar="NAME",
    help="An optimizer, with any variants: adam, adam+amsgrad, sgd+momentum, rmsprop+centered.",
)
@click.option("--style", type=click.Choice(list(STYLES)), help="Whose layout; by default the checkpoint's own.")
@click.option("--with-ema", is_flag=True, help="Keep a moving average of each trained weight.")
@options.cast
@click.option("--mixed-precision", is_flag=True, help="Train in mixed float16, with a loss scale.")
@click.option("--frozen", multiple=True, metavar="GLOB", help="Weights that will not train.")
@click.option("--max-to-keep", type=options.POSITIVE, metavar="N", help="Add the disk that N checkpoints take.")
@options.opening
@options.printing()
def command(
    path: str | None, step: int | None, engine: str, form: str, out: str | None, force: bool, **wanted: Any
) -> None:
    """Predict the size under each optimizer, with nothing trained.

    \b
    Examples:
      ckptinspect estimate --params 7B --max-to-keep 5
      ckptinspect estimate params.txt --optimizer adam --frozen 'bert/embeddings/*'
    """
    checkpoint = scan(path or ".", step=step, engine=engine) if path or wanted["params"] is None else None
    result = estimate(checkpoint, **wanted)
    warn(result.warnings)
    inputs = checkpoint.source.inputs if checkpoint else ()
    emit(estimates_view(result, wanted["max_to_keep"]), form, out, force, inputs)
