"""A listing as a source without values."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from ckptinspect import spreadsheet
from ckptinspect.errors import CkptError, DamagedError
from ckptinspect.formats.keras.names import optimizer_storage_of
from ckptinspect.formats.listing.printed import printed_rows, sliced_rows
from ckptinspect.formats.listing.rows import Row, bad_line, bad_row, no_listing
from ckptinspect.formats.listing.saved import csv_rows, json_document, json_rows
from ckptinspect.formats.listing.serving import read_serving
from ckptinspect.formats.tensorflow.file_names import OBJECT_GRAPH_KEY
from ckptinspect.model import dtypes
from ckptinspect.model.dtypes import DType, Shape
from ckptinspect.model.naming import DOTS
from ckptinspect.model.problem import Problem
from ckptinspect.model.roles import Role
from ckptinspect.model.serving import Serving
from ckptinspect.model.source import Source
from ckptinspect.model.style import Style
from ckptinspect.protos.dtype_numbers import enum_name
from ckptinspect.rules import Caveat
from ckptinspect.storage.location import Location
from ckptinspect.text import decode_text, plural, some_of

_DTYPES = {
    **dtypes.BY_NAME,
    **{enum_name(dtype).lower(): dtype for dtype in dtypes.BY_NAME.values()},
    "float": dtypes.named("float32"),
    "double": dtypes.named("float64"),
    "half": dtypes.named("float16"),
}
# Whole numbers, with Python 2's `L`, and with the semicolons that some spreadsheets put for commas.
_SHAPE = re.compile(r"[\[(]\s*+(?:\d{1,19}L?(?:\s*+[,;]\s*+|\s++|(?=[\])])))*+[\])]")
# A CI log stamps every line, whatever printed it.
_CI_STAMP = re.compile(r"(?m)^\d{4}-\d\d-\d\dT[\d:.]+Z ")
_TOTAL = re.compile(r"^# Total number of params: (\d{1,19})\s*$", re.MULTILINE)
_ROLES = frozenset(Role)
# Some formats pack several of these into a byte, and others do not.
_NARROW = re.compile(r"u?int([24])|float(4)_e2m1fn")


class ListingSource(Source):
    """It has a tensor for each variable that the text lists.

    Attributes:
        saved_rows: For one of our own listings, the columns of each variable that has a role.
        header: For one in JSON, the whole document.
    """

    format = "listing"
    description = "listing, without values"
    has_values = False

    def __init__(self, location: Location, raw: bytes) -> None:
        super().__init__(location)
        self.saved_rows: dict[str, Mapping[str, Any]] = {}
        text = _CI_STAMP.sub("", decode_text(raw))
        document = json_document(location, text)
        csv_header = spreadsheet.find_header(text)
        self.header = document or {}
        if document is not None:
            self._add_all(json_rows(location, document))
        elif csv_header is not None:
            self._add_all(csv_rows(location, text, csv_header))
        else:
            self._add_all(printed_rows(location, text))
            self._add_sliced([row for row in sliced_rows(text) if row.name not in self.entries])
        if not self.entries:
            raise no_listing(location, "none of its lines describes a variable")
        self.keys_are_positional = OBJECT_GRAPH_KEY in self.entries
        if self._may_be_of_tensorflow():
            self.style = Style.TF1
        if self.saved_rows:
            self.optimizer_storage = optimizer_storage_of(self.entries.names[0])
        self._warn_of_assumptions()
        self._warn_of_inexact_counts()
        self.holds_constants = self.header.get("holds_constants") is True
        self.listed_serving = self._serving(lacks_lines=self._check_total(text))

    def _serving(self, *, lacks_lines: bool) -> Serving:
        try:
            serving = read_serving(self.header, self.entries)
        except DamagedError as error:
            raise CkptError(error.cause, where=self.location, hint="Save the listing again.") from None
        owners = {row.get("slot_of") for row in self.saved_rows.values()}
        lacks_owners = serving.is_complete is None and any(owner and owner not in self.entries for owner in owners)
        return serving._replace(is_complete=False) if lacks_lines or lacks_owners else serving

    def _may_be_of_tensorflow(self) -> bool:
        """The printed forms are TensorFlow's own, but people also list other frameworks' tensors that way."""
        is_of_safetensors = any(shard and shard.endswith(".safetensors") for shard in self.entries.shards)
        return self.naming != DOTS and not is_of_safetensors

    def _add_all(self, rows: Iterable[Row]) -> None:
        for row in rows:
            try:
                self._add(row)
            except DamagedError as error:
                refusal = bad_row if row.columns else bad_line
                raise refusal(self.location, row.place, error.cause) from None

    def _add_sliced(self, rows: list[Row]) -> None:
        self._add_all(rows)
        if rows:
            names = some_of(row.name for row in rows)
            self._warn(f"it lists slices of {names}: the sizes are exact, but the shapes are inferred.")

    def _add(self, row: Row) -> None:
        table = self.entries
        tensor_type = table.type_of(_dtype_of(row), _shape_of(row))
        if row.name not in table:
            shard = row.columns.get("shard")
            table.add(
                row.name,
                tensor_type,
                size=spreadsheet.whole_number(row.columns.get("bytes")),
                stored_bytes=_stored_bytes_of(row, tensor_type.bytes),
                shard=None if shard is None else str(shard),
            )
        elif table.types[table.row_of[row.name]] != tensor_type:
            raise DamagedError(f"{row.name} is listed twice, with different details")
        if row.dtype is None:
            table.assumed_dtypes.add(row.name)
        role = row.columns.get("role")
        if role:
            if role not in _ROLES:
                raise DamagedError(f"unknown role '{role}'")
            self.saved_rows[row.name] = row.columns

    def _warn(self, note: str) -> None:
        self.problems.append(Problem(Caveat.INCOMPLETE_LISTING, f"{self.location}: {note}"))

    def _warn_of_assumptions(self) -> None:
        untyped = self.entries.assumed_dtypes
        if untyped:
            self._warn(f"float32 is assumed for {plural(len(untyped), 'variable')} without a dtype.")
        with_spaces = sorted(name for name in untyped if " " in name)
        if with_spaces:
            self._warn(
                f"'{some_of(with_spaces)}' was read as a variable name. Remove the line if it is not a variable."
            )
        unsized = [name for name, size in zip(self.entries.names, self.entries.sizes, strict=True) if size is None]
        if unsized:
            self._warn(f"the listing does not give the size of {some_of(unsized)}, so the totals leave it out.")
        rounded = [name for name in unsized if self.saved_rows.get(name, {}).get("bytes")]
        if rounded:
            cell = self.saved_rows[rounded[0]]["bytes"]
            self._warn(f"the size '{cell}' of {rounded[0]} is rounded or ambiguous. Save the sizes as plain integers.")

    def _warn_of_inexact_counts(self) -> None:
        """Only the parameters of a packed tensor do not follow from its shape."""
        inexact = []
        for name, row in self.saved_rows.items():
            if row.get("parameters") and not self.entries.dtype(name).is_real_or_complex:
                elements = self.entries.tensor_type(name).elements
                if spreadsheet.whole_number(row["parameters"], elements) is None:
                    inexact.append(name)
        if inexact:
            self._warn(f"the listing does not give the exact number of parameters of {some_of(inexact)}.")

    def _check_total(self, text: str) -> bool:
        """Returns whether lines are missing."""
        total = _TOTAL.search(text)
        counted = sum(tensor_type.elements for tensor_type in self.entries.types)
        if total and int(total[1]) > counted:
            self._warn(
                f"its total is {int(total[1]):,} parameters, "
                f"but its lines add up to {counted:,}, so some lines are missing."
            )
            return True
        return False


def _dtype_of(row: Row) -> DType:
    spelling = (row.dtype or "float32").strip().lower().removesuffix("_ref")
    size = row.columns.get("bytes")
    # A type such as q4_0 belongs to one format. Our own rows say how many bytes it takes.
    is_ours = "evidence" in row.columns and (size is not None or "(" in spelling)
    if spelling.startswith("unknown(") or (is_ours and spelling not in _DTYPES):
        return dtypes.named(spelling)
    if bits := _NARROW.fullmatch(spelling):
        packed = dtypes.packed(spelling, int(bits[1] or bits[2]))
        packed_size = packed.size_of(_shape_of(row))
        if spreadsheet.whole_number(size, packed_size) == packed_size:
            return packed
    if spelling not in _DTYPES:
        raise DamagedError(f"the dtype '{row.dtype}' is not one of {', '.join(dtypes.BY_NAME)}")
    return _DTYPES[spelling]


def _stored_bytes_of(row: Row, size: int | None) -> int | None:
    cell = row.columns.get("stored_bytes")
    # Rounding can hide a difference from the tensor's own size.
    is_rounded = "e" in str(cell).lower()
    return spreadsheet.whole_number(cell, None if is_rounded else size)


def _shape_of(row: Row) -> Shape:
    if not row.name or not _SHAPE.fullmatch(row.shape.strip()):
        spelt = f"{row.name} {row.shape}"
        raise DamagedError(f"cannot read the name and shape in '{spelt[:80]}'")
    return tuple(map(int, re.findall(r"\d+", row.shape)))
