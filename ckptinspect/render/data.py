"""JSON and CSV."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import islice
from json.encoder import encode_basestring_ascii
from math import isfinite
from operator import attrgetter
from typing import IO, Any

from ckptinspect import spreadsheet
from ckptinspect.model.variable import Variable
from ckptinspect.render.columns import Row
from ckptinspect.text import format_shape, printable
from ckptinspect.version import SCHEMA_VERSION

_CSV_BATCH_ROWS = 20_000
_JSON_BATCH_ROWS = 1000
# The fields of a `Variable` that are not names.
_MIDDLE_FIELDS = Variable._fields[Variable._fields.index("dtype") : Variable._fields.index("scope")]
_LAST_FIELDS = Variable._fields[Variable._fields.index("evidence") :]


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
    """Each as JSON. Most of a row repeats in a large listing, so those parts are encoded once."""
    middle_values, last_values = attrgetter(*_MIDDLE_FIELDS), attrgetter(*_LAST_FIELDS)
    middle_text, last_text = cache(partial(_members, _MIDDLE_FIELDS)), cache(partial(_members, _LAST_FIELDS))
    quoted = encode_basestring_ascii
    for variable in variables:
        owner = "null" if variable.slot_of is None else quoted(variable.slot_of)
        yield (
            f'{{"name": {quoted(variable.name)}, "label": {quoted(variable.label)}, '
            f'{middle_text(middle_values(variable))}, "scope": {quoted(variable.scope)}, "slot_of": {owner}, '
            f"{last_text(last_values(variable))}}}"
        )


def _members(fields: Sequence[str], values: tuple[Any, ...]) -> str:
    """A JSON object without its braces."""
    return json.dumps(dict(zip(fields, values, strict=True)))[1:-1]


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
