"""JSON and CSV."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import islice
from json.encoder import encode_basestring_ascii
from math import isfinite
from typing import IO, Any

from ckptinspect import spreadsheet
from ckptinspect.model.variable import Variable
from ckptinspect.render.columns import Row
from ckptinspect.text import format_shape, printable

SCHEMA_VERSION = 1
_CSV_BATCH_ROWS = 20_000
_JSON_BATCH_ROWS = 1000
# The other fields of a variable take few values, even in a large listing.
_NAME_FIELDS = ("name", "label", "scope")


def plain(value: Any) -> Any:
    """Records as objects, and the floats that JSON lacks as the strings `nan`, `inf` and `-inf`."""
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float) and not isfinite(value):
        return str(value)
    return value


def write_json(document: Any, file: IO[str]) -> None:
    """A record or a mapping, with one row of each list to a line. An iterator's rows are JSON text already."""
    encode = json.JSONEncoder(check_circular=False).encode
    members = document if isinstance(document, Mapping) else document._asdict()
    file.write(f'{{\n  "schema": {SCHEMA_VERSION}')
    for key, value in members.items():
        file.write(f",\n  {encode(key)}: ")
        if isinstance(value, Iterator):
            _write_rows(value, file)
        elif isinstance(value, list) and value:
            _write_rows(map(encode, plain(value)), file)
        else:
            file.write(encode(plain(value)))
    file.write("\n}\n")


def _write_rows(rows: Iterator[str], file: IO[str]) -> None:
    file.write("[")
    separator = "\n    "
    while batch := list(islice(rows, _JSON_BATCH_ROWS)):
        file.write(separator + ",\n    ".join(batch))
        separator = ",\n    "
    file.write("\n  ]")


def variable_lines(variables: Sequence[Variable]) -> Iterator[str]:
    """Each as JSON. They are encoded a column at a time, which is several times faster than a row at a time."""
    template = "{" + ", ".join(f'"{field}": %s' for field in Variable._fields) + "}"
    columns = zip(*variables, strict=True)
    encoded = [_encoded(field, column) for field, column in zip(Variable._fields, columns, strict=False)]
    return map(template.__mod__, zip(*encoded, strict=True))


def _encoded(field: str, column: Iterable[Any]) -> Iterable[str]:
    if field in _NAME_FIELDS:
        return map(encode_basestring_ascii, column)
    if field == "slot_of":
        return ("null" if owner is None else encode_basestring_ascii(owner) for owner in column)
    return map(cache(json.dumps), column)


def write_csv(fields: Sequence[str], rows: Iterable[Row], file: IO[str]) -> None:
    import pandas as pd

    pending = iter(rows)
    is_first = True
    while (batch := list(islice(pending, _CSV_BATCH_ROWS))) or is_first:
        cells = [[_cell(key, row.get(key)) for key in fields] for row in batch]
        # As objects, integers stay integers beside an empty cell.
        frame = pd.DataFrame(cells, columns=list(fields), dtype=object)
        frame.to_csv(file, index=False, header=is_first, lineterminator="\n")
        is_first = False


def _cell(key: str, value: Any) -> Any:
    if isinstance(value, list | tuple):
        value = format_shape(value) if "shape" in key else " ".join(value)
    return spreadsheet.guard(printable(str(value))) if isinstance(value, str) else value
