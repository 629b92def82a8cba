"""The entry point: the list of commands, and the one place where an error becomes an exit code."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from ckptinspect.cli.output import EXIT_STATUS, print_error
from ckptinspect.cli.streams import prepare_streams
from ckptinspect.errors import CkptError
from ckptinspect.storage.signals import handle_signals
from ckptinspect.text import printable, suggestion
from ckptinspect.version import VERSION

# Under the headings of the help.
COMMANDS = {
    "Start here": ("ls", "size", "audit"),
    "Look closer": ("show", "browse", "diff", "graph", "report"),
    "Training runs": ("du", "history", "prune", "average"),
    "Plan": ("estimate",),
    "Check": ("verify",),
    "Ship": ("strip", "export", "freeze", "merge", "run"),
}
COULD_NOT_RUN = 2
INTERRUPTED = 130
_SUMMARY_WIDTH = 68
# A URL's login and query, which click would quote in a usage error.
_SECRETS = re.compile(r"(://)(?:[^/\s]*@)?([^?\s]*)(?:\?[^\s)']*)?")


def _load(name: str) -> click.Command | None:
    """Only the command that runs is imported, which keeps start-up short."""
    match name:
        case "ls":
            from ckptinspect.cli.ls import command
        case "size":
            from ckptinspect.cli.size import command
        case "show":
            from ckptinspect.cli.show import command
        case "browse":
            from ckptinspect.cli.browse import command
        case "du":
            from ckptinspect.cli.du import command
        case "history":
            from ckptinspect.cli.history import command
        case "diff":
            from ckptinspect.cli.diff import command
        case "prune":
            from ckptinspect.cli.prune import command
        case "graph":
            from ckptinspect.cli.graph import command
        case "report":
            from ckptinspect.cli.report import command
        case "estimate":
            from ckptinspect.cli.estimate import command
        case "verify":
            from ckptinspect.cli.verify import command
        case "audit":
            from ckptinspect.cli.audit import command
        case "average":
            from ckptinspect.cli.average import command
        case "strip":
            from ckptinspect.cli.strip import command
        case "export":
            from ckptinspect.cli.export import command
        case "freeze":
            from ckptinspect.cli.freeze import command
        case "merge":
            from ckptinspect.cli.merge import command
        case "run":
            from ckptinspect.cli.run import command
        case _:
            return None
    return command


def _is_path(word: str) -> bool:
    """A plain word could be a mistyped command, so it must name a file, a folder or a checkpoint's prefix."""
    if not word.isalpha() or os.path.lexists(word):
        return True
    import glob

    return bool(glob.glob(f"{word}.*") or glob.glob(f"{word}-[0-9]*"))


class _Commands(click.Group):
    """Lists the commands under headings, and reports every failure in one way."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for names in COMMANDS.values() for name in names]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _load(cmd_name)

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        name = args[0]
        is_option = name.startswith("-") and name != "-"
        if name in self.list_commands(ctx) or is_option or ctx.resilient_parsing:
            return super().resolve_command(ctx, args)
        if not _is_path(name):
            hint = suggestion(name, self.list_commands(ctx))
            missing = "command" if hint else "command, file or folder"
            ctx.fail(f"No such {missing} '{printable(name)}'.{hint}")
        has_grouping = any(word == "--by" or word.startswith("--by=") for word in args)
        return super().resolve_command(ctx, ["size", *args] if has_grouping else ["size", "--by-scope", *args])

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in COMMANDS.items():
            commands = filter(None, map(_load, names))
            with formatter.section(title):
                formatter.write_dl([(f"{c.name:<8}", c.get_short_help_str(_SUMMARY_WIDTH)) for c in commands])

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # `--help` and `--version` print from here.
        with _reporting_failures(ctx):
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with _reporting_failures(ctx):
            try:
                return super().invoke(ctx)
            except click.UsageError as error:
                raise click.UsageError(printable(_SECRETS.sub(r"\1\2", error.format_message())), error.ctx) from None


@contextmanager
def _reporting_failures(ctx: click.Context) -> Iterator[None]:
    try:
        try:
            yield
        finally:
            sys.stdout.flush()
    except CkptError as error:
        print_error(str(error))
    except MemoryError:
        print_error("Out of memory. Select fewer tensors, or use a machine with more memory.")
    except KeyboardInterrupt:
        click.echo("\nInterrupted.", err=True)
        ctx.exit(INTERRUPTED)
    except OSError as error:
        # Python would try to flush stdout again on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            ctx.exit(ctx.meta.get(EXIT_STATUS, 0))
        print_error(f"{error.filename or 'The output cannot be written'}: {error.strerror or error}.")
    else:
        return
    raise click.exceptions.Exit(COULD_NOT_RUN)


@click.group(
    cls=_Commands,
    subcommand_metavar="[COMMAND] PATH [ARGS]...",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Exit codes: 0 success, 1 a check failed or a difference was found, 2 an error.",
)
@click.version_option(VERSION, prog_name="ckptinspect")
def cli() -> None:
    """Inspect, size, audit and shrink machine learning checkpoints.

    It reads TensorFlow, Keras, PyTorch, safetensors, Orbax, GGUF, ONNX and TFLite. PATH is a file, a folder, a
    checkpoint's prefix or a URL. After a command, it defaults to the current folder.

    \b
    Examples:
      ckptinspect ls runs/bert       What is in it?
      ckptinspect size runs/bert     Why is it so large?
      ckptinspect audit runs/bert    Is anything wrong with it?
      ckptinspect runs/bert          The same as size --by-scope
    """


def main() -> None:
    # We do no linear algebra, and OpenBLAS starts a spinning thread for each core when NumPy is imported.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    handle_signals()
    prepare_streams()
    cli(prog_name="ckptinspect", windows_expand_args=False)
