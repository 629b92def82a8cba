import re
from typing import Any

import click

from ckptinspect.cli import options
from ckptinspect.cli.output import emit, warn
from ckptinspect.deploy.execute import run
from ckptinspect.render.deployed import outputs_view
from ckptinspect.scanner import scan

Pairs = list[tuple[str, str]]


@click.command("run")
@click.argument("path", metavar="[MODEL]", type=options.ANY_PATH, default=".")
@options.pairs("--feed", metavar="NAME=FILE.npy", help="The value of an input, or of any other tensor.")
@options.names("--fetch", help="By default, the model's outputs.")
@click.option("--random", is_flag=True, help="Make up the inputs that are not fed, for a smoke test.")
@options.pairs("--shape", metavar="NAME=1,28,28", help="The shape of a random input.")
@options.executing()
@options.making("An .npz to save the outputs in.", required=False)
@options.form()
def command(path: str, feed: Pairs, shape: Pairs, const: Pairs, step: int | None, form: str, **wanted: Any) -> None:
    """Execute a frozen graph, SavedModel or checkpoint once.

    \b
    Examples:
      ckptinspect run model.pb --feed image=cat.npy -o outputs.npz
      ckptinspect run export/ --random
    """
    for _, text in shape:
        if not re.fullmatch(r"[\[(]?[\s,x]*(?:\d{1,9}(?!\d)[\s,x]*)*[\])]?", text):
            raise click.BadParameter(f"'{text}' is not a shape such as 1,28,28.", param_hint="--shape")
    shapes = {name: [int(length) for length in re.findall(r"\d+", text)] for name, text in shape}
    result = run(scan(path, step=step), dict(feed), shapes=shapes, const=dict(const), **wanted)
    warn(result.warnings)
    emit(outputs_view(result), form)
