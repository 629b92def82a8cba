"""Text and tables for people. Nothing printed here is ever read as markup."""

from collections.abc import Iterable, Iterator, Sequence
from typing import IO

from rich.cells import cell_len
from rich.color import ColorSystem
from rich.console import Console
from rich.style import Style
from rich.text import Text

from ckptinspect.render.columns import Column, Row
from ckptinspect.render.layout import GAP, Cells, Layout
from ckptinspect.text import printable

# rich lays out about 2,000 rows a second, so a longer table gets the same lines without its layout.
RICH_ROWS = 40
_ENDLESS_WIDTH = 1 << 20
_ASCII = str.maketrans("█▒─├└│…·", "#=-|`|~-")
# rich's description of a box, with a rule below the head and above the foot and no other lines.
_RULES_ONLY = "    \n    \n ── \n    \n    \n ── \n    \n    \n"

# Text, or text and its style.
Styled = str | tuple[str, str]


class _Console(Console):
    """rich would exit with 1 on a closed pipe, which here means that a check failed."""

    def on_broken_pipe(self) -> None:
        raise BrokenPipeError


class Screen:
    """A terminal, or a pipe or file, which gets no colour and has no right edge."""

    def __init__(self, file: IO[str]) -> None:
        self.console = _Console(file=file, markup=False, highlight=False, emoji=False)
        self.is_terminal = self.console.is_terminal
        self.width = self.console.width if self.is_terminal else _ENDLESS_WIDTH
        self.console.size = self.width, self.console.height
        self._file = file

    def glyphs(self, text: str) -> str:
        """With ASCII in place of the symbols, where the encoding lacks them."""
        return text.translate(_ASCII) if self.console.options.ascii_only else text

    def say(self, *parts: Styled, indent: int = 0, wrap: bool = True) -> None:
        """A paragraph."""
        styled = [(part, "") if isinstance(part, str) else part for part in parts]
        styled = [(printable(words), style) for words, style in styled]
        if not self.is_terminal:
            self._file.write(" " * indent + "".join(words for words, _ in styled) + "\n")
            return
        text = Text.assemble(*styled)
        lines = _wrapped(text, self.width - indent) if wrap else [text]
        for line in lines:
            self.console.print(Text(" " * indent) + line, soft_wrap=True)

    def lines(self, text: str) -> None:
        """Text that is laid out already."""
        self._file.writelines(f"{printable(line)}\n" for line in text.split("\n"))

    def table(self, columns: Sequence[Column], rows: Iterable[Row], footer: Row | None = None) -> None:
        layout = Layout(columns, rows, footer, self.width)
        if len(layout.body) <= RICH_ROWS and layout.folding is None and layout.width <= self.width:
            self._rich_table(layout)
            return
        rule = self.glyphs("─" * min(layout.width, self.width)) + "\n"
        self._file.write(self._paint(layout.line(layout.head), "bold") + "\n" + rule)
        self._file.writelines(self._body(layout))
        if layout.foot:
            self._file.write(rule + self._paint(layout.line(layout.foot), "bold") + "\n")

    def _rich_table(self, layout: Layout) -> None:
        from rich.box import Box
        from rich.table import Table

        box = Box(self.glyphs(_RULES_ONLY), ascii=True)
        table = Table(box=box, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0), show_footer=bool(layout.foot))
        for place, column in enumerate(layout.columns):
            total = Text(layout.foot[place] if layout.foot else "")
            table.add_column(Text(column.title), total, justify="right" if column.right else "left", no_wrap=True)
        for cells in layout.body:
            pairs = zip(layout.columns, cells, strict=True)
            table.add_row(*(Text(cell, column.styles.get(cell, "")) for column, cell in pairs))
        with self.console.capture() as captured:
            self.console.print(table)
        self._file.writelines(line.rstrip(" ") + "\n" for line in captured.get().splitlines())

    def _body(self, layout: Layout) -> Iterator[str]:
        coloured = [place for place, column in enumerate(layout.columns) if column.styles and self.console.color_system]
        if layout.folding is None and not coloured:
            return (layout.line(cells) + "\n" for cells in layout.body)
        return self._decorated_body(layout, coloured)

    def _decorated_body(self, layout: Layout, coloured: list[int]) -> Iterator[str]:
        for heading, cells in layout.folded_body(self.glyphs("…")):
            if heading:
                yield self._paint(heading, "dim") + "\n"
            yield self._coloured_line(layout, cells, coloured) + "\n"

    def _coloured_line(self, layout: Layout, cells: Cells, coloured: list[int]) -> str:
        padded = layout.padded(cells)
        for place in coloured:
            cell = cells[place]
            painted = self._paint(cell, layout.columns[place].styles.get(cell, ""))
            padded[place] = padded[place].replace(cell, painted, 1)
        return GAP.join(padded).rstrip(" ")

    def _paint(self, text: str, style: str) -> str:
        if not style or not self.console.color_system or self.console.legacy_windows:
            return text
        parsed = Style.parse(style)
        if self.console.no_color:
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
