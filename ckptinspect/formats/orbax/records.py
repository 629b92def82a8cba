"""Orbax's JSON files, which name the items of a step and the leaves of a tree."""

import json
from enum import Enum, auto
from typing import Any, NamedTuple

from ckptinspect.errors import COPY_AGAIN, DamagedError, damage_in
from ckptinspect.formats.orbax.stores import whole
from ckptinspect.rules import Rule
from ckptinspect.storage.lfs import refuse_lfs_pointer
from ckptinspect.storage.location import Location

TreePath = tuple[str, ...]


class LeafKind(Enum):
    """What a leaf of the tree holds."""

    ARRAY = auto()
    # A Python number, which is stored as an array.
    NUMBER = auto()
    STRING = auto()
    # An empty container, such as the state of a transformation that keeps none.
    EMPTY = auto()
    # An array that older versions put into the msgpack file.
    AGGREGATED = auto()


class Leaf(NamedTuple):
    """`path` has the keys and indexes that lead to it."""

    path: TreePath
    kind: LeafKind


class Tree(NamedTuple):
    """The contents of `_METADATA`. Older versions do not say whether they used OCDBT."""

    leaves: list[Leaf]
    uses_ocdbt: bool
    uses_zarr3: bool


_KINDS = {"jax.Array": LeafKind.ARRAY, "np.ndarray": LeafKind.ARRAY, "scalar": LeafKind.NUMBER}


def parse_object(data: bytes | str) -> dict[str, Any]:
    try:
        document = json.loads(data)
    except (ValueError, RecursionError):
        raise DamagedError("is not valid JSON", Rule.DAMAGED_INDEX) from None
    if not isinstance(document, dict):
        raise DamagedError("is not a JSON object", Rule.DAMAGED_INDEX)
    return document


def read_object(file: Location) -> dict[str, Any]:
    data = whole(file).read_record()
    refuse_lfs_pointer(file)
    with damage_in(file):
        return parse_object(data)


def read_tree(file: Location) -> Tree:
    document = read_object(file)
    try:
        leaves = [_leaf(record) for record in document["tree_metadata"].values()]
    except (KeyError, TypeError, AttributeError):
        raise DamagedError("does not describe an Orbax tree", Rule.DAMAGED_INDEX, where=file, hint=COPY_AGAIN) from None
    return Tree(leaves, bool(document.get("use_ocdbt")), bool(document.get("use_zarr3")))


def _leaf(record: Any) -> Leaf:
    path = tuple(str(part["key"]) for part in record["key_metadata"])
    value = record["value_metadata"]
    if value["value_type"] == "string":
        return Leaf(path, LeafKind.STRING)
    if value.get("skip_deserialize"):
        return Leaf(path, LeafKind.AGGREGATED if value["value_type"] in _KINDS else LeafKind.EMPTY)
    return Leaf(path, _KINDS.get(value["value_type"], LeafKind.ARRAY))


def promised_trees(step_record: dict[str, Any]) -> list[str]:
    """The items that Orbax's own handlers of trees wrote."""
    handlers = step_record.get("item_handlers")
    if not isinstance(handlers, dict):
        return []
    endings = ("PyTreeCheckpointHandler", ".StandardCheckpointHandler", ".PyTreeHandler")
    return [item for item, handler in handlers.items() if str(handler).endswith(endings)]
