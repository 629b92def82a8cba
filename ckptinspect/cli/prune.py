import os
from typing import Any

import click

from ckptinspect.api.pruning import prune
from ckptinspect.cli import options
from ckptinspect.cli.output import emit, progress_bar, warn
from ckptinspect.errors import CkptError
from ckptinspect.runtime import tensorflow_logs_hidden


@click.command("prune")
@click.argument("run", type=options.ANY_PATH, default=".")
@click.option(
    "--keep-last",
    type=options.POSITIVE,
    metavar="N",
    help="Keep the N newest steps, and also the N newest steps whose status is ok.",
)
@click.option("--keep-every", type=options.POSITIVE, metavar="N", help="Keep the steps that are multiples of N.")
@click.option("--keep", multiple=True, metavar="GLOB", help="Keep the checkpoints whose names match. Can be repeated.")
@click.option(
    "--strip", is_flag=True, help="Remove the optimizer state from the other checkpoints instead of deleting them."
)
@click.option("--apply", is_flag=True, help="Make the changes. This cannot be undone. Default: only print the plan.")
@options.printing()
@tensorflow_logs_hidden()
def command(run: str, form: str, out: str | None, force: bool, **arguments: Any) -> None:
    """Delete or strip the checkpoints that a run no longer needs.

    This is the only command that changes an input. It prints its plan, and changes nothing without --apply.
    It always keeps the newest step, and the newest ok step that training can resume from.

    \b
    Examples:
      ckptinspect prune runs/bert --keep-last 2 --keep-every 10000
      ckptinspect prune runs/bert --keep-last 1 --strip --apply
    """
    from ckptinspect.discovery.protected import protected_files
    from ckptinspect.render.pruned import pruned_view

    if out not in (None, "-") and os.path.lexists(str(out)) and not force:
        # The writer would say so only after the checkpoints were gone.
        raise CkptError("already exists", where=out, hint="Pass --force to replace it.")
    with progress_bar("Pruning" if arguments["apply"] else "Reading") as progress:
        pruned = prune(run, progress=progress, **arguments)
    warn(pruned.warnings)
    inputs = protected_files(out, [run, *(decision.checkpoint for decision in pruned.actions)])
    emit(pruned_view(pruned), form, out, force, inputs)
