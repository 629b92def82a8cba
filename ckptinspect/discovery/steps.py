"""The step and the run that a checkpoint's name carries."""

import re
from typing import NamedTuple

from ckptinspect.formats.base import Target
from ckptinspect.formats.registry import suffix_of

_NUMBER = re.compile(r"[0-9]{1,18}")
# A number after a dash or a word for it. Only metrics, such as `-loss0.35`, may follow.
_STEP = re.compile(
    r"(?i)(?:-|(?:step|epoch|iter|ckpt|checkpoint|model|weights)s?[_=.]?)(\d{1,18})(?=$|[-_](?:\D*\d+\.\d+)+$)"
)
_DATE = re.compile(r"(?:19|20)\d\d-[01]\d-[0-3]\d$")


class RunAndStep(NamedTuple):
    """`run` is what the names of one run's steps have in common."""

    run: str
    step: int | None


def split_step(name: str) -> RunAndStep:
    suffix = suffix_of(name)
    stem = name.removesuffix(suffix)
    if _NUMBER.fullmatch(stem):
        return RunAndStep(suffix, int(stem))
    match = _STEP.search(stem)
    if match is None or _DATE.search(stem):
        return RunAndStep(name, None)
    return RunAndStep(stem[: match.start(1)].rstrip("-_=.") + suffix, int(match[1]))


def base_name(target: Target) -> str:
    return target.format.finder.base_name(target.location) if target.format else target.location.name


def step_of(target: Target) -> int | None:
    return split_step(base_name(target)).step


def run_of(target: Target) -> str:
    return split_step(base_name(target)).run


def by_step(target: Target) -> int:
    """A key for sorting. A checkpoint without a step counts as the first."""
    return step_of(target) or 0
