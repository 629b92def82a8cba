"""A team's own limits, and checking the settings that they come from."""

import os
import re
from collections.abc import Collection, Mapping
from fractions import Fraction
from math import floor, isfinite
from typing import Any, NamedTuple

from ckptinspect.errors import CkptError
from ckptinspect.model import dtypes
from ckptinspect.rules import Rule, Severity
from ckptinspect.text import parse_bytes, parse_count, suggestion

LIMIT_KEYS = ("max-bytes", "max-params", "max-overhead", "max-growth")
_KEYS = (*LIMIT_KEYS, "baseline", "scopes", "allowed-dtypes", "require", "forbid", "severity", "ignore", "strict")
_EVERY_RULE = "*"
_PERCENTAGE = re.compile(r"([0-9]{1,18}(?:\.[0-9]{1,18})?|\.[0-9]{1,18})\s*%")


class Budget(NamedTuple):
    """`scope` is empty for the whole checkpoint."""

    scope: str
    max_bytes: int | None
    max_params: int | None
    max_overhead: float | None

    @property
    def sets_a_limit(self) -> bool:
        return self.max_bytes is not None or self.max_params is not None or self.max_overhead is not None


class GrowthLimit(NamedTuple):
    """A share of the baseline's size if `percent` is set, and otherwise `size` bytes. `scope` is as for a budget."""

    scope: str
    percent: Fraction | None
    size: int = 0

    def allowance(self, before: int) -> int:
        """The bytes that may be added."""
        return self.size if self.percent is None else floor(before * self.percent / 100)


class Ignore(NamedTuple):
    """Silences a rule, or every rule, for the names that `glob` matches or else for all."""

    rule: str
    glob: str | None


class Policy(NamedTuple):
    """The settings, checked. The default is what `audit` does without any."""

    budgets: tuple[Budget, ...] = ()
    allowed_dtypes: tuple[str, ...] = ()
    require: tuple[str, ...] = ()
    forbid: tuple[str, ...] = ()
    severity: Mapping[Rule, Severity] = {}
    ignore: tuple[Ignore, ...] = ()
    strict: bool = False
    baseline: str | None = None
    growth_limits: tuple[GrowthLimit, ...] = ()

    def severity_of(self, rule: Rule) -> Severity:
        return self.severity.get(rule, rule.severity)

    def silences(self, rule: Rule) -> bool:
        return Ignore(rule, None) in self.ignore or Ignore(_EVERY_RULE, None) in self.ignore

    def ignored_names(self, rule: Rule) -> list[str]:
        return [ignore.glob for ignore in self.ignore if ignore.glob and ignore.rule in (rule, _EVERY_RULE)]


def normalised(document: Any) -> dict[str, Any]:
    """The top-level settings, under the usual spelling of their keys."""
    return _table(document, _KEYS, "key")


def parse_policy(document: Any) -> Policy:
    settings = normalised(document)
    tables = [("", settings)]
    for scope, limits in _table(settings.get("scopes", {}), None, "scope").items():
        tables.append((scope, _table(limits, LIMIT_KEYS, "key")))
    budgets = [_budget(_scope_name(scope), limits) for scope, limits in tables]
    levels = _table(settings.get("severity", {}), list(Rule), "rule")
    strict = settings.get("strict", False)
    if not isinstance(strict, bool):
        raise CkptError(f"strict must be true or false, not {strict!r}.")
    if settings.get("allowed-dtypes") in ([], ()):
        raise CkptError("allowed-dtypes is empty. List at least one dtype, or remove the key.")
    return Policy(
        budgets=tuple(budget for budget in budgets if budget.sets_a_limit),
        allowed_dtypes=tuple(_known(name, dtypes.BY_NAME, "dtype") for name in _strings(settings, "allowed-dtypes")),
        require=_strings(settings, "require"),
        forbid=_strings(settings, "forbid"),
        severity={Rule(rule): Severity(_known(level, list(Severity), "severity")) for rule, level in levels.items()},
        ignore=tuple(map(_ignore, _strings(settings, "ignore"))),
        strict=strict,
        baseline=_baseline(settings),
        growth_limits=tuple(
            growth_limit(scope, limits["max-growth"])
            for scope, limits in tables
            if limits.get("max-growth") is not None
        ),
    )


def _scope_name(text: str) -> str:
    return text.strip().rstrip("/")


def _baseline(settings: Mapping[str, Any]) -> str | None:
    path = settings.get("baseline")
    if path is None:
        return None
    if not isinstance(path, str | os.PathLike) or not str(path).strip():
        raise CkptError(f"baseline must be a path, not {path!r}.")
    return str(path)


def growth_limit(scope: str, value: Any) -> GrowthLimit:
    text = str(value).strip()
    if percentage := _PERCENTAGE.fullmatch(text):
        return GrowthLimit(_scope_name(scope), Fraction(percentage[1]))
    try:
        return GrowthLimit(_scope_name(scope), None, parse_bytes(text))
    except CkptError:
        raise CkptError(
            f"max-growth: '{text}' is not a valid limit. Use a percentage or size of zero or more, such as 5% or 20MB."
        ) from None


def _known(word: Any, known: Collection[str], what: str) -> str:
    """The word as we spell it. Its case does not matter, and an underscore can stand for a dash."""
    spelling = str(word).strip().lower()
    for candidate in (spelling, spelling.replace("_", "-")):
        if candidate in known:
            return candidate
    hint = suggestion(spelling, known) or f" The choices are {', '.join(known)}."
    raise CkptError(f"Unknown {what} '{word}' in the policy.{hint}")


def _table(value: Any, known: Collection[str] | None, what: str) -> dict[str, Any]:
    """With `known`, its keys must be among those."""
    if not isinstance(value, Mapping):
        raise CkptError(f"Expected a table in the policy, but found {value!r}.")
    table = {str(key) if known is None else _known(key, known, what): item for key, item in value.items()}
    if len(table) < len(value):
        raise CkptError("A policy key is given twice, with different spellings. Remove one of them.")
    return table


def _strings(settings: Mapping[str, Any], key: str) -> tuple[str, ...]:
    value = settings.get(key, [])
    strings = [value] if isinstance(value, str) else value
    if not isinstance(strings, list | tuple) or not all(isinstance(string, str) for string in strings):
        raise CkptError(f"{key} must be a list of strings, not {value!r}.")
    return tuple(string.strip() for string in strings)


def _ignore(text: str) -> Ignore:
    rule, _, glob = text.partition(":")
    return Ignore(_known(rule, [*Rule, _EVERY_RULE], "rule"), glob.strip() or None)


def _budget(scope: str, settings: Mapping[str, Any]) -> Budget:
    size = settings.get("max-bytes")
    parameters = settings.get("max-params")
    overhead = settings.get("max-overhead")
    return Budget(
        scope=scope,
        max_bytes=None if size is None else parse_bytes(str(size)),
        max_params=None if parameters is None else parse_count(str(parameters)),
        max_overhead=None if overhead is None else _parse_ratio(str(overhead)),
    )


def _parse_ratio(text: str) -> float:
    invalid = CkptError(f"max-overhead: '{text}' is not a ratio such as 1.5.")
    try:
        ratio = float(text.strip().lower().removesuffix("x"))
    except ValueError:
        raise invalid from None
    if not isfinite(ratio) or ratio < 0:
        raise invalid
    return ratio
