"""JSON and CSV."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import islice
from json.encoder import encode_basestring_ascii as quoted
from math import isfinite
from typing import IO, Any

from ckptinspect.formats import spreadsheet
from ckptinspect.model import Variable
from ckptinspect.render.columns import Row
from ckptinspect.text import format_shape, printable

SCHEMA_VERSION = 1
_BATCH_ROWS = 20_000


def plain(value: Any) -> Any:
    """Records as objects, and the floats that JSON lacks as the strings `nan`, `inf` and `-inf`."""
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return str(value) if isinstance(value, float) and not isfinite(value) else value


def write_json(document: Any, file: IO[str]) -> None:
    """One row to a line. An iterator's rows are JSON text already, and are written as they come."""
    encode = json.JSONEncoder(check_circular=False).encode
    file.write(f'{{\n  "schema": {SCHEMA_VERSION}')
    for key, value in (document if isinstance(document, Mapping) else document._asdict()).items():
        file.write(f",\n  {encode(key)}: ")
        if not isinstance(value, Iterator) and not (isinstance(value, list) and value):
            file.write(encode(plain(value)))
            continue
        rows, separator = value if isinstance(value, Iterator) else map(encode, plain(value)), "\n    "
        file.write("[")
        while batch := list(islice(rows, 1000)):
            file.write(separator + ",\n    ".join(batch))
            separator = ",\n    "
        file.write("\n  ]")
    file.write("\n}\n")


def variable_lines(variables: Iterable[Variable]) -> Iterator[str]:
    """Each as JSON. Most of a row repeats in a large listing, so each run of repeating fields is encoded once."""

    @cache
    def members(first: int, values: tuple[Any, ...]) -> str:
        return json.dumps(dict(zip(Variable._fields[first:], values, strict=False)))[1:-1]

    for row in variables:
        name, owner = quoted(row.name), "null" if row.slot_of is None else quoted(row.slot_of)
        yield (
            f'{{"name": {name}, "label": {name if row.label == row.name else quoted(row.label)}, '
            f'{members(2, row[2:9])}, "scope": {quoted(row.scope)}, "slot_of": {owner}, {members(11, row[11:])}}}'
        )


def write_csv(fields: Sequence[str], rows: Iterable[Row], file: IO[str]) -> None:
    import pandas as pd

    pending, first = iter(rows), True
    while (batch := list(islice(pending, _BATCH_ROWS))) or first:
        # As objects, integers stay integers beside an empty cell.
        frame = pd.DataFrame(
            [[_cell(key, row.get(key)) for key in fields] for row in batch], columns=list(fields), dtype=object
        )
        frame.to_csv(file, index=False, header=first, lineterminator="\n")
        first = False


def _cell(key: str, value: Any) -> Any:
    if isinstance(value, list | tuple):
        value = format_shape(value) if "shape" in key else " ".join(value)
    return spreadsheet.guard(printable(str(value))) if isinstance(value, str) else value
