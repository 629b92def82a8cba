"""Cells that are safe to open in a spreadsheet, and reading them after a spreadsheet has saved them again."""

import re
from typing import NamedTuple

_FORMULA_STARTS = ("=", "+", "-", "@", "'", " ")
_HEADER_WITHIN_LINES = 50
_DELIMITERS = ",;\t|"
# What pandas, R and spreadsheets write for an empty cell.
MISSING = frozenset({"NA", "N/A", "#N/A", "NaN", "nan", "<NA>", "None", "NULL", "null"})
_PLAIN_NUMBER = re.compile(r"([0-9]{1,19})(?:[.,]0+)?")
_GROUPED_NUMBER = re.compile(r"([1-9][0-9]{0,2}([,.'\u2019 \xa0\u202f])(?:[0-9]{2,3}\2){0,5}[0-9]{3})(?:(?!\2)[.,]0+)?")
_SCIENTIFIC_NUMBER = re.compile(r"([0-9])(?:[.,]([0-9]{1,18}))?[eE]\+?([01]?[0-9])")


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


def whole_number(cell: object, expected: int | None = None) -> int | None:
    """A count in any number format, or None if the cell does not give it exactly.

    `1.05E+06` was rounded, and `8.000` is 8 or 8000. Such a cell gives `expected`, if it can stand for that.
    """
    text = str(cell).strip()
    if re.fullmatch("[0-9]{1,19}", text):
        return int(text)
    readings = _readings(text)
    if expected is not None and any(expected in reading for reading in readings):
        return expected
    if len(readings) == 1 and len(readings[0]) == 1:
        return readings[0].start
    return None


def _readings(text: str) -> list[range]:
    """The counts that a spreadsheet could have shown as this text."""
    if scientific := _SCIENTIFIC_NUMBER.fullmatch(text):
        first, decimals, exponent = scientific.groups("")
        count, fraction = divmod(int(first + decimals) * 10 ** int(exponent), 10 ** len(decimals))
        rounding = 10 ** max(int(exponent) - len(decimals), 0) // 2
        return [] if fraction else [range(count - rounding, count + rounding + 1)]
    matches = (_PLAIN_NUMBER.fullmatch(text), _GROUPED_NUMBER.fullmatch(text))
    counts = [int(re.sub("[^0-9]", "", match[1])) for match in matches if match]
    return [range(count, count + 1) for count in counts]
