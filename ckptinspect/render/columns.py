"""One description of the columns, for the terminal and for CSV."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from ckptinspect.model.roles import Role
from ckptinspect.text import format_bytes, format_shape

Row = Mapping[str, Any]

# A long listing repeats a few sizes and shapes.
_bytes_text = lru_cache(1024)(format_bytes)
_shape_text = lru_cache(1024)(format_shape)

ROLE_STYLES = {
    Role.TRAINABLE: "green",
    Role.STATE: "cyan",
    Role.SLOT: "magenta",
    Role.OPTIMIZER: "magenta",
    Role.AVERAGE: "blue",
    Role.BOOKKEEPING: "dim",
    Role.METADATA: "dim",
    Role.UNKNOWN: "yellow",
}


class Column(NamedTuple):
    """How one key of each row is shown."""

    key: str
    title: str
    show: Callable[[Any], str] = str
    right: bool = False
    # What stands for None.
    unknown: str = ""
    # A style for each text that has one.
    styles: Mapping[Any, str] = {}
    # In a narrow terminal, this column gives up its width. Its names are then split at `separator`.
    folds: bool = False
    separator: str = "/"
    # In a narrow terminal, this column is left out.
    spare: bool = False
    # Left out too, but only if the names would get too little room, and with a note. The highest number goes first.
    minor: int = 0
    # Beside narrowed names it is aligned to the right, so that a long name can use the space before a short text.
    gives_way: bool = False
    # Its names start with the guide lines of a tree.
    is_tree: bool = False
    # A table with such a column is never fitted to the terminal, so that its texts can be copied.
    whole: bool = False


def text(key: str, title: str | None = None, **options: Any) -> Column:
    return Column(key, key if title is None else title, **options)


def number(key: str, title: str | None, show: Callable[[Any], str], **options: Any) -> Column:
    return Column(key, title or key, show, right=True, unknown="?")._replace(**options)


def count(key: str, title: str | None = None, **options: Any) -> Column:
    return number(key, title, "{:,}".format, **options)


def size(key: str, title: str | None = None, **options: Any) -> Column:
    return number(key, title, _bytes_text, **options)


def shape(key: str = "shape") -> Column:
    return Column(key, key, lambda sizes: _shape_text(tuple(sizes)), unknown="?", gives_way=True)


def role() -> Column:
    return text("role", styles=ROLE_STYLES)
