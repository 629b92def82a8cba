"""The public interface, found through top-level names, real results and the click group.

Annotations, modules and the class names of results are no part of it. A result's type is named by where it is found,
such as `size().groups[]`.
"""

import inspect
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import click
from click.testing import CliRunner

import ckptinspect
from tests.promises.comparison import is_named_tuple
from tests.promises.python_calls import EVERY_RESULT, RUN
from tests.promises.workspace import working_in

CHECKPOINT_MEMBERS = [
    *("path", "format", "variables", "optimizers", "warnings", "by_name"),
    *("select", "find", "get_tensor", "to_dataframe"),
]
READER_MEMBERS = ["get_variable_to_shape_map", "get_variable_to_dtype_map", "has_tensor", "get_tensor", "debug_string"]
Parameter = inspect.Parameter


@dataclass(frozen=True)
class Interface:
    """Everything that programs are written against. A name that is not a function has no signature."""

    signatures: dict[str, inspect.Signature | None]
    roles: list[str]
    severities: dict[str, str]
    commands: dict[str, list[click.Parameter]]
    fields: dict[str, tuple[str, ...]]

    def lines(self) -> Iterator[str]:
        """For people to review, in `tests/interface.txt`."""
        for name, signature in self.signatures.items():
            yield name if signature is None else f"{name}{signature}"
        yield f"roles: {' '.join(self.roles)}"
        for rule, severity in self.severities.items():
            yield f"rule {rule}: {severity}"
        for command, parameters in self.commands.items():
            spellings = [spelling for parameter in parameters for spelling in parameter.opts]
            yield f"ckptinspect {command} {' '.join(spellings)}"
        for command, parameters in self.commands.items():
            for parameter in parameters:
                yield f"ckptinspect {command} {parameter.opts[0]}: {_option_summary(parameter)}"
        for place, fields in self.fields.items():
            yield f"fields of {place}: {' '.join(fields)}"

    def as_data(self) -> dict:
        """Laid out so that a compatible change only adds keys: sets are objects, and positions are values."""
        return {
            "names": {name: _signature_data(signature) for name, signature in self.signatures.items()},
            "roles": dict.fromkeys(self.roles, True),
            "rules": self.severities,
            "commands": {command: _command_data(parameters) for command, parameters in self.commands.items()},
            "fields": {place: _positions(fields) for place, fields in self.fields.items()},
        }


def find_interface(commands: click.Group, workspace: Path) -> Interface:
    fields = {"Variable": ckptinspect.Variable._fields}
    for function, call in EVERY_RESULT.items():
        with working_in(workspace):
            fields.update(_nested_fields(f"{function}()", call()))
    context = click.Context(commands)
    with working_in(workspace):
        return Interface(
            signatures=_signatures(),
            roles=[str(role) for role in ckptinspect.Role],
            severities=_severities(commands),
            commands={name: commands.get_command(context, name).params for name in commands.list_commands(context)},
            fields=fields,
        )


def _signatures() -> dict[str, inspect.Signature | None]:
    values = {name: getattr(ckptinspect, name) for name in sorted(ckptinspect.__all__)}
    checkpoint = ckptinspect.scan(RUN)
    reader = ckptinspect.load_checkpoint(RUN)
    values |= {f"Checkpoint.{name}": getattr(checkpoint, name) for name in CHECKPOINT_MEMBERS}
    values |= {f"load_checkpoint().{name}": getattr(reader, name) for name in READER_MEMBERS}
    return {name: _bare_signature(value) for name, value in values.items()}


def _bare_signature(value) -> inspect.Signature | None:
    function = value.__func__ if inspect.ismethod(value) else value
    if not inspect.isfunction(function):
        return None
    parameters = inspect.signature(function).parameters.values()
    return inspect.Signature([Parameter(p.name, p.kind, default=_without_enum(p.default)) for p in parameters])


def _without_enum(value):
    """A StrEnum counts as its string."""
    return str(value) if isinstance(value, str) else value


def _severities(commands: click.Group) -> dict[str, str]:
    """A SARIF log lists every rule, whether it found anything or not."""
    log = json.loads(CliRunner().invoke(commands, ["audit", RUN, "--quick", "--format", "sarif"]).stdout)
    return {rule["id"]: rule["defaultConfiguration"]["level"] for rule in log["runs"][0]["tool"]["driver"]["rules"]}


def _nested_fields(place: str, value) -> Iterator[tuple[str, tuple[str, ...]]]:
    if is_named_tuple(value):
        yield place, value._fields
        for field, item in value._asdict().items():
            yield from _nested_fields(f"{place}.{field}", item)
    elif isinstance(value, dict):
        yield from _nested_fields(place, list(value.values()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _nested_fields(f"{place}[]", item)


def _positions(names) -> dict[str, int]:
    return {name: position for position, name in enumerate(names)}


def _signature_data(signature: inspect.Signature | None) -> dict:
    if signature is None:
        return {}
    parameters = {}
    for position, parameter in enumerate(signature.parameters.values()):
        data = parameters[parameter.name] = {}
        if parameter.kind not in (Parameter.KEYWORD_ONLY, Parameter.VAR_KEYWORD):
            data["position"] = position
        if parameter.kind in (Parameter.KEYWORD_ONLY, Parameter.POSITIONAL_OR_KEYWORD):
            data["by_keyword"] = True
        if parameter.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
            data |= {"optional": True, "repeatable": True}
        if parameter.default is not Parameter.empty:
            data |= {"optional": True, "default": repr(parameter.default)}
    return parameters


def _command_data(parameters: list[click.Parameter]) -> dict:
    arguments = [parameter for parameter in parameters if isinstance(parameter, click.Argument)]
    data = {f"argument {position}": _option_data(argument) for position, argument in enumerate(arguments, 1)}
    for option in parameters:
        if isinstance(option, click.Option):
            data |= dict.fromkeys(option.opts, _option_data(option))
    return data


def _option_data(parameter: click.Parameter) -> dict:
    is_flag = isinstance(parameter, click.Option) and parameter.is_flag
    data = {"kind": "switch" if is_flag else "value"}
    if not parameter.required:
        data |= {"optional": True, "default": _default(parameter, is_flag)}
    if parameter.multiple or parameter.nargs == -1:
        data["repeatable"] = True
    if isinstance(parameter.type, click.Choice):
        data["choices"] = {parameter.type.normalize_choice(choice, None): True for choice in parameter.type.choices}
    return data


def _default(parameter: click.Parameter, is_flag: bool):
    """Releases of click mark the lack of a default in different ways."""
    if is_flag:
        return parameter.default is True
    if isinstance(parameter.default, str | int | float):
        return _without_enum(parameter.default)
    if isinstance(parameter.default, list | tuple) and parameter.default:
        return [_without_enum(item) for item in parameter.default]
    return None


def _option_summary(parameter: click.Parameter) -> str:
    data = _option_data(parameter)
    parts = ["|".join(data["choices"]) if "choices" in data else data["kind"]]
    if "repeatable" in data:
        parts.append("repeatable")
    parts.append(f"default {data['default']!r}" if "optional" in data else "required")
    return ", ".join(parts)
