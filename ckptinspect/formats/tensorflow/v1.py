"""V1 checkpoints: one table for each file, which holds both the list of tensors and their values."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from math import prod
from typing import NamedTuple

from ckptinspect.errors import DamagedError, damage_in
from ckptinspect.formats.shards import shard_problem
from ckptinspect.formats.tensorflow.bundle_values import encode_strings
from ckptinspect.formats.tensorflow.file_names import V1_SHARD_NAME
from ckptinspect.formats.tensorflow.sorted_table import Handle, Table
from ckptinspect.formats.tensorflow.store import Store
from ckptinspect.model import dtypes
from ckptinspect.model.disk import Part
from ckptinspect.model.problem import Problem
from ckptinspect.model.table import Entry, TensorType
from ckptinspect.protos import slices
from ckptinspect.protos.dtype_numbers import dtype_of
from ckptinspect.protos.messages import parse, shape_of
from ckptinspect.protos.tensorflow_pb2 import SavedTensorSlices, TensorProto
from ckptinspect.protos.tensors import stored_values
from ckptinspect.rules import Rule
from ckptinspect.storage.lfs import refuse_lfs_pointer
from ckptinspect.storage.location import CHUNK_BYTES, Location
from ckptinspect.text import decode_name


class _Slice(NamedTuple):
    file: Location
    table: Table
    key: bytes
    box: slices.Box


@dataclass
class _Tensor:
    """What the shards together list under one name."""

    type: TensorType
    shards: list[str] = field(default_factory=list)
    parts: list[_Slice] = field(default_factory=list)


class V1Tables(Store):
    """`location` is the one file, or the pattern of the shards."""

    format = "tf-v1"
    description = "TensorFlow V1 checkpoint"
    checksums = "CRC32C"

    def __init__(self, location: Location) -> None:
        super().__init__(location)
        self._tensors: dict[str, _Tensor] = {}
        # Small tensors share a block, and are mostly read in order.
        self._block = lru_cache(1)(_read_block)
        files = [location]
        pattern = V1_SHARD_NAME.fullmatch(location.name)
        if pattern:
            self.prefix = location.sibling(pattern["prefix"])
            files = [self.prefix.with_suffix(f"-{n:05d}-of-{pattern['count']}") for n in range(int(pattern["count"]))]
        for number, file in enumerate(files):
            if not self.add_file(file, Part.DATA):
                self.problems.append(shard_problem(file))
                continue
            refuse_lfs_pointer(file)
            with damage_in(file, Rule.DAMAGED_INDEX):
                self._read_list(file, f"{number:05d}")
        for name in sorted(self._tensors):
            self._add(name, self._tensors[name])

    def _read_list(self, file: Location, shard: str) -> None:
        table = Table(file.read, file.size)
        try:
            listed = self._record(table, b"")
            if not listed.HasField("meta"):
                raise DamagedError("it has no list of tensors")
        except DamagedError as error:
            raise DamagedError(f"{error.cause}; if it is a V2 index, its name must end in .index") from None
        for meta in listed.meta.tensor:
            name = decode_name(meta.name)
            tensor_type = self.entries.type_of(dtype_of(meta.type), shape_of(meta.shape))
            tensor = self._tensors.setdefault(name, _Tensor(tensor_type))
            if tensor.type != tensor_type:
                raise DamagedError(f"it disagrees with another shard about {name}")
            tensor.shards.append(shard)
            for stored in map(slices.stored_box, meta.slice):
                box = slices.resolve(stored, tensor_type.shape)
                tensor.parts.append(_Slice(file, table, slices.slice_key(meta.name, stored), box))

    def _add(self, name: str, tensor: _Tensor) -> None:
        size = None
        if not slices.tiles([part.box for part in tensor.parts], tensor.type.shape):
            message = f"{self.location}: {name} is saved in slices that do not cover it exactly."
            self.add_loss(Problem(Rule.BAD_ENTRY, message, (name,), "Check that no shard is missing."))
        elif tensor.type.dtype == dtypes.STRING:
            size = len(encode_strings(self._strings(name)).data)
        self.entries.add(name, tensor.type, size=size, shard="+".join(tensor.shards))

    def _record(self, table: Table, key: bytes) -> SavedTensorSlices:
        handle = table.block_of(key)
        value = self._block(table, handle).get(key) if handle else None
        if value is None:
            raise DamagedError("a record is missing")
        return parse(SavedTensorSlices, value)

    def _message(self, part: _Slice) -> TensorProto:
        return self._record(part.table, part.key).data.data

    def read_elements(self, entry: Entry, start: int, stop: int) -> Iterator[bytes]:
        parts = self._tensors[entry.name].parts
        width = entry.dtype.width
        # A shape that is false must fail here, before memory is set aside for it.
        values = []
        for part in parts:
            with damage_in(f"{part.file}: {entry.name}", Rule.DAMAGED_TENSOR):
                values.append(stored_values(self._message(part), entry.dtype))
                _check_count(len(values[-1]) / width, part)

        def read(number: int, first: int, last: int) -> bytes:
            return values[number][first * width : last * width]

        boxes = [part.box or slices.whole((1,)) for part in parts]
        return slices.join(boxes, entry.shape or (1,), width, read, start, stop, CHUNK_BYTES)

    def read_strings(self, entry: Entry) -> list[bytes]:
        return self._strings(entry.name)

    def _strings(self, name: str) -> list[bytes]:
        tensor = self._tensors[name]
        parts = []
        for part in tensor.parts:
            with damage_in(f"{part.file}: {name}", Rule.DAMAGED_TENSOR):
                values = list(self._message(part).string_val)
                _check_count(len(values), part)
            parts.append((part.box, values))
        return slices.join_strings(parts, tensor.type.shape)

    def tensor_bytes_on_disk(self) -> int:
        # Values are protobuf fields among the records, and their share is not known without reading them.
        return self.disk_bytes


def _read_block(table: Table, handle: Handle) -> dict[bytes, bytes]:
    return dict(table.block(handle))


def _check_count(count: float, part: _Slice) -> None:
    if count != prod(slices.shape_of(part.box)):
        raise DamagedError("the number of its values does not match its shape")
