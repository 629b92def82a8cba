"""Text that lists a checkpoint: what `inspect_checkpoint` or `list_variables` printed, or our own output."""

import csv
import io
import json
import re
from collections.abc import Iterator
from math import prod
from typing import Any, NamedTuple

from ckptinspect.errors import CkptError, DamagedError, ForeignError
from ckptinspect.formats import dtypes, spreadsheet
from ckptinspect.model import Entry, Problem, Role
from ckptinspect.protos import slices
from ckptinspect.readers.source import Source
from ckptinspect.rules import Caveat
from ckptinspect.storage.location import Location
from ckptinspect.text import decode_text, plural, some_of

_DTYPES = {s: d.name for d in dtypes.BY_NAME.values() for s in (d.name, d.enum_name.lower())}
_DTYPES |= {"float": "float32", "double": "float64", "half": "float16"}
_SHAPE = r"(?P<shape>\[[^][]*\]|\([^()]*\))"
_TYPED = re.compile(rf"(?:tensor: +)?(?P<name>.*\S)\s\s*+\((?P<dtype>[A-Za-z]\w*)\)\s*{_SHAPE}(?:, \d+ slices)?")
_BARE = re.compile(rf"(?P<name>[^][(),]*?[^][(),\s])[\s,]*+{_SHAPE},?")
_PAIR = re.compile(
    r"""\(\s*[ub]?(?P<quote>['"])(?P<name>(?:\\.|(?!(?P=quote))[^\\\n])*+)(?P=quote),\s*""" + _SHAPE + r"\s*\)"
)
_LOG_LINE = re.compile(
    r"\d{4}-\d\d-\d\d[ T]\d\d:|[IWEF]\d{4} [\d:. ]{8}"
    r"|\[?(?:INFO|WARNING|ERROR|DEBUG)(?:[]:]|\s+[^\s[(])|#|\$ |>>> |PS [A-Z]:"
    r"|\S+:\d+: \w*Warning|.*np\.dtype\("
)
# A CI log stamps every line, whatever printed it.
_CI_STAMP = re.compile(r"(?m)^\d{4}-\d\d-\d\dT[\d:.]+Z ")
_TRACEBACK = re.compile(r"(?m)^Traceback \(most recent call last\):\n(?:  File .*\n|    .*\n)*")
_LOG_PREFIX = re.compile(r"^(?:INFO|WARNING|DEBUG):\w+:")
# Where a variable starts within a log line. Only forms that no sentence has count.
_LOGGED_VARIABLE = re.compile(r"""tensor: +\S+ +\(\w+\) *\[|\[\([ub]?['"][^'"]*+['"], *\[|(?<!\S)\S++ \(DT_""")
_PRINTED_VALUES = re.compile(
    r"""[][\s]*+(?:[-+]?(?:[\d.]+(?:e[-+]?\d+)?j?|nan|inf|True|False)[][\s,]*+)*+|\[*b['"].*"""
)
_LOOKS_LIKE_A_VARIABLE = re.compile(
    r"\(DT_|^tensor(?:_name)?:|^\S+\s*[\[(]\s*(?:[-\d?]|None|$)|^\[?\(['\"]"
    rf"|^[\w.-]+/\S*$|^\S+ +[\d, ]*\d\]$|^\S+ +\((?:DT?$|(?:{'|'.join(dtypes.BY_NAME)})\b)"
)
# For a partitioned variable `inspect_checkpoint` prints only the slices, under what is UTF-8 of their binary keys.
_SLICE_LINE = re.compile(r"\0([^\0]{0,2000})\0\x01.{0,80}? \((DT_\w+)\) \[((?:\d{1,19},?)*+)\]", re.DOTALL)
_TOTAL = re.compile(r"^# Total number of params: (\d{1,19})\s*$", re.MULTILINE)


class _Row(NamedTuple):
    where: str
    name: str
    dtype: str | None
    shape: str
    record: dict[str, Any] | None = None


class ListingSource(Source):
    format = "listing"
    description = "listing, without values"
    loader = ""
    has_values = False

    def __init__(self, location: Location, raw: bytes | None = None) -> None:
        super().__init__(location)
        text = _CI_STAMP.sub("", decode_text(location.read() if raw is None else raw))
        self.document: dict[str, Any] = {}
        self._joined: list[str] = []
        # A warning can come before our JSON, where both streams went to one file.
        if start := re.match(r"\s*(?=\{)", text) or re.search(r'(?m)^(?=\{\s*"schema")', text):
            rows = self._json_rows(text[start.end() :])
        else:
            rows = self._csv_rows(text) if spreadsheet.find_header(text) else self._text_rows(text)
        for row in rows:
            self._add(row)
        if not self.entries:
            cause = "no line of it lists a variable" if text.strip() else "it is empty"
            raise ForeignError(f"{location}: is no checkpoint or listing: {cause}. Check the path.")
        self._note_assumptions(text)

    def _refuse(self, where: str, cause: str) -> CkptError:
        return CkptError(f"{self.location}, {where}: {cause}. Mend or remove it; a line reads `name (DT_FLOAT) [3,4]`.")

    def _add(self, row: _Row) -> None:
        spelling = (row.dtype or "float32").strip().lower().removesuffix("_ref")
        dtype = _DTYPES.get(spelling, spelling if spelling.startswith("unknown(") else None)
        if dtype is None:
            raise self._refuse(row.where, f"the dtype '{row.dtype}' is none of {', '.join(dtypes.BY_NAME)}")
        dims = re.fullmatch(r"[\[(]\s*+((?:\d{1,19}L?(?:\s*+[,;]\s*+|\s++|(?=[\])])))*+)[\])]", row.shape.strip())
        if not dims or not row.name:
            raise self._refuse(row.where, f"cannot read the name and shape in '{f'{row.name} {row.shape}'[:80]}'")
        shape, record = tuple(map(int, re.findall(r"\d+", dims[1]))), row.record or {}
        try:
            size = dtypes.byte_size(dtype, shape, spreadsheet.whole_number(record.get("bytes")))
        except DamagedError as error:
            raise self._refuse(row.where, str(error)) from None
        entry = Entry(
            row.name, dtype, shape, size, spreadsheet.whole_number(record.get("stored_bytes")), record.get("shard")
        )
        if self.entries.setdefault(row.name, entry) != entry:
            raise self._refuse(row.where, f"{row.name} is listed twice, in different forms")
        if row.dtype is None:
            self.untyped.add(row.name)
        if record.get("role"):
            if record["role"] not in list(Role):
                raise self._refuse(row.where, f"'{record['role']}' is not a role")
            self.recorded[row.name] = record

    def _text_rows(self, text: str) -> Iterator[_Row]:
        sliced: dict[tuple[str, str], list[tuple[int, ...]]] = {}
        for name, dtype, sizes in _SLICE_LINE.findall(text):
            sliced.setdefault((name, dtype), []).append(tuple(map(int, re.findall(r"\d+", sizes))))
        for pattern in (_SLICE_LINE, _TRACEBACK):
            text = pattern.sub(lambda match: "\n" * match[0].count("\n"), text)
        # pprint breaks a long pair after the name.
        text = re.sub(r"""(['"],)\n *(\[[\d, ]*\]\).*)""", r"\1 \2\n", text)
        for number, line in enumerate(text.split("\n"), 1):
            where, line = f"line {number}", re.sub(r"\x1b\[[\d;]*m", "", line).strip(" \t\xa0\ufeff")
            # Old releases print the whole listing as one bytes literal.
            parts = line[2:-1].split("\\n") if re.fullmatch(r"b'.* \(DT_.*'", line) else [line]
            for part in parts:
                yield from self._line_rows(where, part.replace("\xa0", " "))
        for (name, dtype), shapes in sliced.items():
            if name not in self.entries:
                self._joined.append(name)
                yield _Row(f"the slices of {name}", name, dtype, str(list(slices.joined_shape(shapes))))

    def _line_rows(self, where: str, line: str) -> Iterator[_Row]:
        if _LOG_LINE.match(line) and not (line[0] == "#" and _TYPED.fullmatch(line) and line[1] != " "):
            if (start := _LOGGED_VARIABLE.search(line := _LOG_PREFIX.sub("", line))) is None:
                return
            line = line[start.start() :]
        if re.match(r"""\[?\s*\([ub]?['"]""", line):
            if _PAIR.sub("", line).strip("[], "):
                raise self._refuse(where, f"cannot read '{line[:80]}'")
            yield from (_Row(where, pair["name"], None, pair["shape"]) for pair in _PAIR.finditer(line))
        elif match := _TYPED.fullmatch(line):
            if re.search(r"\(\w+\) *\[", match["name"]):
                raise self._refuse(where, "it holds two variables")
            yield _Row(where, match["name"], match["dtype"], match["shape"])
        elif _PRINTED_VALUES.fullmatch(line):
            return
        elif (match := _BARE.fullmatch(line)) and not re.search("[a-zA-Z]{2}", match["shape"].replace("None", "")):
            yield _Row(where, match["name"].removeprefix("tensor: ").removesuffix(":"), None, match["shape"])
        elif _LOOKS_LIKE_A_VARIABLE.search(line):
            raise self._refuse(where, f"cannot read '{line[:80]}'")

    def _csv_rows(self, text: str) -> Iterator[_Row]:
        start, delimiter = spreadsheet.find_header(text) or (0, ",")
        reader = csv.reader(io.StringIO(text.split("\n", start)[-1]), delimiter=delimiter, skipinitialspace=True)
        try:
            header = [cell.strip().lower().replace(" ", "_") for cell in next(reader)]
            for cells in reader:
                record: dict[str, Any] = {
                    k: spreadsheet.unguard(v) or None for k, v in zip(header, cells, strict=False)
                }
                if not any(record.get(column) for column in ("dtype", "shape", "role")):
                    is_cut = any(cells) and len(cells) < len(header) and start + reader.line_num > text.count("\n")
                    if is_cut or _LOOKS_LIKE_A_VARIABLE.search(record.get("name") or ""):
                        raise self._refuse(f"line {start + reader.line_num}", "the row has no dtype or shape")
                    continue  # an empty row, a note or a total that someone added
                if "evidence" in header[len(cells) :]:
                    raise self._refuse(f"line {start + reader.line_num}", "the row is cut short")
                if record.get("sets"):
                    record["sets"] = record["sets"].split()
                name, shape = record.get("name") or "", record.get("shape") or ""
                yield _Row(f"line {start + reader.line_num}", name, record.get("dtype"), shape, record)
        except csv.Error as error:
            raise self._refuse(f"line {start + reader.line_num}", str(error)) from None

    def _json_rows(self, text: str) -> Iterator[_Row]:
        try:
            self.document = json.JSONDecoder().raw_decode(text)[0]
        except (ValueError, RecursionError) as error:
            raise CkptError(f"{self.location}: its JSON does not parse ({error}). Save the listing again.") from None
        if not isinstance(self.document.get("variables"), list):
            raise ForeignError(f"{self.location}: is JSON, but no listing. Save one with `ls --format json`.")
        if self.document.get("schema", 1) != 1:
            raise CkptError(f"{self.location}: was saved by a newer ckptinspect. Upgrade to read it.")
        for number, row in enumerate(self.document["variables"], 1):
            if not isinstance(row, dict) or not all(isinstance(row.get(key), str) for key in ("name", "dtype")):
                raise self._refuse(f"variable {number}", "it lacks a name or a dtype")
            record = {key: value for key, value in row.items() if isinstance(value, str | int)}
            if isinstance(row.get("sets"), list):
                record["sets"] = list(map(str, row["sets"]))  # type: ignore[assignment]
            yield _Row(f"variable {number}", row["name"], row["dtype"], str(row.get("shape")), record)

    def _note_assumptions(self, text: str) -> None:
        notes = []
        if self.untyped:
            notes.append(f"{plural(len(self.untyped), 'variable')} without a dtype taken as float32.")
        if self._joined:
            notes.append(f"it lists slices of {some_of(self._joined)}: the sizes are exact, and the shapes inferred.")
        if spaced := sorted(name for name in self.untyped if " " in name):
            notes.append(f"'{some_of(spaced)}' taken for a variable's name; remove the line if it is none.")
        if unsized := [entry.name for entry in self.entries.values() if entry.bytes is None]:
            notes.append(f"a listing cannot tell the size of {some_of(unsized)}, so the totals leave it out.")
        counted = sum(prod(entry.shape) for entry in self.entries.values())
        if (total := _TOTAL.search(text)) and int(total[1]) > counted:
            notes.append(
                f"its total is {int(total[1]):,} parameters, but its lines hold {counted:,}: some are missing."
            )
        self.problems += [Problem(Caveat.INCOMPLETE_LISTING, f"{self.location}: {note}") for note in notes]

    def _chunks(self, entry: Entry, start: int, stop: int) -> Iterator[bytes]:
        raise self.no_values()

    def strings(self, name: str) -> list[bytes]:
        raise self.no_values()
