"""Text and tables for people. Nothing printed here is ever read as markup."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, TYPE_CHECKING

from ckptinspect.render.columns import Column, Row
from ckptinspect.render.layout import GAP, Cells, Layout, fitted_tables
from ckptinspect.text import printable

if TYPE_CHECKING:
    from ckptinspect.render.terminal import Terminal

# rich lays out about 2,000 rows a second, so a longer table gets the same lines without its layout.
RICH_ROWS = 40
_ENDLESS_WIDTH = 1 << 20
_ASCII = str.maketrans("▁▂▃▄▅▆▇█▒─├└│…·", "_.:-=+*#=-|`|~-")
# rich's description of a box, with a rule below the head and above the foot and no other lines.
_RULES_ONLY = "    \n    \n ── \n    \n    \n ── \n    \n    \n"
# With these set, rich can take a pipe for a terminal.
_TERMINAL_SWITCHES = ("FORCE_COLOR", "TTY_COMPATIBLE")

# Text, or text and its style.
Styled = str | tuple[str, str]


class Screen:
    """A terminal, or a pipe or file, which gets no colour and has no right edge."""

    puts_verdict_first = False

    def __init__(self, file: IO[str]) -> None:
        self._terminal = _terminal_of(file)
        self.is_terminal = self._terminal is not None
        self.width = self._terminal.width if self._terminal else _ENDLESS_WIDTH
        self._has_symbols = (getattr(file, "encoding", None) or "utf-8").lower().startswith("utf")
        self._file = file

    def glyphs(self, text: str) -> str:
        """With ASCII in place of the symbols, where the encoding lacks them."""
        return text if self._has_symbols else text.translate(_ASCII)

    def say(self, *parts: Styled, indent: int = 0, wrap: bool = True) -> None:
        """A paragraph."""
        styled = [(part, "") if isinstance(part, str) else part for part in parts]
        styled = [(printable(words), style) for words, style in styled]
        if self._terminal:
            self._terminal.paragraph(styled, indent, wrap)
        else:
            self._file.write(" " * indent + "".join(words for words, _ in styled) + "\n")

    def verdict(self, *parts: Styled) -> None:
        """The paragraph that sums up the result. Markdown moves it to the top."""
        self.say(*parts)

    def lines(self, text: str) -> None:
        """Text that is laid out already."""
        self._file.writelines(f"{printable(line)}\n" for line in text.split("\n"))

    def table(self, columns: Sequence[Column], rows: Iterable[Row], footer: Row | None = None) -> None:
        for number, layout in enumerate(fitted_tables(columns, list(rows), footer, self.width)):
            if number:
                self.say()
            self._draw_table(layout)
            if layout.left_out:
                self.say((f"A wider terminal or a pipe also shows: {', '.join(layout.left_out)}.", "dim"))

    def _draw_table(self, layout: Layout) -> None:
        if self._terminal and len(layout.body) <= RICH_ROWS and not layout.is_narrowed and layout.width <= self.width:
            self._file.writelines(self._terminal.table_lines(layout, self.glyphs(_RULES_ONLY)))
            return
        rule = self.glyphs("─" * min(layout.width, self.width)) + "\n"
        self._file.write(self._paint(layout.line(layout.head), "bold") + "\n" + rule)
        self._file.writelines(self._body(layout))
        if layout.foot:
            self._file.write(rule + self._paint(layout.line(layout.foot), "bold") + "\n")

    def _body(self, layout: Layout) -> Iterator[str]:
        coloured = [place for place, column in enumerate(layout.columns) if column.styles and self.is_terminal]
        if not layout.is_narrowed and not coloured:
            return (layout.line(cells) + "\n" for cells in layout.body)
        return self._decorated_body(layout, coloured)

    def _decorated_body(self, layout: Layout, coloured: list[int]) -> Iterator[str]:
        for cells, heading in layout.body_lines(self.glyphs("…")):
            yield (self._coloured_line(layout, cells, coloured) if cells else self._paint(heading, "dim")) + "\n"

    def _coloured_line(self, layout: Layout, cells: Cells, coloured: list[int]) -> str:
        padded = layout.padded(cells)
        for place in coloured:
            cell = cells[place]
            painted = self._paint(cell, layout.columns[place].styles.get(cell, ""))
            padded[place] = padded[place].replace(cell, painted, 1)
        return GAP.join(padded).rstrip(" ")

    def _paint(self, text: str, style: str) -> str:
        return self._terminal.paint(text, style) if self._terminal else text


def _terminal_of(file: IO[str]) -> Terminal | None:
    if not file.isatty() and not any(name in os.environ for name in _TERMINAL_SWITCHES):
        return None
    from ckptinspect.render.terminal import Terminal

    terminal = Terminal(file)
    return terminal if terminal.is_terminal else None
