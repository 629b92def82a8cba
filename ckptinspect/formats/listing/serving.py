"""The keys of our JSON listing that let it stand in for its checkpoint."""

from collections.abc import Mapping
from typing import Any

from ckptinspect.errors import DamagedError
from ckptinspect.model.serving import Serving, SignatureTensor
from ckptinspect.model.table import TensorTable

# Release 0.1.0 saved none of the keys. Of these formats it lost nothing by that: they have no signatures, no
# constants or assets beside the tensors, and no shared storage.
_ONLY_TENSORS = (
    "tf-bundle",
    "tf-v1",
    "frozen-graph",
    "keras-v3",
    "keras-weights-h5",
    "keras-legacy-h5",
    "safetensors",
    "npz",
    "npy",
)


def read_serving(header: Mapping[str, Any], table: TensorTable) -> Serving:
    """Also links the rows that share their bytes. Raises `DamagedError` if a key holds something else than we write."""
    if "complete" not in header and header.get("format") in _ONLY_TENSORS:
        return Serving(0, 0, [], knows_sharing=True)
    shared = _rows(header, "shared")
    for link in shared or []:
        _link(table, link)
    signatures = _rows(header, "signatures")
    has_every_row = _count(header, "tensors") in (None, len(table))
    return Serving(
        constant_bytes=_count(header, "constant_bytes"),
        asset_bytes=_count(header, "asset_bytes"),
        signatures=None if signatures is None else list(map(_signature_tensor, signatures)),
        knows_sharing=shared is not None,
        is_complete=has_every_row and _value(header, "complete", bool),
    )


def _malformed(key: str) -> DamagedError:
    return DamagedError(f'its "{key}" is malformed')


def _value(record: Mapping[str, Any], key: str, kind: type) -> Any:
    value = record.get(key)
    if value is not None and type(value) is not kind:
        raise _malformed(key)
    return value


def _count(header: Mapping[str, Any], key: str) -> int | None:
    count: int | None = _value(header, key, int)
    if count is not None and not 0 <= count < 1 << 63:
        raise _malformed(key)
    return count


def _rows(header: Mapping[str, Any], key: str) -> list[dict[str, Any]] | None:
    rows: list[Any] | None = _value(header, key, list)
    if not all(isinstance(row, dict) for row in rows or []):
        raise _malformed(key)
    return rows


def _link(table: TensorTable, link: Mapping[str, Any]) -> None:
    name, relation, other = (_value(link, key, str) for key in ("name", "relation", "other"))
    if relation not in ("same_as", "within") or name == other:
        raise _malformed("shared")
    # A filter can have left one of them out.
    if name in table and other in table:
        links = table.same_as if relation == "same_as" else table.within
        links[table.row_of[name]] = table.row_of[other]


def _signature_tensor(row: Mapping[str, Any]) -> SignatureTensor:
    signature, side, name = (_value(row, key, str) for key in ("signature", "side", "name"))
    shape = _value(row, "shape", list)
    if None in (signature, side, name) or not all(isinstance(length, int | None) for length in shape or []):
        raise _malformed("signatures")
    return SignatureTensor(signature, side, name, _value(row, "dtype", str), shape)
