"""V1 checkpoints: one table per file, which holds both the list of tensors and their values."""

from collections.abc import Iterator
from functools import cache, lru_cache
from math import prod
from typing import NamedTuple

from ckptinspect.errors import DamagedError, damage_in
from ckptinspect.formats import bundle, dtypes, protos
from ckptinspect.formats.table import Table
from ckptinspect.model import Entry, Problem
from ckptinspect.model.dtypes import named
from ckptinspect.protos import slices
from ckptinspect.protos.tensors import stored_values
from ckptinspect.readers.source import DATA, Source, refuse_lfs_pointer, shard_problem
from ckptinspect.rules import Rule
from ckptinspect.storage.location import CHUNK_BYTES, Location
from ckptinspect.text import decode_name


class _Slice(NamedTuple):
    file: Location
    table: Table
    key: bytes
    box: slices.Box


class V1Source(Source):
    format = "tf-v1"
    description = "TensorFlow V1 checkpoint"
    loader = "tf.compat.v1.train.Saver().restore"
    checksums = "CRC32C"

    def __init__(self, location: Location) -> None:
        super().__init__(location)
        self._slices: dict[str, list[_Slice]] = {}
        self._block = lru_cache(1)(lambda table, handle: dict(table.block(handle)))
        prefix, files = location, [location]
        if match := bundle.V1_SHARD_NAME.fullmatch(location.name):
            prefix = location.sibling(match[1])
            files = [prefix.with_suffix(f"-{number:05d}-of-{match[2]}") for number in range(int(match[2]))]
        for number, file in enumerate(files):
            if not self.add_file(file, DATA):
                self.problems.append(shard_problem(file, None, ()))
                continue
            refuse_lfs_pointer(file)
            with damage_in(file, Rule.DAMAGED_INDEX):
                self._read_list(file, f"{number:05d}")
        self.entries = dict(sorted(self.entries.items()))
        for name, entry in self.entries.items():
            if not slices.tiles([part.box for part in self._slices[name]], entry.shape):
                message = f"{location}: {name} is saved in slices that do not cover it exactly."
                self.problems.append(Problem(Rule.BAD_ENTRY, message, (name,), "Check that every shard is here."))
            elif entry.dtype == "string":
                self.entries[name] = entry._replace(bytes=len(bundle.encode_strings(self.strings(name))[0]))
        self.add_training_graph(prefix)

    def _read_list(self, file: Location, shard: str) -> None:
        table = Table(file.read, file.size)
        try:
            listed = protos.parse("SavedTensorSlices", self._record(table, b""))
            if not listed.HasField("meta"):
                raise DamagedError("it has no list of tensors")
        except DamagedError as error:
            raise DamagedError(f"{error}; if it is a V2 index, its name must end in .index") from None
        for tensor in listed.meta.tensor:
            name, dtype, shape = decode_name(tensor.name), dtypes.name_of(tensor.type), protos.shape_of(tensor.shape)
            entry = Entry(name, dtype, shape, dtypes.byte_size(dtype, shape), None, shard)
            if (earlier := self.entries.setdefault(name, entry))[:3] != entry[:3]:
                raise DamagedError(f"it disagrees with another shard about {name}")
            if earlier is not entry:
                self.entries[name] = earlier._replace(shard=f"{earlier.shard}+{shard}")
            self._slices.setdefault(name, []).extend(
                _Slice(file, table, slices.slice_key(tensor.name, stored), slices.resolve(stored, shape))
                for stored in map(slices.stored_box, tensor.slice)
            )

    def _record(self, table: Table, key: bytes) -> bytes:
        handle = table.block_of(key)
        value: bytes | None = self._block(table, handle).get(key) if handle else None
        if value is None:
            raise DamagedError("a record that should be there is not")
        return value

    def _values(self, entry: Entry, part: _Slice) -> bytes | list[bytes]:
        with damage_in(f"{part.file}: {entry.name}", Rule.DAMAGED_TENSOR):
            tensor = protos.parse("SavedTensorSlices", self._record(part.table, part.key)).data.data
            values = list(tensor.string_val) if entry.dtype == "string" else stored_values(tensor, named(entry.dtype))
            if len(values) != prod(slices.shape_of(part.box)) * (dtypes.width(entry.dtype) or 1):
                raise DamagedError("it has another number of values than its shape")
            return values

    def _parts(self, name: str) -> list[_Slice]:
        self.refuse_if_lost(name)
        return self._slices[name]

    def _chunks(self, entry: Entry, start: int, stop: int) -> Iterator[bytes]:
        parts, width = self._parts(entry.name), dtypes.width(entry.dtype)
        values = cache(lambda number: self._values(entry, parts[number]))

        def read(number: int, first: int, last: int) -> bytes:
            data = values(number)
            assert isinstance(data, bytes)
            return data[first * width : last * width]

        for number in range(len(parts)):
            values(number)  # a shape that lies must fail here, before a band is allocated for it
        boxes = [part.box or slices.whole((1,)) for part in parts]
        yield from slices.join(boxes, entry.shape or (1,), width, read, start, stop, CHUNK_BYTES)

    def strings(self, name: str) -> list[bytes]:
        entry = self.entries[name]
        parts = [(part.box, self._values(entry, part)) for part in self._parts(name)]
        return slices.join_strings([(box, v) for box, v in parts if isinstance(v, list)], entry.shape)

    def tensor_bytes_on_disk(self) -> int:
        # Values are protobuf fields among the records, and their share is not known without reading them.
        return sum(file.size for file in self.files)
