"""The options that commands share, declared once so that each means the same everywhere."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from ckptinspect.model import SET_ROLES, Role
from ckptinspect.readers.registry import ENGINES

Command = TypeVar("Command", bound=Callable[..., Any])


def together(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def add(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return add


ANY_PATH = click.Path(readable=False)
POSITIVE = click.IntRange(min=1)

path = click.argument("path", type=ANY_PATH, default=".")
step = click.option("--step", type=click.IntRange(min=0), metavar="N", help="Take this step of the run.")
engine = click.option("--engine", type=click.Choice(ENGINES), default="native", help="Whose reader to use.")
opening = together(step, engine)
force = click.option("--force", is_flag=True, help="Replace what is at --out.")
include = click.option("--include", multiple=True, metavar="GLOB", help="Only keys or labels that match.")
exclude = click.option("--exclude", multiple=True, metavar="GLOB", help="Leave out keys or labels that match.")
filters = together(
    click.option("--set", "sets", type=click.Choice(list(SET_ROLES)), multiple=True, help="Only this set."),
    click.option("--role", "roles", type=click.Choice([*map(str, Role)]), multiple=True, help="Only this role."),
    include,
    exclude,
)
top = click.option("--top", type=POSITIVE, metavar="N", help="Only the N largest, and a row for the rest.")
depth = click.option("--depth", type=POSITIVE, metavar="N", help="Scope levels; by default, where the model branches.")
ema = click.option(
    "--ema",
    type=click.Choice(["keep", "use", "drop"]),
    help="Moving averages: keep them, use them in their owners' place, or drop them.",
)
rename = click.option(
    "--rename", multiple=True, metavar="OLD=NEW", help="Replace a prefix of the names, or a regular expression."
)
cast = click.option("--cast", metavar="DTYPE", help="Convert floats to this type.")
policy = click.option("--policy", type=ANY_PATH, metavar="FILE", help="By default, the nearest ckptinspect.toml.")
quick = click.option("--quick", is_flag=True, help="Read no values.")
signature = click.option("--signature", metavar="KEY", help="A SavedModel's signature; by default, serving_default.")


def form(*more: str) -> Callable[[Command], Command]:
    choices = click.Choice(["table", "csv", "json", *more])
    return click.option("--format", "form", type=choices, default="table", help="How to print the result.")


def printing(*more: str) -> Callable[[Command], Command]:
    """For commands whose result is what they print."""
    out = click.option("-o", "--out", type=ANY_PATH, metavar="FILE", help="Write the result here, not to stdout.")
    return together(form(*more), out, force)


def making(what: str, *aliases: str, required: bool = True) -> Callable[[Command], Command]:
    """For commands that make a file."""
    out = click.option("-o", "--out", *aliases, "out", type=ANY_PATH, metavar="OUT", required=required, help=what)
    return together(out, force)


def _split_names(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> list[str]:
    return [name.strip() for text in texts for name in text.split(",") if name.strip()]


def names(*spellings: str, help: str) -> Callable[[Command], Command]:
    """Repeatable, or with commas."""
    return click.option(*spellings, multiple=True, metavar="NAME", callback=_split_names, help=help)


def _split_pairs(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> list[tuple[str, str]]:
    if wrong := [text for text in texts if not all(text.partition("="))]:
        raise click.BadParameter(f"'{wrong[0]}' is not of the form {option.metavar}.")
    return [text.partition("=")[::2] for text in texts]


def pairs(*spellings: str, metavar: str, help: str) -> Callable[[Command], Command]:
    return click.option(*spellings, multiple=True, metavar=metavar, callback=_split_pairs, help=help)


def executing(*graph_aliases: str) -> Callable[[Command], Command]:
    """For the commands that hand a graph to TensorFlow."""
    return together(
        click.option(
            "--graph", *graph_aliases, "graph", type=ANY_PATH, metavar="FILE", help="The graph, if not the .meta."
        ),
        signature,
        names("--input-node", "input_nodes", help="Put a placeholder in the place of this node, or of NAME:N."),
        pairs("--const", metavar="NAME=VALUE", help="Pin an input, such as is_training=false."),
        ema,
        click.option("--allow-unsafe-ops", is_flag=True, help="Allow ops that touch files or call Python."),
        step,
    )
