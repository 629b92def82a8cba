from typing import Any

import click

from ckptinspect.api.checking import verify
from ckptinspect.cli.checking import check, shared_options


@click.command("verify")
@shared_options
def command(**arguments: Any) -> None:
    """Check that a checkpoint's files are complete and undamaged.

    The exit code is 1 if a checkpoint is damaged, and 2 if it could not be checked.

    \b
    Examples:
      ckptinspect verify model.ckpt
      ckptinspect verify --recursive s3://models/runs --format junit -o verify.xml
    """
    check(verify, **arguments)
