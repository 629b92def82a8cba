from typing import Any

import click

from ckptinspect.api.looking import estimate
from ckptinspect.api.opening import scan
from ckptinspect.choices import Engine, EstimateCast, StyleName
from ckptinspect.cli import options
from ckptinspect.cli.output import emit, warn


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
@click.option(
    "--style",
    type=options.choice(StyleName),
    help="The framework whose optimizers to assume. Default: the checkpoint's.",
)
@click.option("--with-ema", is_flag=True, help="Keep a moving average of each trained weight.")
@options.cast(EstimateCast)
@click.option("--mixed-precision", is_flag=True, help="Train in mixed float16, with a loss scale.")
@click.option("--frozen", multiple=True, metavar="GLOB", help="Weights that will not train.")
@click.option("--max-to-keep", type=options.POSITIVE, metavar="N", help="Add the disk that N checkpoints take.")
@options.opening
@options.printing()
def command(
    path: str | None, step: int | None, engine: Engine, form: str, out: str | None, force: bool, **arguments: Any
) -> None:
    """Predict the size under each optimizer, with nothing trained.

    \b
    Examples:
      ckptinspect estimate --params 7B --max-to-keep 5
      ckptinspect estimate params.txt --optimizer adam --frozen 'bert/embeddings/*'
    """
    from ckptinspect.render.estimates import estimates_view

    checkpoint = None
    if path or arguments["params"] is None:
        checkpoint = scan(path or ".", step=step, engine=engine)
    result = estimate(checkpoint, **arguments)
    warn(result.warnings)
    inputs = checkpoint.source.inputs if checkpoint else ()
    emit(estimates_view(result, arguments["max_to_keep"]), form, out, force, inputs)
