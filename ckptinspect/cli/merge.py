import os
from typing import Any

import click

from ckptinspect.cli import options
from ckptinspect.cli.output import emit, warn
from ckptinspect.deploy.merge import by_prefix, merge
from ckptinspect.render.deployed import frozen_view


@click.command("merge")
@click.argument("models", metavar="[NAME=]FILE.pb...", type=options.ANY_PATH, nargs=-1, required=True)
@options.making("The .pb to write.")
@options.names("--share-input", "share_inputs", help="Feed each model that has this input from one placeholder.")
@options.pairs("--connect", metavar="OUT=IN", help="Feed one model's output to another's input.")
@options.form()
def command(models: tuple[str, ...], form: str, **wanted: Any) -> None:
    """Join frozen graphs into one, side by side or in a chain.

    Each model's nodes go under its NAME, or its file's stem.

    \b
    Examples:
      ckptinspect merge age.pb mood.pb --share-input image -o both.pb
      ckptinspect merge a=encoder.pb b=head.pb --connect a/features=b/input -o chain.pb
    """
    frozen = merge(by_prefix([_named(model) for model in models]), **wanted)
    warn(frozen.warnings)
    emit(frozen_view(frozen), form)


def _named(model: str) -> tuple[str | None, str]:
    name, equals, path = model.partition("=")
    return (name, path) if equals and not os.path.exists(model) and "://" not in name else (None, model)
