"""The options that commands share, declared once so that each means the same everywhere."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from ckptinspect.choices import NATIVE_ENGINE, Ema, Engine, words_of
from ckptinspect.model.roles import SET_ROLES, Role

Command = TypeVar("Command", bound=Callable[..., Any])
Pairs = list[tuple[str, str]]


def together(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    """Several options as one decorator."""

    def add(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return add


def choice(literal: object) -> click.Choice[str]:
    """From one of the `Literal` types of `choices.py`."""
    return click.Choice(words_of(literal))


ANY_PATH = click.Path(readable=False)
POSITIVE = click.IntRange(min=1)

path = click.argument("path", type=ANY_PATH, default=".")
step = click.option(
    "--step",
    type=click.IntRange(min=0),
    metavar="N",
    help="Read the checkpoint at step N of the run. Default: the latest.",
)
engine = click.option(
    "--engine",
    type=choice(Engine),
    default=NATIVE_ENGINE,
    help="The reader for tensor values: the built-in one, or TensorFlow's, which is slower. Default: native.",
)
opening = together(step, engine)
force = click.option("--force", is_flag=True, help="Overwrite the output if it already exists.")
include = click.option(
    "--include",
    multiple=True,
    metavar="GLOB",
    help="Include only variables whose key or label matches. Can be repeated.",
)
exclude = click.option(
    "--exclude", multiple=True, metavar="GLOB", help="Exclude variables whose key or label matches. Can be repeated."
)
filters = together(
    click.option(
        "--set",
        "sets",
        type=click.Choice(list(SET_ROLES)),
        multiple=True,
        help="Include only this set of variables. Can be repeated.",
    ),
    click.option(
        "--role",
        "roles",
        type=click.Choice([*map(str, Role)]),
        multiple=True,
        help="Include only variables with this role. Can be repeated.",
    ),
    include,
    exclude,
)
top = click.option(
    "--top",
    type=POSITIVE,
    metavar="N",
    help="Show only N rows (the largest, unless sorted otherwise), and one row for the rest.",
)
ema = click.option(
    "--ema",
    type=choice(Ema),
    help="What to do with moving averages: keep them, use them instead of their weights, or drop them.",
)
rename = click.option(
    "--rename",
    multiple=True,
    metavar="OLD=NEW",
    help="Rename variables. OLD is a name prefix or a regular expression. Can be repeated.",
)
policy = click.option(
    "--policy",
    type=ANY_PATH,
    metavar="FILE",
    help="A TOML file with size budgets and rule settings. Default: the nearest ckptinspect.toml.",
)
quick = click.option("--quick", is_flag=True, help="Do not read tensor values, and skip the checks that need them.")
signature = click.option(
    "--signature", metavar="KEY", help="The SavedModel signature to use. Default: serving_default."
)


def cast(literal: object) -> Callable[[Command], Command]:
    return click.option(
        "--cast",
        metavar="DTYPE",
        help=f"Convert floats to this dtype: {', '.join(words_of(literal))}. Default: no conversion.",
    )


def form(*more: str) -> Callable[[Command], Command]:
    choices = click.Choice(["table", "csv", "json", "markdown", *more])
    return click.option(
        "--format", "form", type=choices, default="table", help="The format of the printed result. Default: table."
    )


def printing(*more: str) -> Callable[[Command], Command]:
    """For commands whose result is what they print."""
    out = click.option(
        "-o", "--out", type=ANY_PATH, metavar="FILE", help="Write the result to this file. Default: standard output."
    )
    return together(form(*more), out, force)


def making(what: str, *aliases: str, required: bool = True) -> Callable[[Command], Command]:
    """For commands that make a file."""
    out = click.option("-o", "--out", *aliases, "out", type=ANY_PATH, metavar="OUT", required=required, help=what)
    return together(out, force)


def _split_names(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> list[str]:
    return [name.strip() for text in texts for name in text.split(",") if name.strip()]


def names(*spellings: str, help: str) -> Callable[[Command], Command]:
    """An option that can be repeated, or given several names with commas."""
    return click.option(*spellings, multiple=True, metavar="NAME", callback=_split_names, help=help)


def _split_pairs(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> Pairs:
    split = []
    for text in texts:
        name, _, value = text.partition("=")
        if not name or not value:
            raise click.BadParameter(f"'{text}' is not of the form {option.metavar}.")
        split.append((name, value))
    return split


def pairs(*spellings: str, metavar: str, help: str) -> Callable[[Command], Command]:
    """An option of the form NAME=VALUE that can be repeated."""
    return click.option(*spellings, multiple=True, metavar=metavar, callback=_split_pairs, help=help)


def executing(*graph_aliases: str) -> Callable[[Command], Command]:
    """For the commands that hand a graph to TensorFlow."""
    graph_help = "The graph file to use. Default: the checkpoint's own graph (.meta)."
    return together(
        click.option("--graph", *graph_aliases, "graph", type=ANY_PATH, metavar="FILE", help=graph_help),
        signature,
        names(
            "--input-node",
            "input_nodes",
            help="Replace this node, or its output NAME:N, with a placeholder. Can be repeated.",
        ),
        pairs(
            "--const",
            metavar="NAME=VALUE",
            help="Set an input to a constant value, such as is_training=false. Can be repeated.",
        ),
        ema,
        click.option(
            "--allow-unsafe-ops",
            is_flag=True,
            help="Allow ops that access files or call Python code. Use this only with a graph that you trust.",
        ),
        step,
    )
