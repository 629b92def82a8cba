import re
from typing import Any

import click

from ckptinspect.api.shipping import run
from ckptinspect.cli import options
from ckptinspect.cli.output import emit, warn
from ckptinspect.runtime import tensorflow_logs_hidden

_SHAPE = re.compile(r"[\[(]?[\s,x]*(?:\d{1,9}(?!\d)[\s,x]*)*[\])]?")


@click.command("run")
@click.argument("path", metavar="[MODEL]", type=options.ANY_PATH, default=".")
@options.pairs(
    "--feed", metavar="NAME=FILE.npy", help="Read the value of an input, or of any other tensor, from a file."
)
@options.names("--fetch", help="A tensor to compute. Default: the model's outputs.")
@click.option("--random", is_flag=True, help="Generate random values for the inputs that have no --feed.")
@options.pairs("--shape", metavar="NAME=1,28,28", help="The shape of a random input.")
@options.executing()
@options.making("Save the outputs to this .npz file.", required=False)
@options.form()
@tensorflow_logs_hidden()
def command(
    path: str, feed: options.Pairs, shape: options.Pairs, const: options.Pairs, form: str, **arguments: Any
) -> None:
    """Run a frozen graph, SavedModel or checkpoint once.

    This command needs TensorFlow.

    \b
    Examples:
      ckptinspect run model.pb --feed image=cat.npy -o outputs.npz
      ckptinspect run export/ --random
    """
    from ckptinspect.render.deployed import outputs_view

    shapes = {name: _parse_shape(text) for name, text in shape}
    result = run(path, dict(feed), shapes=shapes, const=dict(const), **arguments)
    warn(result.warnings)
    emit(outputs_view(result), form)


def _parse_shape(text: str) -> list[int]:
    if not _SHAPE.fullmatch(text):
        raise click.BadParameter(f"'{text}' is not a shape such as 1,28,28.", param_hint="--shape")
    return [int(length) for length in re.findall(r"\d+", text)]
