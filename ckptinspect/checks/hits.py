"""What a check reports, before the policy decides what to ignore and how much it matters."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from ckptinspect.text import plural, some_of


class Hit(NamedTuple):
    """One place where a rule is broken. `name` is the variable, node or layer that an ignore can name."""

    name: str
    detail: str


class Hits(NamedTuple):
    """The places that make one finding. `describe` words it, from the hits that are not ignored."""

    hits: Sequence[Hit]
    describe: Callable[[Sequence[Hit]], str]
    fix: str = ""


class Skip(NamedTuple):
    """The rule applies, and some or all of what it needs is not there."""

    reason: str


def listed(sentence: str, noun: str, hits: Iterable[Hit], fix: str = "") -> Hits:
    """The `{count}` in the sentence becomes `3 <noun>s`, and the first few details follow it."""

    def describe(kept: Sequence[Hit]) -> str:
        return f"{sentence.replace('{count}', plural(len(kept), noun))}: {some_of(hit.detail for hit in kept)}."

    return Hits(list(hits), describe, fix)


def single(message: str, fix: str = "", name: str = "") -> Hits:
    return Hits([Hit(name, message)], lambda _: message, fix)
