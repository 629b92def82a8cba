"""Regular expressions for the modules that every command imports."""

import re
from typing import Any, AnyStr, cast


class _LazyPattern:
    def __init__(self, pattern: str | bytes, flags: int) -> None:
        self._text = pattern
        self._flags = flags

    def __getattr__(self, name: str) -> Any:
        """Runs once for each method, which is then an attribute like any other."""
        found = getattr(re.compile(self._text, self._flags), name)
        setattr(self, name, found)
        return found


def lazy_pattern(pattern: AnyStr, flags: int = 0) -> re.Pattern[AnyStr]:
    """As `re.compile`, but on first use. Compiling all of them would be a tenth of a small listing's time."""
    return cast("re.Pattern[AnyStr]", _LazyPattern(pattern, flags))
