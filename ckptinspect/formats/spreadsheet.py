"""Cells that are safe to open in a spreadsheet, and reading them after one has saved them again."""

import re
from typing import Any

_FORMULA_STARTS = ("=", "+", "-", "@", "'", " ")
_HEADER_WITHIN_LINES = 50


def guard(text: str) -> str:
    """A leading apostrophe makes a spreadsheet show text that it would otherwise run or trim."""
    return "'" + text if text.startswith(_FORMULA_STARTS) else text


def unguard(cell: str) -> str:
    cell = cell.strip()
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(_FORMULA_STARTS) else cell


def find_header(text: str) -> tuple[int, str] | None:
    """The line that names our columns, counted from 0, and its delimiter."""
    for number, line in enumerate(text.split("\n", _HEADER_WITHIN_LINES)[:_HEADER_WITHIN_LINES]):
        for delimiter in ",;\t|":
            if {"name", "shape"} <= {cell.strip('" \xa0\ufeff').lower() for cell in line.split(delimiter)}:
                return number, delimiter
    return None


def whole_number(cell: Any) -> int | None:
    """A count with any thousands separator. One rounded to `1.05E+06` is lost, and so is None."""
    digits = re.sub(r"[.,]0{1,2}$|[,.' \xa0\u202f](?=\d{3}(?!\d))", "", str(cell).strip())
    return int(digits) if re.fullmatch("[0-9]{1,19}", digits) else None
