"""Fitting a table into a width."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ckptinspect.render.columns import Column, Row
from ckptinspect.render.wrapping import cell_len, scope_to_move, split_guide, words_of, wrapped
from ckptinspect.text import printable

__all__ = ["GAP", "Cells", "Layout", "Line", "cell_len", "cells_of", "fitted_tables"]

GAP = "  "
_NARROWEST_NAMES = 18
# Minor columns are left out to give the names this much.
_GOOD_NAMES = 22
_GOOD_TREE = 34
_NARROWEST_TEXT = 24
# The rest of a name starts with a space and the dots.
_REST_MARK_CELLS = 2

Cells = list[str]


class Line(NamedTuple):
    """A line of a table's body: padded cells, or the start of a long name."""

    cells: Cells
    heading: str = ""


class Layout:
    """The texts of a table, fitted into `room` as far as they can be.

    Spare columns go first, then minor ones. Then the names get a narrower column, and then other long texts.

    Attributes:
        foot: The cells of the footer. Empty without one.
        left_out: The titles of the minor columns that did not fit.
        is_narrowed: Whether some cells are too long for their columns.
    """

    def __init__(self, columns: Sequence[Column], rows: Iterable[Row], footer: Row | None, room: int) -> None:
        self.columns = list(columns)
        self.head = [column.title for column in columns]
        self.body = [cells_of(columns, row) for row in rows]
        self.foot = cells_of(columns, footer) if footer else []
        self.widths = [_widest(cells) for cells in zip(*self._lines(), strict=True)]
        self.left_out: list[str] = []
        self.is_narrowed = False
        self._room = room
        if self.width > room and not any(column.whole for column in columns):
            self._remove_columns()
            self._narrow_columns()
        alignments = ["" if column.right else "-" for column in self.columns]
        self._template = GAP.join(f"%{side}{width}s" for side, width in zip(alignments, self.widths, strict=True))

    @property
    def width(self) -> int:
        return sum(self.widths) + len(GAP) * (len(self.widths) - 1)

    @property
    def _names(self) -> int | None:
        """The place of the column of names."""
        return next((place for place, column in enumerate(self.columns) if column.folds), None)

    def _lines(self) -> list[Cells]:
        return [self.head, *self.body, self.foot] if self.foot else [self.head, *self.body]

    def _remove_columns(self) -> None:
        for column in [column for column in self.columns if column.spare]:
            if self.width > self._room:
                self._remove_column(self.columns.index(column))
        slack = 0
        if self._names is not None:
            good = _GOOD_TREE if self.columns[self._names].is_tree else _GOOD_NAMES
            slack = max(self.widths[self._names] - good, 0)
        for column in sorted((column for column in self.columns if column.minor), key=lambda column: -column.minor):
            if self.width - slack > self._room:
                self.left_out.append(column.title)
                self._remove_column(self.columns.index(column))

    def _remove_column(self, place: int) -> None:
        del self.columns[place]
        del self.widths[place]
        for cells in self._lines():
            del cells[place]

    def _narrow_columns(self) -> None:
        if self._names is not None:
            self._narrow(self._names, _NARROWEST_NAMES)
        if self.is_narrowed:
            self.columns = [column._replace(right=True) if column.gives_way else column for column in self.columns]
        for place in sorted(range(len(self.columns)), key=lambda place: -self.widths[place]):
            column = self.columns[place]
            if self.width > self._room and place != self._names and not column.right:
                words = [word.rstrip() for cells in self.body for word in words_of(cells[place], column.separator)]
                self._narrow(place, max(_widest(words), _NARROWEST_TEXT))

    def _narrow(self, place: int, least: int) -> None:
        least = max(least, cell_len(self.head[place]), cell_len(self.foot[place]) if self.foot else 0)
        narrowed = max(self.widths[place] - (self.width - self._room), least)
        if narrowed < self.widths[place]:
            self.widths[place] = narrowed
            self.is_narrowed = True

    def line(self, cells: Cells) -> str:
        # Where every character is one cell wide, one step pads the whole line.
        line = self._template % tuple(cells)
        if not line.isascii():
            line = GAP.join(self.padded(cells))
        return line.rstrip(" ")

    def padded(self, cells: Cells) -> Cells:
        """A cell that is too long takes the padding of the cells after it."""
        padded = []
        excess = 0
        for column, width, cell in zip(self.columns, self.widths, cells, strict=True):
            free = width - cell_len(cell) - excess
            excess = max(-free, 0)
            padding = " " * free
            padded.append(padding + cell if column.right else cell + padding)
        return padded

    def body_lines(self, dots: str) -> Iterator[Line]:
        """A name that is too long for its column is split, and its start heads the rows that share it."""
        place = self._names
        heading = ""
        for cells in self.body:
            if place is None or cell_len(cells[place]) <= self._room_for_name(cells, place):
                heading = ""
                yield from self._wrapped_row(cells)
                continue
            column = self.columns[place]
            guide, indent, name = split_guide(cells[place]) if column.is_tree else ("", "", cells[place])
            room = self._room_for_name(cells, place) - _REST_MARK_CELLS
            rest = name.removeprefix(heading)
            shares_heading = heading and rest != name and rest.startswith(column.separator) and cell_len(rest) <= room
            if column.is_tree or not shares_heading:
                heading = scope_to_move(name, room - len(indent), column.separator)
                for number, part in enumerate(wrapped(heading, self._room - len(indent), column.separator)):
                    yield Line([], (indent if number else guide) + part)
            rest = f"{indent[: max(room, 0)]} {dots}{name.removeprefix(heading)}"
            yield from self._wrapped_row([*cells[:place], rest, *cells[place + 1 :]])

    def _room_for_name(self, cells: Cells, place: int) -> int:
        """Its column, and the blank space up to the next text."""
        room = self.widths[place]
        for after in range(place + 1, len(cells)):
            if cells[after]:
                return room + (self.widths[after] - cell_len(cells[after]) if self.columns[after].right else 0)
            room += self.widths[after]
        return room

    def _wrapped_row(self, cells: Cells) -> Iterator[Line]:
        """Other long texts go on below, in their own columns."""
        names = self._names
        parts = [
            [cell] if place == names or cell_len(cell) <= width else wrapped(cell, width, column.separator)
            for place, (column, width, cell) in enumerate(zip(self.columns, self.widths, cells, strict=True))
        ]
        for number in range(max(map(len, parts))):
            yield Line([lines[number] if number < len(lines) else "" for lines in parts])


def fitted_tables(columns: Sequence[Column], rows: Sequence[Row], footer: Row | None, room: int) -> list[Layout]:
    """One table, or where its columns cannot fit, several that each start with the column that names the rows."""
    layout = Layout(columns, rows, footer, room)
    if layout.width <= room or any(column.whole for column in columns):
        return [layout]
    first, *others = [column for column in columns if not column.spare]
    parts = [[first]]
    for column in others:
        if len(parts[-1]) > 1 and Layout([*parts[-1], column], rows, footer, room).width > room:
            parts.append([first])
        parts[-1].append(column)
    return [Layout(part, rows, footer, room) for part in parts]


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
