"""Fitting a table into a width."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ckptinspect.render.columns import Column, Row
from ckptinspect.text import printable

GAP = "  "
_NARROWEST_FOLD = 18
# A folded name starts with a space and the dots.
_FOLD_MARK_CELLS = 2

Cells = list[str]


class FoldedRow(NamedTuple):
    """`heading` is a line to print above the row, or nothing."""

    heading: str
    cells: Cells


class Layout:
    """The texts of a table, without the spare columns that do not fit.

    Attributes:
        foot: The cells of the footer. Empty without one.
        folding: The place of the column whose names are too long for it, if there is one.
    """

    def __init__(self, columns: Sequence[Column], rows: Iterable[Row], footer: Row | None, room: int) -> None:
        self.columns = list(columns)
        self.head = [column.title for column in columns]
        self.body = [cells_of(columns, row) for row in rows]
        self.foot = cells_of(columns, footer) if footer else []
        self.widths = [_widest(cells) for cells in zip(*self._lines(), strict=True)]
        for place in reversed(range(len(columns))):
            if columns[place].spare and self.width > room:
                self._remove_column(place)
        self.folding = self._narrow_names(room)
        alignments = ["" if column.right else "-" for column in self.columns]
        self._template = GAP.join(f"%{side}{width}s" for side, width in zip(alignments, self.widths, strict=True))

    @property
    def width(self) -> int:
        return sum(self.widths) + len(GAP) * (len(self.widths) - 1)

    def _lines(self) -> list[Cells]:
        return [self.head, *self.body, self.foot] if self.foot else [self.head, *self.body]

    def _remove_column(self, place: int) -> None:
        del self.columns[place]
        del self.widths[place]
        for cells in self._lines():
            del cells[place]

    def _narrow_names(self, room: int) -> int | None:
        place = next((place for place, column in enumerate(self.columns) if column.folds), None)
        if place is None:
            return None
        narrowed = max(self.widths[place] - (self.width - room), _NARROWEST_FOLD)
        if narrowed >= self.widths[place]:
            return None
        self.widths[place] = narrowed
        return place

    def line(self, cells: Cells) -> str:
        # Where every character is one cell wide, one step pads the whole line.
        line = self._template % tuple(cells)
        if not line.isascii():
            line = GAP.join(self.padded(cells))
        return line.rstrip(" ")

    def padded(self, cells: Cells) -> Cells:
        padded = []
        for column, width, cell in zip(self.columns, self.widths, cells, strict=True):
            padding = " " * (width - cell_len(cell))
            padded.append(padding + cell if column.right else cell + padding)
        return padded

    def folded_body(self, dots: str) -> Iterator[FoldedRow]:
        """A name that is too long for its column is split, and its start heads the rows that share it."""
        place = self.folding
        heading = ""
        for cells in self.body:
            if place is None or cell_len(cells[place]) <= self.widths[place]:
                heading = ""
                yield FoldedRow("", cells)
                continue
            name = cells[place]
            room = self.widths[place] - _FOLD_MARK_CELLS
            shares_heading = bool(heading) and name.startswith(heading) and cell_len(name[len(heading) :]) <= room
            if not shares_heading:
                heading = _start_of(name, room, self.columns[place].separator)
            cells[place] = f" {dots}{name.removeprefix(heading)}"
            yield FoldedRow("" if shares_heading else heading, cells)


def cell_len(text: str) -> int:
    """The width of some printable text on a terminal."""
    if text.isascii():
        return len(text)
    from rich import cells

    return cells.cell_len(text)


def _start_of(name: str, room: int, separator: str) -> str:
    """The scope of a name, or all of it where even its last part does not fit."""
    last = name.rfind(separator)
    if last <= 0 or cell_len(name[last:]) > room:
        return name
    # A slot's name runs on from its weight's, and should share its heading.
    earlier = name.rfind(separator, 0, last)
    if earlier > 0 and cell_len(name[earlier:]) <= room:
        return name[:earlier]
    return name[:last]


def cells_of(columns: Sequence[Column], row: Row) -> Cells:
    cells = []
    for column in columns:
        if column.key not in row:
            cells.append("")
        elif row[column.key] is None:
            cells.append(column.unknown)
        else:
            cells.append(printable(column.show(row[column.key])))
    return cells


def _widest(cells: Sequence[str]) -> int:
    measure = len if all(map(str.isascii, cells)) else cell_len
    return max(map(measure, cells), default=0)
