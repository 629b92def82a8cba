"""Colour, wrapping and small tables on a terminal. Only this module needs rich, which is slow to import."""

from collections.abc import Sequence
from typing import IO

from rich.box import Box
from rich.color import ColorSystem
from rich.console import Console
from rich.style import Style
from rich.table import Table
from rich.text import Text

from ckptinspect.render.layout import Layout, cell_len


class Terminal(Console):
    """rich's console, which reads nothing as markup."""

    def __init__(self, file: IO[str]) -> None:
        super().__init__(file=file, markup=False, highlight=False, emoji=False)
        # Measured once, so that all of a result has one width.
        self.size = self.width, self.height

    def on_broken_pipe(self) -> None:
        """rich would exit with 1, which here means that a check failed."""
        raise BrokenPipeError

    def paragraph(self, parts: Sequence[tuple[str, str]], indent: int, wrap: bool) -> None:
        """Each part is a text and its style."""
        text = Text.assemble(*parts)
        for line in _wrapped(text, self.width - indent) if wrap else [text]:
            self.print(Text(" " * indent) + line, soft_wrap=True)

    def table_lines(self, layout: Layout, rules: str) -> list[str]:
        box = Box(rules, ascii=True)
        table = Table(box=box, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0), show_footer=bool(layout.foot))
        for place, column in enumerate(layout.columns):
            total = Text(layout.foot[place] if layout.foot else "")
            table.add_column(Text(column.title), total, justify="right" if column.right else "left", no_wrap=True)
        for cells in layout.body:
            pairs = zip(layout.columns, cells, strict=True)
            table.add_row(*(Text(cell, column.styles.get(cell, "")) for column, cell in pairs))
        with self.capture() as captured:
            self.print(table)
        return [line.rstrip(" ") + "\n" for line in captured.get().splitlines()]

    def paint(self, text: str, style: str) -> str:
        if not style or not self.color_system or self.legacy_windows:
            return text
        parsed = Style.parse(style)
        if self.no_color:
            parsed = parsed.without_color
        return parsed.render(text, color_system=ColorSystem.STANDARD)


def _wrapped(text: Text, width: int) -> list[Text]:
    """A word is never broken, so that a path or a command can be copied."""
    breaks = []
    line_start = 0
    position = 0
    for word in text.plain.split(" "):
        if position > line_start and cell_len(text.plain[line_start : position + len(word)]) > width:
            breaks.append(position)
            line_start = position
        position += len(word) + 1
    lines = list(text.divide(breaks))
    for line in lines:
        line.rstrip()
    return lines
