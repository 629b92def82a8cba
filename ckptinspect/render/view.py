"""A result in each of its forms."""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from ckptinspect.render.columns import Row

if TYPE_CHECKING:
    from ckptinspect.render.screen import Screen


class View(NamedTuple):
    """The JSON object, the CSV's columns and rows, and the drawing for a terminal or Markdown. Only one is made."""

    document: Callable[[], Any]
    fields: Sequence[str]
    rows: Callable[[], Iterable[Row]]
    draw: Callable[["Screen"], None]
