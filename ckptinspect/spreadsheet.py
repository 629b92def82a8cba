"""Cells that are safe to open in a spreadsheet, and reading them after a spreadsheet has saved them again."""

import re
from typing import NamedTuple

_FORMULA_STARTS = ("=", "+", "-", "@", "'", " ")
_HEADER_WITHIN_LINES = 50
_DELIMITERS = ",;\t|"
# Decimal places that are zero, and thousands separators.
_NUMBER_FORMATTING = re.compile(r"[.,]0{1,2}$|[,.' \xa0\u202f](?=\d{3}(?!\d))")


class Header(NamedTuple):
    """The line that names our columns, counted from 0."""

    line: int
    delimiter: str


def guard(text: str) -> str:
    """A leading apostrophe makes a spreadsheet show text that it would otherwise run or trim."""
    return "'" + text if text.startswith(_FORMULA_STARTS) else text


def unguard(cell: str) -> str:
    cell = cell.strip()
    if cell.startswith("'") and cell[1:].startswith(_FORMULA_STARTS):
        return cell[1:]
    return cell


def find_header(text: str) -> Header | None:
    lines = text.split("\n", _HEADER_WITHIN_LINES)[:_HEADER_WITHIN_LINES]
    for number, line in enumerate(lines):
        for delimiter in _DELIMITERS:
            cells = {cell.strip('" \xa0\ufeff').lower() for cell in line.split(delimiter)}
            if "name" in cells and "shape" in cells:
                return Header(number, delimiter)
    return None


def whole_number(cell: object) -> int | None:
    """A count with any thousands separator. None for anything else, such as a count rounded to `1.05E+06`."""
    digits = _NUMBER_FORMATTING.sub("", str(cell).strip())
    return int(digits) if re.fullmatch("[0-9]{1,19}", digits) else None
