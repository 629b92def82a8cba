"""The entry point: the list of commands, and the one place where an error becomes an exit code."""

import gc
import io
import os
import re
import signal
import sys
from importlib import import_module
from typing import Any

import click

from ckptinspect import __version__
from ckptinspect.errors import CkptError
from ckptinspect.text import printable

# Each is the `command` of the module of its name, imported when it is used.
COMMANDS = {
    "Look": ("ls", "size", "show", "du", "diff", "graph", "report"),
    "Plan": ("estimate",),
    "Check": ("verify", "audit"),
    "Ship": ("strip", "export", "freeze", "merge", "run"),
}
# A URL's login and query, which click would quote in a usage error.
_SECRETS = re.compile(r"(://)(?:[^/\s]*@)?([^?\s]*)(?:\?[^\s)']*)?")
COULD_NOT_RUN, INTERRUPTED = 2, 130


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for names in COMMANDS.values() for name in names]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = import_module(f"ckptinspect.cli.{cmd_name}").command
        return command

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] not in self.list_commands(ctx) and not args[0].startswith("-") and not ctx.resilient_parsing:
            from ckptinspect.text import suggestion

            hint = suggestion(args[0], self.list_commands(ctx)) or " To list a checkpoint: ckptinspect ls PATH"
            ctx.fail(f"No such command '{printable(args[0])}'.{hint}")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in COMMANDS.items():
            commands = [(name, self.get_command(ctx, name)) for name in names]
            with formatter.section(title):
                formatter.write_dl([(f"{name:<8}", c.get_short_help_str(68)) for name, c in commands if c])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            try:
                return super().invoke(ctx)
            finally:
                sys.stdout.flush()
        except CkptError as error:
            _complain(str(error))
        except click.UsageError as error:
            raise click.UsageError(printable(_SECRETS.sub(r"\1\2", error.format_message())), error.ctx) from None
        except MemoryError:
            _complain("Out of memory. Ask for less at once, or use a larger machine.")
        except KeyboardInterrupt:
            click.echo("\nInterrupted.", err=True)
            ctx.exit(INTERRUPTED)
        except OSError as error:
            # Python would try to flush stdout again on its way out.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            if isinstance(error, BrokenPipeError):
                ctx.exit(ctx.meta.get("status", 0))
            _complain(f"{error.filename or 'The output cannot be written'}: {error.strerror or error}.")
        raise click.exceptions.Exit(COULD_NOT_RUN)


def _complain(message: str) -> None:
    click.echo(click.style("error: ", fg=None if os.environ.get("NO_COLOR") else "red") + printable(message), err=True)


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Exit codes: 0 done, 1 a check failed or a difference was found, 2 the job could not be done.",
)
@click.version_option(__version__, prog_name="ckptinspect")
def cli() -> None:
    """Inspect, size, audit, shrink and freeze TensorFlow and Keras checkpoints.

    PATH is a prefix, any of a checkpoint's files, a folder, a SavedModel, a Keras file or a URL. Left out, it
    is the current folder.

    \b
    Example:
      ckptinspect size --by-scope runs/bert
    """


def main() -> None:
    # A listing makes millions of objects and no cycles; the usual threshold spends a third of its time on them.
    gc.set_threshold(500_000, 50, 100)
    # We do no linear algebra, and OpenBLAS starts a spinning thread for each core when NumPy is imported.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # So that a job which is told to stop clears away its half-written files, as on Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace", write_through=stream is sys.stderr)
    try:
        cli(prog_name="ckptinspect", windows_expand_args=False)
    finally:
        gc.freeze()  # spares the last collection, at exit
