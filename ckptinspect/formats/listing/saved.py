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

_SCHEMA_VERSION = 1


def json_document(location: Location, text: str) -> dict[str, Any] | None:
    """None if the text is not JSON."""
    # A warning can come before our JSON, where both streams went to one file.
    start = re.match(r"\s*(?=\{)", text) or re.search(r'(?m)^(?=\{\s*"schema")', text)
    if start is None:
        return None

    try:
        document: dict[str, Any] = json.JSONDecoder().raw_decode(text, start.end())[0]
    except (ValueError, RecursionError) as error:
        raise CkptError(f"it is not valid JSON ({error})", where=location, hint="Save the listing again.") from None
    if not isinstance(document.get("variables"), list):
        raise ForeignError("is JSON, but not a listing", where=location, hint="Save one with `ls --format json`.")
    if document.get("schema", _SCHEMA_VERSION) != _SCHEMA_VERSION:
        raise CkptError("was saved by a newer ckptinspect", where=location, hint="Upgrade ckptinspect to read it.")
    return document


def json_rows(location: Location, document: dict[str, Any]) -> Iterator[Row]:
    for number, row in enumerate(document["variables"], 1):
        place = f"variable {number}"
        if not isinstance(row, dict) or not all(isinstance(row.get(key), str) for key in ("name", "dtype")):
            raise bad_row(location, place, "its name or dtype is missing")
        columns: dict[str, Any] = {key: value for key, value in row.items() if isinstance(value, str | int)}
        if row.get("parameters", 0) is None:
            columns["parameters"] = None
        if isinstance(row.get("sets"), list):
            columns["sets"] = list(map(str, row["sets"]))
        yield Row(place, row["name"], row["dtype"], str(row.get("shape")), columns)


def csv_rows(location: Location, text: str, header: spreadsheet.Header) -> Iterator[Row]:
    body = text.split("\n", header.line)[-1]
    ended_lines = body.count("\n")
    reader = csv.reader(io.StringIO(body), delimiter=header.delimiter, skipinitialspace=True)
    try:
        titles = [cell.strip().lower().replace(" ", "_") for cell in next(reader)]
        for cells in reader:
            place = f"line {header.line + reader.line_num}"
            columns: dict[str, Any] = {}
            for title, cell in zip(titles, cells, strict=False):
                columns[title] = spreadsheet.unguard(cell) or None
            name = columns.get("name") or ""
            if not any(columns.get(title) for title in ("dtype", "shape", "role")):
                is_cut = any(cells) and len(cells) < len(titles) and reader.line_num > ended_lines
                if is_cut or LOOKS_LIKE_A_VARIABLE.search(name):
                    raise bad_row(location, place, "the row has no dtype or shape")
                continue  # an empty row, or a note or a total that someone added
            if "evidence" in titles[len(cells) :]:
                raise bad_row(location, place, "the row is incomplete")
            if columns.get("sets"):
                columns["sets"] = columns["sets"].split()
            yield Row(place, name, columns.get("dtype"), columns.get("shape") or "", columns)
    except csv.Error as error:
        raise bad_row(location, f"line {header.line + reader.line_num}", str(error)) from None
