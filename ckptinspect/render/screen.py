"""Text and tables for people. Nothing printed here is ever read as markup."""

from collections.abc import Iterable, Iterator, Sequence
from typing import IO

from rich.cells import cell_len
from rich.color import ColorSystem
from rich.console import Console
from rich.style import Style
from rich.text import Text

from ckptinspect.render.columns import Column, Row
from ckptinspect.text import printable

# rich lays out about 2,000 rows a second, so a longer table gets the same lines without its layout.
RICH_ROWS = 40
_GAP = "  "
_NARROWEST_FOLD = 18
_ASCII = str.maketrans("█▒─├└│…·", "#=-|`|~-")

Cells = list[str]


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """rich would exit with 1, which here means that a check failed."""
        raise BrokenPipeError


class Screen:
    """A terminal, or a pipe or file, which gets no colour and has no right edge."""

    def __init__(self, file: IO[str]) -> None:
        self.console = _Console(file=file, markup=False, highlight=False, emoji=False)
        self.is_terminal = self.console.is_terminal
        self.width = self.console.width if self.is_terminal else 1 << 20
        self.console.size = self.width, self.console.height
        self._file = file

    def glyphs(self, text: str) -> str:
        return text.translate(_ASCII) if self.console.options.ascii_only else text

    def say(self, *parts: str | tuple[str, str], indent: int = 0, wrap: bool = True) -> None:
        """A paragraph. A part is text, or text and its style."""
        styled = [(printable(p), "") if isinstance(p, str) else (printable(p[0]), p[1]) for p in parts]
        if not self.is_terminal:
            self._file.write(" " * indent + "".join(words for words, _ in styled) + "\n")
            return
        text = Text.assemble(*styled)
        # A word is never broken, so that a path or a command can be copied.
        for line in _wrapped(text, self.width - indent) if wrap else [text]:
            self.console.print(Text(" " * indent) + line, soft_wrap=True)

    def lines(self, text: str) -> None:
        """Text that is laid out already."""
        self._file.writelines(f"{printable(line)}\n" for line in text.split("\n"))

    def table(self, columns: Sequence[Column], rows: Iterable[Row], footer: Row | None = None) -> None:
        body = [_cells(columns, row) for row in rows]
        foot = [_cells(columns, footer)] if footer else []
        head = [column.title for column in columns]
        widths = [_widest(cells) for cells in zip(head, *body, *foot, strict=True)]
        kept = self._fit(columns, widths)
        if len(kept) < len(columns):
            head, *body = ([cells[place] for place in kept] for cells in (head, *body))
            foot = [[cells[place] for place in kept] for cells in foot]
            columns, widths = [columns[place] for place in kept], [widths[place] for place in kept]
        folding = next((place for place, column in enumerate(columns) if column.folds), 0)
        too_long = self.is_terminal and _widest([cells[folding] for cells in body + foot]) > widths[folding]
        if len(body) <= RICH_ROWS and not too_long and _span(widths) <= self.width:
            self._rich_table(columns, body, foot)
            return
        rule = self.glyphs("─" * min(_span(widths), self.width)) + "\n"
        self._file.write(self._paint(_line(columns, widths, head), "bold") + "\n" + rule)
        self._file.writelines(self._body(columns, widths, body, folding if too_long else None))
        for cells in foot:
            self._file.write(rule + self._paint(_line(columns, widths, cells), "bold") + "\n")

    def _fit(self, columns: Sequence[Column], widths: list[int]) -> list[int]:
        """The columns that stay. `widths` shrinks where a column folds."""
        kept = list(range(len(columns)))
        for place in reversed(range(len(columns))):
            if columns[place].spare and _span([widths[p] for p in kept]) > self.width:
                kept.remove(place)
        excess = _span([widths[place] for place in kept]) - self.width
        for place in kept:
            if columns[place].folds and excess > 0:
                widths[place] = min(widths[place], max(widths[place] - excess, _NARROWEST_FOLD))
                break
        return kept

    def _rich_table(self, columns: Sequence[Column], body: list[Cells], foot: list[Cells]) -> None:
        from rich.box import Box
        from rich.table import Table

        rules = Box(self.glyphs("    \n    \n ── \n    \n    \n ── \n    \n    \n"), ascii=True)
        table = Table(box=rules, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0), show_footer=bool(foot))
        for place, column in enumerate(columns):
            total = Text(foot[0][place] if foot else "")
            table.add_column(Text(column.title), total, justify="right" if column.right else "left", no_wrap=True)
        for cells in body:
            table.add_row(*(Text(cell, c.styles.get(cell, "")) for c, cell in zip(columns, cells, strict=True)))
        with self.console.capture() as captured:
            self.console.print(table)
        self._file.writelines(line.rstrip(" ") + "\n" for line in captured.get().splitlines())

    def _body(
        self, columns: Sequence[Column], widths: list[int], body: list[Cells], folding: int | None
    ) -> Iterator[str]:
        """A name too long for its column is split: its start heads the rows that share it."""
        heading, dots = "", self.glyphs("…")
        coloured = [p for p, column in enumerate(columns) if column.styles and self.console.color_system]
        template = _GAP.join(f"%{'' if c.right else '-'}{width}s" for c, width in zip(columns, widths, strict=True))
        for cells in body:
            # Where every character is one cell wide and none is painted, one step pads the whole line.
            if folding is None and not coloured and (line := template % tuple(cells)).isascii():
                yield line.rstrip(" ") + "\n"
                continue
            if folding is not None and cell_len(name := cells[folding]) > widths[folding]:
                room = widths[folding] - 2
                if not (heading and name.startswith(heading) and cell_len(name[len(heading) :]) <= room):
                    heading = _start_of(name, room)
                    yield self._paint(heading, "dim") + "\n"
                cells[folding] = f" {dots}{name[len(heading) :]}"
            else:
                heading = ""
            padded = _padded(columns, widths, cells)
            for place in coloured:
                painted = self._paint(cells[place], columns[place].styles.get(cells[place], ""))
                padded[place] = padded[place].replace(cells[place], painted, 1)
            yield _GAP.join(padded).rstrip(" ") + "\n"

    def _paint(self, text: str, style: str) -> str:
        if not style or not self.console.color_system or self.console.legacy_windows:
            return text
        parsed = Style.parse(style)
        return (parsed.without_color if self.console.no_color else parsed).render(
            text, color_system=ColorSystem.STANDARD
        )


def _wrapped(text: Text, width: int) -> list[Text]:
    breaks, start, position = [], 0, 0
    for word in text.plain.split(" "):
        if position > start and cell_len(text.plain[start : position + len(word)]) > width:
            breaks.append(start := position)
        position += len(word) + 1
    lines = list(text.divide(breaks))
    for line in lines:
        line.rstrip()
    return lines


def _start_of(name: str, room: int) -> str:
    """The scope of a name, or all of it where even its last part does not fit."""
    if cell_len(name[(cut := name.rfind("/")) :]) > room or cut <= 0:
        return name
    # A slot's name runs on from its weight's, and should share its heading.
    earlier = name.rfind("/", 0, cut)
    return name[:earlier] if earlier > 0 and cell_len(name[earlier:]) <= room else name[:cut]


def _cells(columns: Sequence[Column], row: Row) -> Cells:
    return [
        "" if c.key not in row else c.unknown if (value := row[c.key]) is None else printable(c.show(value))
        for c in columns
    ]


def _widest(cells: Sequence[str]) -> int:
    return max(map(len if all(map(str.isascii, cells)) else cell_len, cells), default=0)


def _span(widths: Sequence[int]) -> int:
    return sum(widths) + len(_GAP) * (len(widths) - 1)


def _padded(columns: Sequence[Column], widths: list[int], cells: Cells) -> Cells:
    return [
        (cell.rjust if column.right else cell.ljust)(width if cell.isascii() else width + len(cell) - cell_len(cell))
        for column, width, cell in zip(columns, widths, cells, strict=True)
    ]


def _line(columns: Sequence[Column], widths: list[int], cells: Cells) -> str:
    return _GAP.join(_padded(columns, widths, cells)).rstrip(" ")
