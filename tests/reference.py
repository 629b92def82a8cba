"""Builds docs/reference.md from the docstrings of the public names."""

import inspect
import re
import textwrap
from enum import Enum

import ckptinspect

PUBLIC = {name: getattr(ckptinspect, name) for name in ckptinspect.__all__}
FUNCTIONS = {name: member for name, member in PUBLIC.items() if inspect.isfunction(member)}
CLASSES = {name: member for name, member in PUBLIC.items() if inspect.isclass(member)}
# The other members of a Checkpoint are for the package's own use.
CHECKPOINT_MEMBERS = [
    "path",
    "style",
    "variables",
    "by_name",
    "select",
    "find",
    "get_tensor",
    "to_dict",
    "to_dataframe",
    "close",
]
INTRODUCTION = """\
# Python reference

Every public call and class of `ckptinspect`. For an introduction, see [Python](python.md). The examples run in a clone
of the repository. This page is generated from the docstrings: to refresh it, run
`UPDATE_DOCS=1 pytest tests/test_reference.py`."""


def sections_of(member):
    """The docstring's parts by their headings. The opening text is under the empty heading."""
    opening, *rest = re.split(r"(?m)^(Args|Attributes|Returns|Raises|Example):\n", inspect.getdoc(member) or "")
    bodies = [textwrap.dedent(body).strip() for body in rest[1::2]]
    return {"": opening.strip(), **dict(zip(rest[::2], bodies, strict=True))}


def entries_of(section):
    """From the lines `name: text`, which continue on indented lines."""
    return dict(line.split(": ", 1) for line in re.sub(r"\n +", " ", section).splitlines())


def signature_of(name, function):
    signature = inspect.signature(function)
    parameters = [p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name != "self"]
    return f"{name}{inspect.Signature(parameters)}".replace("'", '"')


def example_of(function):
    code = sections_of(function)["Example"]
    used = sorted(set(re.findall(r"(?<![.\w])(\w+)\(", code)) & FUNCTIONS.keys())
    return f"from ckptinspect import {', '.join(used)}\n\n{code}"


def describe(member):
    for heading, body in sections_of(member).items():
        if heading == "":
            yield body
        elif heading == "Returns":
            yield f"**Returns:** {body}"
        elif heading == "Example":
            yield f"```python\n{example_of(member)}\n```"
        else:
            yield f"**{'Arguments' if heading == 'Args' else heading}:**"
            yield "\n".join(f"- `{name}`: {text}" for name, text in entries_of(body).items())


def describe_call(name, function):
    yield f"### `{name}`"
    yield f"```text\n{textwrap.fill(signature_of(name, function), 100, subsequent_indent='    ')}\n```"
    yield from describe(function)


def describe_class(name, cls):
    yield f"### `{name}`"
    yield from describe(cls)
    if issubclass(cls, Enum):
        yield textwrap.fill(f"**Values:** {code_list(cls)}", 120, break_on_hyphens=False)
    if issubclass(cls, tuple):
        yield textwrap.fill(f"**Fields, in order:** {code_list(cls._fields)}", 120)
    if issubclass(cls, Enum | Exception):
        return
    for member_name, member in vars(cls).items():
        is_public = member_name in CHECKPOINT_MEMBERS if name == "Checkpoint" else not member_name.startswith("_")
        if not is_public or member_name in getattr(cls, "_fields", ()) or not member.__doc__:
            continue
        title = signature_of(member_name, member) if inspect.isfunction(member) else member_name
        yield f"#### `{name}.{title}`"
        yield from describe(member)


def code_list(words):
    return ", ".join(f"`{word}`" for word in words)


def heading_of(cls):
    headings = {Exception: "Errors", Enum: "Enums", tuple: "Results"}
    return next((heading for base, heading in headings.items() if issubclass(cls, base)), "Open checkpoints")


def reference_page():
    links = ", ".join(f"[`{name}`](#{name})" for name in FUNCTIONS)
    blocks = [INTRODUCTION, "## Calls", textwrap.fill(links, 120)]
    for name, function in FUNCTIONS.items():
        blocks += describe_call(name, function)
    for heading in ("Open checkpoints", "Results", "Enums", "Errors"):
        blocks.append(f"## {heading}")
        for name, cls in CLASSES.items():
            if heading_of(cls) == heading:
                blocks += describe_class(name, cls)
    return "\n\n".join(blocks) + "\n"
