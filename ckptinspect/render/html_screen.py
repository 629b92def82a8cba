"""What a view draws, as a piece of HTML for a notebook. It has no scripts, and its size is limited."""

from collections import deque
from collections.abc import Iterable, Sequence
from html import escape
from itertools import islice

from ckptinspect.model.displayable import shortened
from ckptinspect.render.columns import Column, Row
from ckptinspect.render.layout import cells_of
from ckptinspect.render.screen import Screen, Styled
from ckptinspect.text import plural, printable

MOST_ROWS = 40
# A long drawing keeps its first and its last paragraphs and tables, since the conclusion is at the end.
_FIRST_BLOCKS = 50
_LAST_BLOCKS = 6
_MOST_WARNINGS = 10
_LONGEST_TEXT = 1000
_CODE_WIDTH = 100
# The colours are readable on a light and on a dark background.
_CSS = {
    "bold": "font-weight:600",
    "dim": "opacity:.7",
    "red": "color:#d9453d",
    "green": "color:#2a914f",
    "yellow": "color:#b57a0a",
    "blue": "color:#4a80dd",
    "magenta": "color:#b257c4",
    "cyan": "color:#1c919c",
}
# Without these classes, a notebook would typeset the text between two dollar signs as a formula.
_NO_FORMULAS = "tex2jax_ignore mathjax_ignore"


class HtmlScreen(Screen):
    """Collects what is drawn. Styles are inline, so that they cannot change the rest of the notebook."""

    puts_verdict_first = True

    def __init__(self) -> None:
        self.is_terminal = False
        self.width = _CODE_WIDTH
        self._first: list[str] = []
        self._last: deque[str] = deque(maxlen=_LAST_BLOCKS)
        self._left_out = 0

    def document(self, warnings: Sequence[str] = ()) -> str:
        blocks = [_paragraph(_span("Warning: ", "bold yellow") + _span(text)) for text in warnings[:_MOST_WARNINGS]]
        if len(warnings) > _MOST_WARNINGS:
            blocks.append(_omission(len(warnings) - _MOST_WARNINGS, "more warning"))
        blocks += self._first
        if self._left_out:
            blocks.append(_omission(self._left_out, "more line"))
        blocks += self._last
        return f'<div class="ckptinspect {_NO_FORMULAS}">\n' + "\n".join(blocks) + "\n</div>"

    def glyphs(self, text: str) -> str:
        return text

    def say(self, *parts: Styled, indent: int = 0, wrap: bool = True) -> None:
        html = "".join(_span(part) if isinstance(part, str) else _span(*part) for part in parts)
        if not html:
            self._add('<div style="height:.6em"></div>')
        else:
            self._add(_paragraph(html if wrap else f"<code>{html}</code>", indent))

    def lines(self, text: str) -> None:
        lines = text.split("\n")
        html = "<pre>" + "\n".join(map(_span, lines[:MOST_ROWS])) + "</pre>"
        if len(lines) > MOST_ROWS:
            html += _omission(len(lines) - MOST_ROWS, "more line")
        self._add(html)

    def table(self, columns: Sequence[Column], rows: Iterable[Row], footer: Row | None = None) -> None:
        pending = iter(rows)
        body = [_row(columns, cells_of(columns, row)) for row in islice(pending, MOST_ROWS)]
        left_out = sum(1 for _ in pending)
        if left_out:
            body.append(f'<tr><td colspan="{len(columns)}">{_omission(left_out, "more row")}</td></tr>')
        head = _row(columns, [column.title for column in columns], "th")
        foot = f"<tfoot>{_row(columns, cells_of(columns, footer), 'th')}</tfoot>" if footer else ""
        table = f'<table style="margin:0"><thead>{head}</thead><tbody>{"".join(body)}</tbody>{foot}</table>'
        self._add(f'<div style="overflow-x:auto">{table}</div>')

    def _add(self, block: str) -> None:
        if len(self._first) < _FIRST_BLOCKS:
            self._first.append(block)
            return
        if len(self._last) == _LAST_BLOCKS:
            self._left_out += 1
        self._last.append(block)


def _span(text: str, style: str = "") -> str:
    """All text enters the HTML here."""
    html = escape(printable(shortened(text, _LONGEST_TEXT)))
    css = ";".join(_CSS[word] for word in style.split() if word in _CSS)
    return f'<span style="{css}">{html}</span>' if css and html else html


def _paragraph(html: str, indent: int = 0) -> str:
    return f'<div style="white-space:pre-wrap;overflow-wrap:anywhere;margin-left:{indent}ch">{html}</div>'


def _omission(count: int, noun: str) -> str:
    note = _span(f"... {plural(count, noun)}. Use to_dict() to see everything.", "dim")
    return f'<div style="text-align:left">{note}</div>'


def _row(columns: Sequence[Column], cells: Sequence[str], tag: str = "td") -> str:
    html = []
    for column, text in zip(columns, cells, strict=True):
        wrapping = "pre-wrap;overflow-wrap:anywhere" if column.folds else "pre"
        css = f"text-align:{'right' if column.right else 'left'};white-space:{wrapping}"
        html.append(f'<{tag} style="{css}">{_span(text, column.styles.get(text, ""))}</{tag}>')
    return f"<tr>{''.join(html)}</tr>"
