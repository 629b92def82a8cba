"""The methods that every result has.

They are the one place where a lower layer calls `render/`, which they import only when they are used.
"""

from __future__ import annotations

from collections.abc import Mapping, Sized
from enum import Enum
from typing import TYPE_CHECKING, Any, TypeVar

from ckptinspect.text import plural, printable

if TYPE_CHECKING:
    import pandas as pd

_LONGEST_REPR = 360
_LONGEST_VALUE = 80


class Displayable:
    """Gives a result a short `repr`, an HTML display, `to_dict` and `to_dataframe`.

    A named tuple cannot have a second base class, so a result derives from this and from a tuple of its fields.
    """

    # What the display needs beyond the fields, such as how the call grouped the rows. See `with_context`.
    _context: Mapping[str, Any] = {}

    def to_dict(self) -> dict[str, Any]:
        """Return what the command prints with `--format json`, as plain dicts, lists, strings and numbers."""
        from ckptinspect.render.results import as_dict

        return as_dict(self)

    def to_dataframe(self) -> pd.DataFrame:
        """Return the rows and columns that the command prints with `--format csv`."""
        from ckptinspect.render.results import as_dataframe

        return as_dataframe(self)

    def _repr_html_(self) -> str:
        from ckptinspect.render.results import as_html

        return as_html(self)

    def _main_facts(self) -> Mapping[str, object]:
        """What `repr` shows, the most important first. By default, the fields that are not empty."""
        fields = {name: getattr(self, name) for name in getattr(self, "_fields", ())}
        return {name: value for name, value in fields.items() if not _is_empty(value)}

    def __repr__(self) -> str:
        text = f"<{type(self).__name__}"
        for name, value in self._main_facts().items():
            fact = f" {name}={_brief(value)}"
            if len(text) + len(fact) > _LONGEST_REPR:
                return f"{text} ...>"
            text += fact
        return f"{text}>"

    if not TYPE_CHECKING:

        def _replace(self, **fields):
            return with_context(super()._replace(**fields), **self._context)


AnyResult = TypeVar("AnyResult", bound=Displayable)


def with_context(result: AnyResult, **context: object) -> AnyResult:
    """Attach what the display needs. It is pickled with the result, so it must not hold an open checkpoint."""
    result._context = context
    return result


def shortened(text: str, length: int = _LONGEST_VALUE) -> str:
    """Leave out the middle of a long text, since both ends of a path or a name matter."""
    if len(text) <= length:
        return text
    kept = (length - len("...")) // 2
    return f"{text[:kept]}...{text[-kept:]}"


def _is_empty(value: object) -> bool:
    return value is None or (isinstance(value, Sized) and len(value) == 0)


def _brief(value: object) -> str:
    if isinstance(value, Enum):
        value = value.value
    if isinstance(value, float):
        return f"{value:.4g}"
    text = printable(repr(value)) if _may_be_short(value) else ""
    if isinstance(value, str) or not isinstance(value, Sized):
        return shortened(text)
    if text and len(text) <= _LONGEST_VALUE:
        return text
    return "(...)" if hasattr(value, "_fields") else f"[{plural(len(value), 'item')}]"


def _may_be_short(value: object) -> bool:
    """False for a collection that is long or nested, whose `repr` is not even worth making."""
    if isinstance(value, str) or not isinstance(value, Sized):
        return True
    if not isinstance(value, list | tuple) or len(value) > _LONGEST_VALUE:
        return False
    return all(isinstance(item, str | int) for item in value)
