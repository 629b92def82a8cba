"""What a check reports, before the policy decides what to ignore and how much it matters."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from ckptinspect.text import plural, some_of


class Hit(NamedTuple):
    """One place where a rule is broken. `name` is the variable, node or layer that an ignore can name."""

    name: str
    detail: str


class Hits(NamedTuple):
    """The places that make one finding. `describe` writes its message from the hits that are not ignored."""

    hits: Sequence[Hit]
    describe: Callable[[Sequence[Hit]], str]
    fix: str = ""


class Skip(NamedTuple):
    """The rule applies, but some or all of the data that it needs is not available."""

    reason: str


def listed(sentence: str, noun: str, hits: Iterable[Hit], fix: str = "") -> Hits:
    """A finding that lists its first few hits after the sentence.

    In the sentence, `{count}` becomes `3 <noun>s`, and the verbs `{is}` and `{has}` agree with that number.
    """

    def describe(kept: Sequence[Hit]) -> str:
        text = sentence.replace("{count}", plural(len(kept), noun))
        text = text.replace("{is}", "is" if len(kept) == 1 else "are")
        text = text.replace("{has}", "has" if len(kept) == 1 else "have")
        return f"{text}: {some_of(hit.detail for hit in kept)}."

    return Hits(list(hits), describe, fix)


def single(message: str, fix: str = "", name: str = "") -> Hits:
    return Hits([Hit(name, message)], lambda _: message, fix)
