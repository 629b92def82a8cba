"""A distributed checkpoint as a table of tensors, each with its whole shape. A listing reads only `.metadata`."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from enum import StrEnum
from functools import cache
from itertools import pairwise
from math import prod

from ckptinspect.errors import COPY_AGAIN, CkptError, DamagedError, ForeignError, LimitError, damage_in
from ckptinspect.formats.shards import SAME_SAVE, shard_problem
from ckptinspect.formats.torch.containers import Container, open_container
from ckptinspect.formats.torch.objects import Node
from ckptinspect.formats.torch.recorded import globals_in, texts_in
from ckptinspect.formats.torch.records import Record
from ckptinspect.formats.torch.storages import width_of
from ckptinspect.formats.torch.tensors import View
from ckptinspect.formats.torch.views import read_view
from ckptinspect.formats.torch_distributed.chunks import is_tiled, joined
from ckptinspect.formats.torch_distributed.finder import DATA_SUFFIX, METADATA, DistributedFinder
from ckptinspect.formats.torch_distributed.inner_file import InnerFile
from ckptinspect.formats.torch_distributed.metadata import Chunk, Place, ShardedTensor, read_metadata
from ckptinspect.model.disk import Part
from ckptinspect.model.dtypes import DType
from ckptinspect.model.naming import DOTS
from ckptinspect.model.problem import Problem
from ckptinspect.model.recorded import PickledGlobal, RecordedText
from ckptinspect.model.source import Source
from ckptinspect.model.table import Entry
from ckptinspect.rules import Rule
from ckptinspect.storage.location import Location
from ckptinspect.text import some_of

_CONVERT = "Load it with PyTorch, and save it again with the default options."
# What every `.metadata` names, as module and name.
_OWN_GLOBALS = re.compile(
    r"torch\.distributed\.(?:_shard\.)?checkpoint\.(?:metadata|filesystem)"
    r" (?:\w*Metadata|MetadataIndex|TensorProperties|StorageMeta|_StorageInfo|_MEM_FORMAT_ENCODING)"
    r"|torch (?:Size|bool|u?int\d+|b?float\d+\w*|complex\d+)"
    r"|torch\.serialization _get_layout"
    r"|pathlib(?:\._local)? (?:Posix|Windows)Path"
)


class DistributedPart(StrEnum):
    """The parts of the data files, beside the tensors' data."""

    FRAMING = "headers and other values"
    UNUSED = "unused data files"


class DistributedSource(Source):
    """Each chunk, and each value that is not a tensor, is a whole `torch.save` file inside a data file."""

    format = "torch-distributed"
    description = "PyTorch distributed checkpoint"
    loader = "torch.distributed.checkpoint.load"
    framing = DistributedPart.FRAMING
    checksums = "CRC-32"
    graph_advice = "Use `ckptinspect export` to get its weights."

    def __init__(self, folder: Location) -> None:
        super().__init__(folder)
        self.naming = DOTS
        self._index = folder.child(METADATA)
        if not self.add_file(self._index, Part.INDEX) and (error := DistributedFinder().explain_absence(folder)):
            raise error
        self.metadata = read_metadata(self._index)
        self._data_files = {
            name: folder.child(name) for name in {place.file for place in self.metadata.places.values()}
        }
        self._add_data_files()
        with damage_in(self._index, Rule.DAMAGED_INDEX):
            for name, tensor in self.metadata.tensors.items():
                self._add_row(name, tensor)
        for name, place in self.metadata.others.items():
            if place is None:
                self.problems.append(Problem(Rule.BAD_ENTRY, self._unplaced(name), fix="Save it again."))

    # Listing

    def _add_data_files(self) -> None:
        ends: dict[str, list[tuple[str, int]]] = defaultdict(list)
        for (name, _), place in self.metadata.places.items():
            ends[place.file].append((name, place.offset + place.length))
        for file_name, file in sorted(self._data_files.items()):
            size = file.size if self.add_file(file, Part.DATA) else -1
            lost = dict.fromkeys(name for name, end in ends[file_name] if end > size)
            if lost:
                self.add_loss(self._shard_problem(file, max(end for _, end in ends[file_name]), list(lost)))
        # A rank with nothing to save leaves an empty file, and an earlier save from more ranks leaves its own.
        for file_name in sorted(self.location.listing()):
            if file_name.endswith(DATA_SUFFIX) and file_name not in self._data_files:
                self.add_file(self.location.child(file_name), DistributedPart.UNUSED)

    def _shard_problem(self, file: Location, needed: int, lost: list[str]) -> Problem:
        tensors = [name for name in lost if name in self.metadata.tensors]
        problem = shard_problem(file, needed, tensors)
        if tensors:
            return problem
        return problem._replace(message=f"{file} is missing or truncated, so {some_of(lost)} cannot be loaded.")

    def _add_row(self, name: str, tensor: ShardedTensor) -> None:
        tensor_type = self.entries.type_of(tensor.dtype, tensor.shape)
        size = tensor_type.elements * width_of(tensor.dtype)
        files = {chunk.place.file for chunk in tensor.chunks if chunk.place}
        stored = sum(_stored_bytes(chunk, tensor.dtype) for chunk in tensor.chunks)
        self.entries.add(
            name, tensor_type, size=size, stored_bytes=stored, shard=min(files) if len(files) == 1 else None
        )
        if not is_tiled(tensor):
            message = f"{self._index}: the chunks of {name} leave a gap, overlap or are outside its shape."
            self.add_loss(Problem(Rule.BAD_ENTRY, message, (name,), "Save it again, from all ranks."))
        elif any(chunk.place is None for chunk in tensor.chunks):
            self.add_loss(Problem(Rule.BAD_ENTRY, self._unplaced(name), (name,), "Save it again."))

    def _unplaced(self, name: str) -> str:
        return f"{self._index} does not say where all of {name} is stored."

    # Values

    def open_place(self, place: Place) -> Container:
        """Raises `CkptError` if it cannot be read."""
        file = self._data_files[place.file]
        if place.is_transformed:
            cause = "was written with an extension, such as compression, which is not supported"
            raise CkptError(cause, where=file, hint=_CONVERT)
        return open_container(InnerFile(file, place.offset, place.length))

    def read_elements(self, entry: Entry, start: int, stop: int) -> Iterator[bytes]:
        tensor = self.metadata.tensors[entry.name]
        is_whole = stop - start == entry.elements
        opened = cache(lambda chunk: self._open_chunk(chunk, tensor.dtype))

        def read(chunk: Chunk, first: int, last: int) -> Iterator[bytes]:
            container, view = opened(chunk)
            record = container.records[view.storage.key]
            # Only one read of a whole record checks its CRC.
            is_one_read = view.is_contiguous and (last - first) * view.dtype.width == record.size
            if is_whole and first == 0:
                _check_crcs(container.other_records.values())
                if not is_one_read:
                    _check_crcs([record])
            return read_view(container, view, first, last)

        try:
            yield from joined(tensor, read, start, stop)
        except DamagedError as error:
            cause = f"{entry.name} is damaged: {error.cause}"
            raise DamagedError(cause, Rule.DAMAGED_TENSOR, where=error.where, hint=error.hint) from None

    def _open_chunk(self, chunk: Chunk, dtype: DType) -> tuple[Container, View]:
        assert chunk.place is not None, "a tensor with such a chunk is unreadable"
        if chunk.place.length == prod(chunk.shape) * width_of(dtype) and not chunk.place.is_transformed:
            cause = "was saved with serialization_format=SAFETENSORS, so ckptinspect cannot read its values"
            raise CkptError(cause, where=self.location, hint=_CONVERT)
        container = self.open_place(chunk.place)
        is_lone = len(container.tensors) == 1 and not container.tensors[0].path
        view = container.tensors[0].tensor.view if is_lone else None
        if view is None or view.shape != chunk.shape or view.dtype.name != dtype.name:
            cause = f"the stored chunk is not the one that {METADATA} describes"
            raise DamagedError(cause, where=container.location, hint=SAME_SAVE)
        record = container.records.get(view.storage.key)
        if record is None or view.span[1] > record.size or (record.end or 0) > chunk.place.length:
            raise DamagedError("the values of a chunk are missing", where=container.location, hint=COPY_AGAIN)
        return container, view

    # Integrity

    def check_opaque(self, name: str) -> None:
        tensor = self.metadata.tensors[name]
        self.require_readable(name)
        for chunk in tensor.chunks:
            container, _ = self._open_chunk(chunk, tensor.dtype)
            _check_crcs([*container.records.values(), *container.other_records.values()])

    def check_layout(self) -> Iterator[Problem]:
        in_order = sorted((place, name) for (name, _), place in self.metadata.places.items())
        for (place, name), (following, other) in pairwise(in_order):
            if place.file == following.file and place.offset + place.length > following.offset:
                tensors = tuple(key for key in dict.fromkeys((name, other)) if key in self.entries)
                message = f"{self._index}: {name} and {other} overlap in the file."
                yield Problem(Rule.BAD_ENTRY, message, tensors, "Save it again.")

    def check_container(self) -> Iterator[Problem]:
        for name, place in self._other_places():
            try:
                container = self.open_place(place)
                _check_crcs([*container.records.values(), *container.other_records.values()])
            except DamagedError as error:
                yield Problem(Rule.DAMAGED_FILE, f"{error.where}: {name} is damaged: {error.cause}.", fix=COPY_AGAIN)

    def _other_places(self) -> Iterator[tuple[str, Place]]:
        """The values that are not tensors, apart from those whose loss is among the problems."""
        for name, place in self.metadata.others.items():
            if place is not None and self._is_present(place):
                yield name, place

    def _is_present(self, place: Place) -> bool:
        file = self._data_files[place.file]
        return file.is_file() and place.offset + place.length <= file.size

    # What the files say about the model

    @property
    def keeps_order(self) -> bool:
        """Whether the rows are in the order of the saved dict. With several ranks, each lists its own share."""
        return all(name.startswith("__0_") for name in self._data_files)

    def other_value(self, name: str) -> Node:
        """A value that is not a tensor. None if it cannot be read, which `verify` reports."""
        place = self.metadata.others.get(name)
        if place is None or place.is_transformed or not self._is_present(place):
            return None
        try:
            return self.open_place(place).pickle.root
        except (DamagedError, ForeignError, LimitError):
            return None

    def pickled_globals(self) -> list[PickledGlobal]:
        """The loader runs the pickles of the metadata and of the other values unchecked, but not those of chunks."""
        named = globals_in(self.metadata.pickle, METADATA, for_torch_load=False)
        named = [item for item in named if not _OWN_GLOBALS.fullmatch(f"{item.module} {item.name}")]
        for _, place in self._other_places():
            named += globals_in(self.open_place(place).pickle, place.file, for_torch_load=False)
        return list(dict.fromkeys(named))

    def recorded_texts(self) -> Iterator[RecordedText]:
        yield from texts_in(self.metadata.pickle.root, METADATA)
        for name, place in self._other_places():
            yield from texts_in({name: self.open_place(place).pickle.root}, place.file)

    # Files

    def tensor_bytes_on_disk(self) -> int:
        sizes = {file.location.name: file.size for file in self.files if file.part is Part.DATA}
        present = 0
        for tensor in self.metadata.tensors.values():
            for chunk in tensor.chunks:
                if chunk.place is not None:
                    room = max(sizes.get(chunk.place.file, 0) - chunk.place.offset, 0)
                    present += min(_stored_bytes(chunk, tensor.dtype), room)
        return min(present, sum(sizes.values()))


def _stored_bytes(chunk: Chunk, dtype: DType) -> int:
    return min(prod(chunk.shape) * width_of(dtype), chunk.place.length) if chunk.place else 0


def _check_crcs(records: Iterable[Record]) -> None:
    for record in records:
        if record.crc is not None:
            for _ in record.stream(0, record.size):
                pass
