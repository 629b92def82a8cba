from typing import Any

import click

from ckptinspect.api.checking import verify
from ckptinspect.cli.checking import check, shared_options


@click.command("verify")
@shared_options
def command(**arguments: Any) -> None:
    """Check that the bytes are intact.

    Exits 1 on damage, and 2 if there is nothing to check.

    \b
    Examples:
      ckptinspect verify model.ckpt
      ckptinspect verify --recursive s3://models/runs --format junit -o verify.xml
    """
    check(verify, **arguments)
