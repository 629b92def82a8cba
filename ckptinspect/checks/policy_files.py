"""Finding and reading a policy: `ckptinspect.toml`, or `[tool.ckptinspect]` in `pyproject.toml`."""

import os
import re
import tomllib
from collections.abc import Mapping
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

from ckptinspect.checks.policy import Policy, normalised, parse_policy
from ckptinspect.errors import CkptError
from ckptinspect.storage.location import Location, PathLike
from ckptinspect.storage.paths import location_of
from ckptinspect.text import decode_text

POLICY_NAME = "ckptinspect.toml"
PROJECT_NAME = "pyproject.toml"
_TABLE_NAME = "ckptinspect"


def policy_of(policy: Mapping[str, Any] | PathLike | None) -> Policy:
    """From settings, or from the file that holds them."""
    if policy is None:
        return Policy()
    return parse_policy(policy if isinstance(policy, Mapping) else settings_in(policy))


def settings_in(path: PathLike) -> dict[str, Any]:
    location = location_of(path)
    settings = _read_settings(location)
    if settings is None:
        raise CkptError(
            "the file has no [tool.ckptinspect] table", where=location, hint="Add one, or choose another file."
        )
    if "baseline" in settings:
        settings["baseline"] = _beside(location, settings["baseline"])
    return settings


def _beside(file: Location, path: str) -> str:
    """A relative path in a policy starts at the policy's folder."""
    path = os.path.expanduser(path)
    if "://" in path or os.path.isabs(path) or file.is_pipe():
        return path
    return str(file.parent.child(path))


def find_policy(start: Path) -> Path | None:
    """The nearest file with a policy, from `start` up to the top of its repository."""
    for folder in (start, *start.parents):
        for path in (folder / POLICY_NAME, folder / PROJECT_NAME):
            if _may_hold_a_policy(path) and _read_settings(location_of(path)) is not None:
                return path
        if (folder / ".git").exists():
            break
    return None


def _may_hold_a_policy(path: Path) -> bool:
    if path.name == POLICY_NAME:
        return os.path.lexists(path)
    if not path.is_file():
        return False
    # A pyproject.toml that never mentions us is not parsed, so it does not matter if it is broken.
    words = set(re.findall(r"[\w-]{8,24}", decode_text(location_of(path).read())))
    return any(map(_resembles_our_name, words))


def _read_settings(file: Location) -> dict[str, Any] | None:
    """The settings in a file, checked. None for a `pyproject.toml` that has none of ours."""
    try:
        document = tomllib.loads(decode_text(file.read()).replace("\xa0", " "))
    except (ValueError, RecursionError) as error:
        raise CkptError(f"the file is not valid TOML: {error}", where=file) from None
    has_only_tools = document.keys() == {"tool"} and isinstance(document["tool"], dict)
    if file.name == PROJECT_NAME or has_only_tools:
        tools = document["tool"] if isinstance(document.get("tool"), dict) else {}
        _refuse_misspelt_table(file, [*document, *(f"tool.{name}" for name in tools if name != _TABLE_NAME)])
        if _TABLE_NAME not in tools:
            return None
        document = tools[_TABLE_NAME]
    try:
        parse_policy(document)
    except CkptError as error:
        raise CkptError(f"{file}: {error}") from None
    return normalised(document)


def _refuse_misspelt_table(file: Location, names: list[str]) -> None:
    for name in names:
        if _resembles_our_name(name.removeprefix("tool.")):
            raise CkptError(
                f"ckptinspect does not read the table [{name}]", where=file, hint="Did you mean [tool.ckptinspect]?"
            )


def _resembles_our_name(name: str) -> bool:
    name = name.lower()
    return ("ckpt" in name and "insp" in name) or SequenceMatcher(None, name, _TABLE_NAME).ratio() > 0.8
