"""What `.metadata` says. `torch/distributed/checkpoint/metadata.py` defines its records."""

import io
import re
from typing import NamedTuple

from ckptinspect.errors import DamagedError, LimitError, damage_in
from ckptinspect.formats.torch.objects import Instance, Node, attributes_of, mapping_of
from ckptinspect.formats.torch.pickles import Pickle, read_pickle, require_small_pickle
from ckptinspect.formats.torch.storages import dtype_of, is_count
from ckptinspect.formats.torch.tensors import counts_of
from ckptinspect.model import limits
from ckptinspect.model.dtypes import DType, Shape
from ckptinspect.rules import Rule
from ckptinspect.storage.lfs import refuse_lfs_pointer
from ckptinspect.storage.location import Location

# The keys that lead to a value in the dict that was saved.
KeyPath = tuple[str | int, ...]

_LEADS_ELSEWHERE = re.compile(r"[/\\:\0]|\A\.{0,2}\Z")
# Tensors can share one list of chunks. Together they may have this many more than the pickle has opcodes.
_SPARE_CHUNKS = 100_000


class Place(NamedTuple):
    """A range of a data file, which holds the output of one `torch.save`."""

    file: str
    offset: int
    length: int
    # An extension, such as compression, has changed the bytes.
    is_transformed: bool


class Chunk(NamedTuple):
    """A box within a tensor. `place` is None if the metadata does not say where it is stored."""

    offsets: Shape
    shape: Shape
    place: Place | None


class ShardedTensor(NamedTuple):
    """`chunks` are those that have elements, in the order of their offsets."""

    dtype: DType
    shape: Shape
    chunks: list[Chunk]


class Metadata(NamedTuple):
    """`others` are the values that are not tensors. `places` has every range that is in use, with its key."""

    pickle: Pickle
    tensors: dict[str, ShardedTensor]
    others: dict[str, Place | None]
    places: dict[tuple[str, Shape | None], Place]
    paths: dict[str, KeyPath]


def read_metadata(file: Location) -> Metadata:
    """Raises `DamagedError` or `LimitError`."""
    refuse_lfs_pointer(file)
    with damage_in(file, Rule.DAMAGED_INDEX):
        require_small_pickle(file.size)
        data = file.read()
        pickle = read_pickle(io.BytesIO(data), len(data))
        try:
            return _decoded(pickle)
        except (ValueError, TypeError, LookupError):
            raise DamagedError("is not the metadata of a distributed checkpoint, or is malformed") from None


def _decoded(pickle: Pickle) -> Metadata:
    fields = attributes_of(pickle.root)
    places = _places(_items(fields["storage_data"]))
    recorded_paths = mapping_of(fields.get("planner_data")) or {}
    metadata = Metadata(pickle, {}, {}, places, {})
    chunks_left = pickle.opcodes + _SPARE_CHUNKS
    for key, record in _items(fields["state_dict_metadata"]).items():
        name = _text(key)
        metadata.paths[name] = _path(name, recorded_paths.get(name))
        if isinstance(record, Instance) and record.class_name.endswith(".BytesStorageMetadata"):
            metadata.others[name] = places.get((name, None))
            continue
        tensor_fields = attributes_of(record)
        chunks_left -= len(tensor_fields["chunks"])
        if chunks_left < 0:
            raise LimitError("its pickle repeats shared objects too often to be listed")
        metadata.tensors[name] = _tensor(name, tensor_fields, places)
    return metadata


def _places(storage_data: dict[Node, Node]) -> dict[tuple[str, Shape | None], Place]:
    places = {}
    for index, record in storage_data.items():
        key = attributes_of(index)
        fields = attributes_of(record)
        file = _text(fields["relative_path"])
        if _LEADS_ELSEWHERE.search(file):
            raise DamagedError(f"refers to the data file '{file}', which is not in the same folder")
        if not is_count(fields["offset"]) or not is_count(fields["length"]):
            raise ValueError("not a range")
        offsets = None if key.get("offset") is None else counts_of(key["offset"])
        is_transformed = bool(fields.get("transform_descriptors"))
        places[_text(key["fqn"]), offsets] = Place(file, fields["offset"], fields["length"], is_transformed)
    return places


def _tensor(name: str, fields: dict[Node, Node], places: dict[tuple[str, Shape | None], Place]) -> ShardedTensor:
    shape = counts_of(fields["size"])
    chunks = {}
    for record in fields["chunks"]:
        offsets = counts_of(attributes_of(record)["offsets"])
        lengths = counts_of(attributes_of(record)["sizes"])
        if not len(offsets) == len(lengths) == len(shape):
            raise ValueError("a chunk of another rank")
        if 0 not in lengths:
            chunks[offsets, lengths] = Chunk(offsets, lengths, places.get((name, offsets)))
    return ShardedTensor(_dtype(fields["properties"]), shape, [chunks[box] for box in sorted(chunks)])


def _dtype(properties: Node) -> DType:
    if isinstance(properties, Instance) and isinstance(properties.state, tuple):
        return dtype_of(properties.state[0])
    return dtype_of(attributes_of(properties)["dtype"])


def _path(name: str, recorded: Node) -> KeyPath:
    """Another planner may keep anything in its data, or nothing."""
    if isinstance(recorded, tuple | list) and 0 < len(recorded) <= limits.NESTING:
        are_keys = all(is_count(key) or (isinstance(key, str) and len(key) <= len(name)) for key in recorded)
        if are_keys and ".".join(map(str, recorded)) == name:
            return tuple(recorded)
    return (name,)


def _items(node: Node) -> dict[Node, Node]:
    items = mapping_of(node)
    if items is None:
        raise TypeError("not a dict")
    return items


def _text(node: Node) -> str:
    if not isinstance(node, str):
        raise TypeError("not a name")
    if len(node) > limits.NAME_BYTES:
        raise LimitError(f"has a name that is longer than the limit of {limits.NAME_BYTES:,} characters")
    return node
