"""The one way that a user's pattern picks variables."""

import fnmatch
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ckptinspect.choices import require_one_of
from ckptinspect.model.naming import Naming
from ckptinspect.model.roles import SET_ROLES, Role

_GLOB_CHARACTER = re.compile(r"[*?[]")
# TensorFlow prints a variable's name with this ending, and some formats store it so.
_OUTPUT_NUMBER = ":0"


class Filters(NamedTuple):
    """A variable must pass every kind of filter that is given, by any one of its values."""

    sets: Sequence[str] = ()
    roles: Sequence[str] = ()
    include: Sequence[str] = ()
    exclude: Sequence[str] = ()


def filters_of(
    sets: str | Iterable[str], roles: str | Iterable[str], include: str | Iterable[str], exclude: str | Iterable[str]
) -> Filters:
    """From a caller's arguments. Raises `CkptError` for a set or a role that does not exist."""
    filters = Filters(as_list(sets), as_list(roles), as_list(include), as_list(exclude))
    for name in filters.sets:
        require_one_of(name, list(SET_ROLES), "set")
    for name in filters.roles:
        require_one_of(name, list(Role), "role")
    return filters


def as_list(given: str | Iterable[str]) -> list[str]:
    """One string counts as a list of one, and not as its characters."""
    return [given] if isinstance(given, str) else list(given)


class Selector:
    """Matches a key or a label, as it is or by a glob, with or without the endings that people leave out."""

    def __init__(self, patterns: Iterable[str], naming: Naming) -> None:
        self._spellings: set[str] = set()
        for pattern in patterns:
            for stem in (pattern, pattern.removesuffix(_OUTPUT_NUMBER)):
                self._spellings.update((stem, stem + naming.key_suffix, stem + _OUTPUT_NUMBER))
        globs = [fnmatch.translate(spelling) for spelling in self._spellings if _GLOB_CHARACTER.search(spelling)]
        self._glob = re.compile("|".join(globs)) if globs else None

    def matches(self, name: str, label: str) -> bool:
        if name in self._spellings or label in self._spellings:
            return True
        if self._glob is None:
            return False
        if self._glob.match(name):
            return True
        return label != name and self._glob.match(label) is not None
