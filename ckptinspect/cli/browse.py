import os
import sys
from importlib.util import find_spec

import click

from ckptinspect.api.opening import scan
from ckptinspect.choices import Engine
from ckptinspect.cli import options
from ckptinspect.cli.output import warn
from ckptinspect.errors import CkptError, missing_extra
from ckptinspect.text import command_line


@click.command("browse")
@options.path
@options.opening
def command(path: str, step: int | None, engine: Engine) -> None:
    """Explore scopes, sizes and values with the keyboard.

    Press ? for the keys and q to quit. It needs a terminal, and the extra `browse`.

    \b
    Example:
      ckptinspect browse runs/bert
    """
    checkpoint = scan(path, step=step, engine=engine)
    if not _has_terminal():
        listing = command_line("ls", checkpoint.path, "--tree")
        raise CkptError("`browse` needs a terminal", hint=f"To print the tree, run: {listing}")
    if find_spec("textual") is None:
        raise missing_extra("`browse`", "browse", "textual")
    from ckptinspect.browse.app import Browser

    warn(checkpoint.warnings)
    browser = Browser(checkpoint)
    browser.run()
    if browser.return_code:
        raise CkptError("The browser stopped because of the error above.")


def _has_terminal() -> bool:
    # Textual draws on stderr.
    streams = (sys.stdin, sys.stdout, sys.stderr)
    return all(stream.isatty() for stream in streams) and os.environ.get("TERM") != "dumb"
