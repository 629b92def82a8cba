"""A team's own limits, from `ckptinspect.toml`, `[tool.ckptinspect]` or flags."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Mapping
from math import isfinite
from pathlib import Path
from typing import Any, NamedTuple

from ckptinspect.checks.rules import RULES, SEVERITIES
from ckptinspect.errors import CkptError
from ckptinspect.formats import dtypes
from ckptinspect.storage.location import PathLike
from ckptinspect.storage.paths import location_of
from ckptinspect.text import decode_text, parse_bytes, parse_count, suggestion

POLICY_NAME, PROJECT_NAME = "ckptinspect.toml", "pyproject.toml"
_LIMITS = ("max-bytes", "max-params", "max-overhead")
_KEYS = (*_LIMITS, "scopes", "allowed-dtypes", "require", "forbid", "severity", "ignore", "strict")


class Budget(NamedTuple):
    """`scope` is empty for the whole checkpoint."""

    scope: str
    max_bytes: int | None
    max_params: int | None
    max_overhead: float | None


class Ignore(NamedTuple):
    rule: str
    glob: str | None


class Policy(NamedTuple):
    budgets: tuple[Budget, ...] = ()
    allowed_dtypes: tuple[str, ...] = ()
    require: tuple[str, ...] = ()
    forbid: tuple[str, ...] = ()
    severity: Mapping[str, str] = {}
    ignore: tuple[Ignore, ...] = ()
    strict: bool = False


def read_policy(path: PathLike) -> dict[str, Any] | None:
    """The settings in a file, checked. None for a `pyproject.toml` that has none of ours."""
    import tomllib

    location = location_of(path)
    try:
        document = tomllib.loads(decode_text(location.read()).replace("\xa0", " "))
    except (ValueError, RecursionError) as error:
        raise CkptError(f"{location}: is not valid TOML: {error}.") from None
    tools = document.get("tool")
    if location.name == PROJECT_NAME or (isinstance(tools, dict) and document.keys() == {"tool"}):
        tools = tools if isinstance(tools, dict) else {}
        for name in (*document, *(f"tool.{name}" for name in tools.keys() - {"ckptinspect"})):
            if _resembles_ours(name.removeprefix("tool.")):
                raise CkptError(f"{location}: [{name}] is not read. Did you mean [tool.ckptinspect]?")
        if "ckptinspect" not in tools:
            return None
        document = tools["ckptinspect"]
    try:
        parse_policy(document)
    except CkptError as error:
        raise CkptError(f"{location}: {error}") from None
    return _table(document, _KEYS, "key")


def _resembles_ours(name: str) -> bool:
    from difflib import SequenceMatcher

    name = name.lower()
    return ("ckpt" in name and "insp" in name) or SequenceMatcher(None, name, "ckptinspect").ratio() > 0.8


def find_policy(start: Path) -> Path | None:
    """The nearest file with a policy, from `start` up to the top of its repository."""
    for folder in (start, *start.parents):
        for path in (folder / POLICY_NAME, folder / PROJECT_NAME):
            # Someone else's broken pyproject.toml is no concern of ours.
            text = decode_text(location_of(path).read()) if path.name == PROJECT_NAME and path.is_file() else ""
            ours = path.name == POLICY_NAME or any(map(_resembles_ours, set(re.findall(r"[\w-]{8,24}", text))))
            if ours and os.path.lexists(path) and read_policy(path) is not None:
                return path
        if (folder / ".git").exists():
            break
    return None


def policy_of(policy: Mapping[str, Any] | PathLike | None) -> Policy:
    if policy is None or isinstance(policy, Mapping):
        return parse_policy(policy or {})
    return parse_policy(settings_in(policy))


def settings_in(path: PathLike) -> dict[str, Any]:
    if (settings := read_policy(path)) is None:
        raise CkptError(f"{location_of(path)}: has no [tool.ckptinspect] table. Add one, or name another file.")
    return settings


def parse_policy(document: Any) -> Policy:
    settings = _table(document, _KEYS, "key")
    scopes = _table(settings.get("scopes", {}), None, "scopes")
    budgets = [_budget("", settings), *(_budget(s.strip(), _table(v, _LIMITS, "key")) for s, v in scopes.items())]
    severity = _table(settings.get("severity", {}), RULES, "rule")
    if not isinstance(strict := settings.get("strict", False), bool):
        raise CkptError(f"strict must be true or false, not {strict!r}.")
    if settings.get("allowed-dtypes") in ([], ()):
        raise CkptError("allowed-dtypes is empty. Name some dtypes, or remove the key.")
    ignores = [text.partition(":") for text in _words(settings, "ignore")]
    return Policy(
        budgets=tuple(budget for budget in budgets if any(limit is not None for limit in budget[1:])),
        allowed_dtypes=tuple(_known(name, dtypes.BY_NAME, "dtype") for name in _words(settings, "allowed-dtypes")),
        require=_words(settings, "require"),
        forbid=_words(settings, "forbid"),
        severity={rule: _known(level, SEVERITIES, "severity") for rule, level in severity.items()},
        ignore=tuple(Ignore(_known(rule, [*RULES, "*"], "rule"), glob.strip() or None) for rule, _, glob in ignores),
        strict=strict,
    )


def _known(word: Any, known: Collection[str], what: str) -> str:
    spelling = str(word).strip().lower()
    for candidate in (spelling, spelling.replace("_", "-")):
        if candidate in known:
            return candidate
    hint = suggestion(spelling, known) or f" The known ones are {', '.join(known)}."
    raise CkptError(f"'{word}' is no {what} that a policy knows.{hint}")


def _table(value: Any, known: Collection[str] | None, what: str) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise CkptError(f"Expected a table, and found {value!r}.")
    table = {str(key) if known is None else _known(key, known, what): item for key, item in value.items()}
    if len(table) < len(value):
        raise CkptError("A key is given twice, in different spellings. Remove one.")
    return table


def _words(settings: Mapping[str, Any], key: str) -> tuple[str, ...]:
    value = settings.get(key, [])
    words = [value] if isinstance(value, str) else value
    if not isinstance(words, list | tuple) or not all(isinstance(word, str) for word in words):
        raise CkptError(f"{key} must be a list of strings, not {value!r}.")
    return tuple(word.strip() for word in words)


def _budget(scope: str, settings: Mapping[str, Any]) -> Budget:
    size, params, overhead = (settings.get(key) for key in _LIMITS)
    if overhead is not None:
        try:
            overhead = float(str(overhead).strip().lower().removesuffix("x"))
        except ValueError:
            overhead = -1.0
        if not isfinite(overhead) or overhead < 0:
            raise CkptError(f"max-overhead: '{settings['max-overhead']}' is not a ratio such as 1.5.")
    return Budget(
        scope.rstrip("/"),
        None if size is None else parse_bytes(str(size)),
        None if params is None else parse_count(str(params)),
        overhead,
    )
