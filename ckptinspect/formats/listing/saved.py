"""Our own listings: JSON, and CSV that a spreadsheet may have saved again."""

import csv
import io
import json
import re
from collections.abc import Iterator
from typing import Any

from ckptinspect import spreadsheet
from ckptinspect.errors import CkptError, ForeignError
from ckptinspect.formats.listing.rows import LOOKS_LIKE_A_VARIABLE, Row, bad_row
from ckptinspect.storage.location import Location
from ckptinspect.version import SCHEMA_VERSION

# An object, or the rows alone, as jq and pandas save them.
_JSON_START = re.compile(r'\s*+(?=\{|\[\s*+\{\s*+")')
# A line of titles, and then a line of dashes between bars.
_MARKDOWN_TABLE = re.compile(r".*\n[ |:]*+-[-:| ]*+\r?$", re.MULTILINE)
# Their values are our own words, so their case does not matter.
_WORD_COLUMNS = ("role", "sets", "evidence")
_TEXT_COLUMNS = ("name", "label", "dtype", "shape", "scope", "slot_of", "device", "shard")
_COLUMNS = frozenset({*_WORD_COLUMNS, *_TEXT_COLUMNS, "bytes", "stored_bytes", "parameters"})


def json_document(location: Location, text: str) -> dict[str, Any] | None:
    """None if the text is not JSON."""
    # A warning can come before our JSON, where both streams went to one file.
    start = _JSON_START.match(text) or re.search(r'(?m)^(?=\{\s*"schema")', text)
    if start is None:
        return None

    try:
        value = json.JSONDecoder(parse_float=_json_number).raw_decode(text, start.end())[0]
    except (ValueError, RecursionError) as error:
        raise CkptError(f"it is not valid JSON ({error})", where=location, hint="Save the listing again.") from None
    document: dict[str, Any] = value if isinstance(value, dict) else {}
    if isinstance(value, list) and {"name", "shape"} <= value[0].keys():
        document["variables"] = value
    if not isinstance(document.get("variables"), list):
        raise ForeignError("is JSON, but not a listing", where=location, hint="Save one with `ls --format json`.")
    _check_schema(location, document.get("schema", SCHEMA_VERSION))
    return document


def _json_number(text: str) -> int | str:
    """8.0 is 8. Any other number stays text, which shows how far it was rounded."""
    whole, _, decimals = text.partition(".")
    return int(whole) if set(decimals) == {"0"} else text


def _check_schema(location: Location, schema: Any) -> None:
    version = spreadsheet.whole_number(schema)
    if not version:
        cause = f'its "schema" is {json.dumps(schema)[:40]}, which is not a version number'
        raise CkptError(cause, where=location, hint="Save the listing again.")
    if version > SCHEMA_VERSION:
        raise CkptError("was saved by a newer ckptinspect", where=location, hint="Upgrade ckptinspect to read it.")


def json_rows(location: Location, document: dict[str, Any]) -> Iterator[Row]:
    for number, row in enumerate(document["variables"], 1):
        place = f"variable {number}"
        if not isinstance(row, dict) or not all(isinstance(row.get(key), str) for key in ("name", "dtype")):
            raise bad_row(location, place, "its name or dtype is missing")
        columns: dict[str, Any] = {key: value for key, value in row.items() if isinstance(value, str | int)}
        if row.get("parameters", 0) is None:
            columns["parameters"] = None
        if isinstance(row.get("sets"), list):
            columns["sets"] = " ".join(map(str, row["sets"]))
        # Some tools save every number as text.
        shape = str(row.get("shape")).replace("'", "")
        yield Row(place, row["name"], row["dtype"], shape, _with_our_words(columns))


def _with_our_words(columns: dict[str, Any]) -> dict[str, Any]:
    for title in _WORD_COLUMNS:
        if columns.get(title):
            columns[title] = str(columns[title]).strip().lower()
    if columns.get("sets"):
        columns["sets"] = columns["sets"].split()
    return columns


def _csv_columns(location: Location, place: str, titles: list[str], cells: list[str]) -> dict[str, Any]:
    columns: dict[str, Any] = {}
    for title, cell in zip(titles, cells, strict=False):
        value = spreadsheet.unguard(cell) or None
        if title in _COLUMNS and columns.setdefault(title, value) != value:
            cause = f"two columns are called '{title}', and they differ"
            raise CkptError(cause, where=f"{location}, {place}", hint="Rename or remove one of them.")
    # A variable or its scope can really be called None.
    own_words = f"{columns.get('name') or ''} {columns.get('label') or ''}"
    for title, value in columns.items():
        if value in spreadsheet.MISSING and value not in own_words:
            columns[title] = None
    return _with_our_words(columns)


def csv_rows(location: Location, text: str, header: spreadsheet.Header) -> Iterator[Row]:
    body = text.split("\n", header.line)[-1]
    if header.delimiter == "|" and _MARKDOWN_TABLE.match(body):
        cause = "is a Markdown table, which may round sizes and leave out rows"
        raise CkptError(cause, where=location, hint="Save the listing with `ls --format csv` or `ls --format json`.")

    ended_lines = body.count("\n")
    reader = csv.reader(io.StringIO(body), delimiter=header.delimiter, skipinitialspace=True)
    try:
        titles = [cell.strip().lower().replace(" ", "_") for cell in next(reader)]
        for cells in reader:
            place = f"line {header.line + reader.line_num}"
            columns = _csv_columns(location, place, titles, cells)
            name = columns.get("name") or ""
            if not any(columns.get(title) for title in ("dtype", "shape", "role")):
                is_cut = any(cells) and len(cells) < len(titles) and reader.line_num > ended_lines
                if is_cut or LOOKS_LIKE_A_VARIABLE.search(name):
                    raise bad_row(location, place, "the row has no dtype or shape")
                continue  # an empty row, or a note or a total that someone added
            if "evidence" in titles[len(cells) :]:
                raise bad_row(location, place, "the row is incomplete")
            yield Row(place, name, columns.get("dtype"), columns.get("shape") or "", columns)
    except csv.Error as error:
        raise bad_row(location, f"line {header.line + reader.line_num}", str(error)) from None
