"""A PyTorch checkpoint as a table of tensors: one file, or the shards that a JSON index names."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from enum import StrEnum
from typing import NamedTuple

from ckptinspect.errors import COPY_AGAIN, DamagedError, damage_in
from ckptinspect.formats.shards import SAME_SAVE, IndexedShard, mismatch_problem, read_shard_index, shard_problem
from ckptinspect.formats.torch.containers import Container, open_container
from ckptinspect.formats.torch.marks import PICKLE_MEMBER
from ckptinspect.formats.torch.recorded import globals_in, texts_in
from ckptinspect.formats.torch.records import Record
from ckptinspect.formats.torch.scales import quantization_in, quantized_weights
from ckptinspect.formats.torch.sharing import record_sharing, used_bytes
from ckptinspect.formats.torch.tensors import Layout, Tensor, View
from ckptinspect.formats.torch.views import read_view
from ckptinspect.formats.torch.walk import Found
from ckptinspect.model.disk import DiskPart, Part
from ckptinspect.model.dtypes import DType, Kind
from ckptinspect.model.naming import DOTS, SLASHES
from ckptinspect.model.problem import Problem
from ckptinspect.model.quantization import Quantization, QuantizedWeight
from ckptinspect.model.recorded import PickledGlobal, RecordedText
from ckptinspect.model.source import Source
from ckptinspect.model.table import Entry
from ckptinspect.rules import Rule
from ckptinspect.storage.location import Location
from ckptinspect.text import plural, some_of


class TorchPart(StrEnum):
    """The parts of a PyTorch file, beside the tensors' data."""

    FRAMING = "pickle and headers"
    # A slice brings all of its storage into the file.
    UNUSED = "unused storage"


class Held(NamedTuple):
    """A row's tensor, and the file that holds it."""

    container: Container
    found: Found


class _Use(NamedTuple):
    """One tensor's use of a storage."""

    name: str
    view: View


class TorchSource(Source):
    """`held` has each row by its name. The rows are in the order of `Container.tensors`, file after file."""

    format = "pytorch"
    description = "PyTorch checkpoint"
    loader = "torch.load"
    checksums_are_optional = True
    framing = TorchPart.FRAMING
    shares_storage = True
    graph_advice = "Use `ckptinspect export` to get its weights."

    def __init__(self, location: Location, *, is_index: bool = False) -> None:
        super().__init__(location)
        self.is_sharded = is_index
        self.containers: list[Container] = []
        self.held: dict[str, Held] = {}
        self._uses: dict[Record, list[_Use]] = {}
        shards = read_shard_index(self, location) if is_index else [IndexedShard(location, [])]
        for shard, names in shards:
            container = open_container(shard)
            with damage_in(shard, Rule.DAMAGED_INDEX):
                self._add_container(container)
            present = {found.name for found in container.tensors}
            lacking = [name for name in names if name not in present]
            if lacking:
                self.problems.append(mismatch_problem(shard, lacking))
        if is_index:
            self.description += ", sharded"
            self.loader = "torch.load, on each shard"
        elif self.containers[0].is_legacy:
            self.description += ", legacy format"
        if self.containers and all(container.has_crcs for container in self.containers):
            self.checksums = "CRC-32"
        # Dots divide a model into its layers. The keys above a state dict stay with the first part of each name.
        has_dots = any("." in name.rpartition("/")[2] for name in self.entries.names)
        self.naming = DOTS if has_dots else SLASHES

    # Listing

    def _add_container(self, container: Container) -> None:
        self.containers.append(container)
        self.add_file(container.location, Part.DATA)
        uses: dict[str, list[_Use]] = defaultdict(list)
        rows: dict[str, dict[int, View]] = defaultdict(dict)
        for found in container.tensors:
            if found.tensor.view is not None:
                rows[found.tensor.view.storage.key][len(self.entries)] = found.tensor.view
            for view in found.tensor.views:
                uses[view.storage.key].append(_Use(found.name, view))
            self._add_row(container, found)
        for views in rows.values():
            if len(views) > 1:
                record_sharing(self.entries, views)
        for key, record in container.records.items():
            self._uses[record] = uses[key]
        for problem in _losses(container, uses):
            self.add_loss(problem)

    def _add_row(self, container: Container, found: Found) -> None:
        if found.name in self.held:
            raise DamagedError(f"{found.name} is also in another shard", hint=SAME_SAVE)
        self.held[found.name] = Held(container, found)
        tensor = found.tensor
        stored = sum(min(view.size, view.span[1] - view.span[0], view.storage.size) for view in tensor.views)
        self.entries.add(
            found.name,
            self.entries.type_of(_listed_dtype(tensor), tensor.shape),
            size=None if tensor.layout is Layout.PICKLED else stored,
            stored_bytes=stored,
            shard=container.location.name if self.is_sharded else None,
        )

    # Values

    def read_elements(self, entry: Entry, start: int, stop: int) -> Iterator[bytes]:
        container, found = self.held[entry.name]
        assert found.tensor.view is not None, "only a strided tensor is listed with a type that can be read"
        try:
            yield from read_view(container, found.tensor.view, start, stop)
        except DamagedError as error:
            cause = f"{entry.name} is damaged: {error.cause}"
            raise DamagedError(cause, error.rule, where=error.where, hint=error.hint) from None

    def quantization_of(self, name: str) -> Quantization | None:
        return quantization_in(*self.held[name])

    def quantized_weights(self, labels: Mapping[str, str]) -> dict[str, QuantizedWeight]:
        return quantized_weights(self.entries, labels)

    # Integrity

    def check_layout(self) -> Iterator[Problem]:
        for container in self.containers:
            yield from container.check_framing()

    def check_container(self) -> Iterator[Problem]:
        for container in self.containers:
            if container.has_crcs:
                for record in container.other_records.values():
                    # Opening the file has checked the pickle.
                    if record.name != PICKLE_MEMBER:
                        yield from _check_record(record, [])
                for record in container.records.values():
                    if not any(self._reads_all_of(record, use) for use in self._uses[record]):
                        yield from _check_record(record, [use.name for use in self._uses[record]])

    def _reads_all_of(self, record: Record, use: _Use) -> bool:
        """Whether reading this tensor checks the record's CRC."""
        is_read = use.view is self.held[use.name].found.tensor.view and use.view.dtype.width > 0
        return is_read and use.view.is_contiguous and use.view.span == (0, record.size)

    # What the pickles hold beside tensors

    def pickled_globals(self) -> list[PickledGlobal]:
        return [named for held in self.containers for named in globals_in(held.pickle, held.location.name)]

    def recorded_texts(self) -> Iterator[RecordedText]:
        for container in self.containers:
            yield from texts_in(container.pickle.root, container.location.name)

    # Files

    def tensor_bytes_on_disk(self) -> int:
        return sum(map(_bytes_present, self._uses))

    def disk(self) -> list[DiskPart]:
        unused = 0
        for record, uses in self._uses.items():
            if _bytes_present(record) == record.size:
                unused += max(record.size - used_bytes(use.view for use in uses), 0)
        parts = [DiskPart(part, size - unused if part == Part.DATA else size) for part, size in super().disk()]
        return [part for part in (*parts, DiskPart(TorchPart.UNUSED, unused)) if part.bytes > 0]


def _listed_dtype(tensor: Tensor) -> DType:
    if tensor.layout is Layout.STRIDED:
        return tensor.dtype
    return DType(f"{tensor.layout}({tensor.dtype})", Kind.OPAQUE)


def _bytes_present(record: Record) -> int:
    return record.stored_size if record.end is None else max(record.size - max(record.end - record.file.size, 0), 0)


def _losses(container: Container, uses: Mapping[str, list[_Use]]) -> Iterator[Problem]:
    """Storages that are absent or cut short, and tensors that reach outside theirs."""
    file = container.location
    cut = [key for key, record in container.records.items() if (record.end or 0) > file.size]
    if cut:
        needed = max(container.records[key].end or 0 for key in cut)
        yield shard_problem(file, needed, [use.name for key in cut for use in uses[key]])
    for key, storage in container.storages.items():
        record = container.records.get(key)
        names = tuple(dict.fromkeys(use.name for use in uses[key]))
        if record is None or record.size < storage.size:
            fault = "is missing" if record is None else f"has {record.size:,} of its {storage.size:,} bytes"
            message = f"{file}: the storage {key} {fault}, so the values of {plural(len(names), 'tensor')} are lost."
            yield Problem(Rule.DAMAGED_FILE, message, names, COPY_AGAIN)
            continue
        # A type that we cannot decode may pack several elements into a byte.
        outside = tuple(name for name, view in uses[key] if view.dtype.width and view.span[1] > record.size)
        if outside:
            message = f"{file}: the storage {key} is too short for {some_of(outside)}."
            yield Problem(Rule.BAD_ENTRY, message, outside, "Save it again.")


def _check_record(record: Record, names: list[str]) -> Iterator[Problem]:
    try:
        for _ in record.stream(0, record.size):
            pass
    except DamagedError as error:
        users = f" It contains {some_of(names)}." if names else ""
        rule = error.rule if names else Rule.DAMAGED_FILE
        yield Problem(rule, f"{error.where}: {error.cause}.{users}", tuple(names), COPY_AGAIN)
