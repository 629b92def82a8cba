import os
from typing import Any

import click

from ckptinspect.api.shipping import merge
from ckptinspect.cli import options
from ckptinspect.cli.output import emit, warn
from ckptinspect.runtime import tensorflow_logs_hidden


@click.command("merge")
@click.argument("models", metavar="[NAME=]FILE.pb...", type=options.ANY_PATH, nargs=-1, required=True)
@options.making("The .pb file to write.")
@options.names("--share-input", "share_inputs", help="Use one placeholder for this input in all models that have it.")
@options.pairs("--connect", metavar="OUT=IN", help="Feed one model's output to another's input.")
@options.form()
@tensorflow_logs_hidden()
def command(models: tuple[str, ...], form: str, **arguments: Any) -> None:
    """Join frozen graphs into one, side by side or in a chain.

    The nodes of each model get a prefix: its NAME, or else its file name without the extension.

    \b
    Examples:
      ckptinspect merge age.pb mood.pb --share-input image -o both.pb
      ckptinspect merge a=encoder.pb b=head.pb --connect a/features=b/input -o chain.pb
    """
    from ckptinspect.deploy.merge import by_prefix
    from ckptinspect.render.deployed import frozen_view

    frozen = merge(by_prefix([_named(model) for model in models]), **arguments)
    warn(frozen.warnings)
    emit(frozen_view(frozen), form)


def _named(model: str) -> tuple[str | None, str]:
    """A file name or a URL can also contain an equals sign."""
    name, equals, path = model.partition("=")
    if not equals or os.path.exists(model) or "://" in name:
        return None, model
    return name, path
