"""Evidence from a listing. One of our own carries the roles that we found when it was saved."""

from collections.abc import Mapping
from typing import Any

from ckptinspect import spreadsheet
from ckptinspect.classify import optimizers
from ckptinspect.classify.ledger import Ledger
from ckptinspect.formats import arrays
from ckptinspect.formats.keras.names import is_keras_key
from ckptinspect.formats.listing.source import ListingSource
from ckptinspect.formats.tensorflow.file_names import OBJECT_GRAPH_KEY
from ckptinspect.formats.tensorflow.key_evidence import read_object_keys
from ckptinspect.model.evidence import Evidence
from ckptinspect.model.naming import VALUE_SUFFIX
from ckptinspect.model.roles import SET_ROLES, Role
from ckptinspect.model.style import Style

SavedRows = Mapping[str, Mapping[str, Any]]

_EVIDENCE = {str(evidence): evidence for evidence in Evidence}
# Release 0.1.0 wrote the style `tf1` in listings of these formats, although their files do not record a style.
_FORMATS_WITHOUT_A_STYLE = (arrays.SAFETENSORS.name, arrays.NPZ.name, arrays.NPY.name)


def read_listing(source: ListingSource, ledger: Ledger) -> None:
    if source.saved_rows:
        _read_rows(ledger, source.saved_rows)
        _read_sets(ledger, source.saved_rows)
        _read_optimizers(ledger, source)
    if OBJECT_GRAPH_KEY in source.entries:
        read_object_keys(ledger)


def _read_rows(ledger: Ledger, rows: SavedRows) -> None:
    for name, row in rows.items():
        ledger.decide(name, Role(row["role"]), _EVIDENCE.get(row.get("evidence", ""), Evidence.LISTING))
        if row.get("slot_of") in rows:
            ledger.owners[name] = row["slot_of"]
        if "parameters" in row:
            _read_parameters(ledger, name, row["parameters"])
        for column, found in (("label", ledger.labels), ("scope", ledger.scopes), ("device", ledger.devices)):
            if row.get(column):
                found[name] = str(row[column])


def _read_parameters(ledger: Ledger, name: str, cell: Any) -> None:
    elements = ledger.entries.tensor_type(name).elements
    count = spreadsheet.whole_number(cell, elements)
    # Floats are never packed.
    if count != elements and not ledger.can_train(name):
        ledger.parameters[name] = count


def _read_sets(ledger: Ledger, rows: SavedRows) -> None:
    """A set whose members differ from what their roles imply was recorded by the files."""
    for set_name in ("trainable", "model"):
        members = {name for name, row in rows.items() if isinstance(row.get("sets"), list) and set_name in row["sets"]}
        implied = {name for name, row in rows.items() if row["role"] in SET_ROLES[set_name]}
        if members and members != implied:
            ledger.recorded_sets[set_name] = members


def _read_optimizers(ledger: Ledger, source: ListingSource) -> None:
    header = source.header
    if isinstance(header.get("optimizers"), list) and header.get("style") in list(Style):
        for name in header["optimizers"]:
            ledger.add_optimizer(str(name))
        has_style = header.get("format") not in _FORMATS_WITHOUT_A_STYLE
        ledger.decide_style(Style(header["style"]) if has_style else Style.UNKNOWN)
    elif is_keras_key(source.entries.names[0]) or any(name.endswith(VALUE_SUFFIX) for name in source.saved_rows):
        _guess_keras_optimizer(ledger)


def _guess_keras_optimizer(ledger: Ledger) -> None:
    """A CSV has no header to name the optimizer and its style, but its labels name the slots."""
    slots = set()
    scalars = set()
    scalar_scopes = []
    for key, verdict in ledger.verdicts.items():
        *scopes, leaf = ledger.plain_name(key).removesuffix(":0").split("/")
        if verdict.role is Role.SLOT:
            slots.add(leaf)
        elif verdict.role is Role.OPTIMIZER:
            scalars.add(leaf)
            scalar_scopes += scopes
    styles = [Style.KERAS2_LEGACY] if "iter" in scalars else [Style.KERAS3, Style.KERAS2]
    guesses = {style: optimizers.identify(slots, scalars, style) for style in styles}
    style = next((style for style in styles if guesses[style] != optimizers.UNKNOWN), styles[0])
    ledger.decide_style(style)
    for name in map(optimizers.named, scalar_scopes):
        if name:
            ledger.add_optimizer(name)
    if slots and not ledger.optimizers:
        ledger.add_optimizer(guesses[style])
