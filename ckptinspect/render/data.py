"""JSON and CSV."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import islice
from json.encoder import encode_basestring_ascii
from math import isfinite
from operator import attrgetter
from typing import IO, Any

from ckptinspect import spreadsheet
from ckptinspect.model.variable import Variable
from ckptinspect.render.columns import Row
from ckptinspect.text import format_shape, printable

SCHEMA_VERSION = 1
_CSV_BATCH_ROWS = 20_000
_JSON_BATCH_ROWS = 1000
_REPEATING_FIELDS = [field for field in Variable._fields if field not in ("name", "label", "scope", "slot_of")]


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


def variable_lines(variables: Iterable[Variable]) -> Iterator[str]:
    """Each as JSON. Most of a row repeats in a large listing, so that part is encoded once, into a template."""
    repeating_values = attrgetter(*_REPEATING_FIELDS)
    template_for = cache(_template)
    for variable in variables:
        yield template_for(repeating_values(variable)) % {
            "name": encode_basestring_ascii(variable.name),
            "label": encode_basestring_ascii(variable.label),
            "scope": encode_basestring_ascii(variable.scope),
            "slot_of": "null" if variable.slot_of is None else encode_basestring_ascii(variable.slot_of),
        }


def _template(repeating_values: tuple[Any, ...]) -> str:
    texts = {field: f"%({field})s" for field in Variable._fields}
    for field, value in zip(_REPEATING_FIELDS, repeating_values, strict=True):
        texts[field] = json.dumps(value).replace("%", "%%")
    return "{" + ", ".join(f'"{field}": {text}' for field, text in texts.items()) + "}"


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
