"""Programs are written against what `interface.txt` lists. Lines may be added to it, and none taken away."""

import inspect
from pathlib import Path

import ckptinspect
from ckptinspect.checks.rules import RULES
from ckptinspect.cli.main import COMMANDS, cli

CHECKPOINT_MEMBERS = ("path", "format", "warnings", "by_name", "select", "find", "get_tensor", "to_dataframe")


def call(name, function):
    signature = inspect.signature(function)
    bare = [parameter.replace(annotation=parameter.empty) for parameter in signature.parameters.values()]
    return f"{name}{signature.replace(parameters=bare, return_annotation=signature.empty)}"


def interface():
    for name in ckptinspect.__all__:
        value = getattr(ckptinspect, name)
        yield call(name, value) if inspect.isfunction(value) else name
    for name in CHECKPOINT_MEMBERS:
        value = getattr(ckptinspect.Checkpoint, name)
        yield call(f"Checkpoint.{name}", value) if inspect.isfunction(value) else f"Checkpoint.{name}"
    yield f"roles: {' '.join(ckptinspect.Role)}"
    yield from (f"rule {name}: {rule.severity}" for name, rule in RULES.items())
    for name in (name for group in COMMANDS.values() for name in group):
        flags = [spelling for parameter in cli.get_command(None, name).params for spelling in parameter.opts]
        yield f"ckptinspect {name} {' '.join(flags)}"


def test_the_interface_is_as_pinned():
    assert list(interface()) == Path(__file__).with_name("interface.txt").read_text().splitlines()
