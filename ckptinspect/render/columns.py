"""One description of the columns, for the terminal and for CSV."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from ckptinspect.model import Role
from ckptinspect.text import format_bytes, format_shape

if TYPE_CHECKING:
    from ckptinspect.render.screen import Screen

Row = Mapping[str, Any]

# A long listing repeats a few sizes and shapes.
_bytes_text, _shape_text = lru_cache(1024)(format_bytes), lru_cache(1024)(format_shape)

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
    """In a narrow terminal a `spare` column is left out, and the `folds` one gives up its width."""

    key: str
    title: str
    show: Callable[[Any], str] = str
    right: bool = False
    unknown: str = ""
    styles: Mapping[Any, str] = {}
    folds: bool = False
    spare: bool = False


def text(key: str, title: str | None = None, **options: Any) -> Column:
    return Column(key, key if title is None else title, **options)


def number(key: str, title: str | None, show: Callable[[Any], str], **options: Any) -> Column:
    return Column(key, title or key, show, right=True, unknown="?")._replace(**options)


def count(key: str, title: str | None = None, **options: Any) -> Column:
    return number(key, title, "{:,}".format, **options)


def size(key: str, title: str | None = None, **options: Any) -> Column:
    return number(key, title, _bytes_text, **options)


def shape(key: str = "shape") -> Column:
    return Column(key, key, lambda sizes: _shape_text(tuple(sizes)), unknown="?")


def role() -> Column:
    return text("role", styles=ROLE_STYLES)


class View(NamedTuple):
    """A result in each of its forms: the JSON object, the CSV rectangle, and the drawing for a terminal."""

    document: Callable[[], Any]
    fields: Sequence[str]
    rows: Callable[[], Iterable[Row]]
    draw: Callable[["Screen"], None]
