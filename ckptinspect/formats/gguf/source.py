"""The tensors of a GGUF file, or of all the parts of a split set."""

from collections.abc import Iterator
from itertools import pairwise

from ckptinspect.errors import DamagedError, damage_in
from ckptinspect.formats.gguf.header import Header, TensorInfo, read_header, read_texts
from ckptinspect.formats.gguf.splits import PartName, parse_part_name
from ckptinspect.formats.gguf.tensor_types import BY_NUMBER
from ckptinspect.formats.shards import shard_problem
from ckptinspect.model import dtypes
from ckptinspect.model.disk import Part
from ckptinspect.model.naming import DOTS
from ckptinspect.model.problem import Problem
from ckptinspect.model.recorded import RecordedText
from ckptinspect.model.source import Source
from ckptinspect.model.table import TensorType
from ckptinspect.rules import Rule
from ckptinspect.storage.lfs import refuse_lfs_pointer
from ckptinspect.storage.location import Location

_SAME_SET = "Copy all the parts again, from the same model."


class GgufSource(Source):
    """`location` is the only file, or the first part of a set that is there."""

    format = "gguf"
    description = "GGUF model"
    loader = "gguf.GGUFReader"
    graph_advice = "Use `ckptinspect export` to get its weights."

    def __init__(self, location: Location) -> None:
        super().__init__(location)
        self.naming = DOTS
        self._misaligned: list[Problem] = []
        header = _header_of(location)
        part = parse_part_name(location.name)
        if part is not None and _is_in_a_set(location, part, header):
            self._add_set(part, header)
            return
        self._add_part(location, header)
        if header.split.total > 1:
            number, total, _ = header.split
            message = f"{location} is part {number} of {total}, but the other parts cannot be found from its name."
            fix = f"Put the parts in one folder, with names like model-{number:05}-of-{total:05}.gguf."
            self.problems.append(Problem(Rule.MISSING_SHARD, message, fix=fix))

    def _add_set(self, part: PartName, first: Header) -> None:
        for number, name in enumerate(part.all_names(), start=1):
            file = self.location if number == part.number else self.location.sibling(name)
            if not file.is_file():
                self.problems.append(shard_problem(file))
                continue
            header = first if number == part.number else _header_of(file)
            if (header.split.number, header.split.total) != (number, part.total):
                cause = f"is part {header.split.number} of {header.split.total}, which does not match its name"
                raise DamagedError(cause, Rule.MISMATCHED_SHARD, where=file, hint=_SAME_SET)
            self._add_part(file, header)
        expected = first.split.tensors
        if len(self.files) == part.total and expected not in (None, len(self.entries)):
            message = (
                f"{self.location} says that the model has {expected} tensors, "
                f"but its parts contain {len(self.entries)}."
            )
            self.problems.append(Problem(Rule.MISMATCHED_SHARD, message, fix=_SAME_SET))

    def _add_part(self, file: Location, header: Header) -> None:
        self.add_file(file, Part.DATA)
        file_number = self.entries.add_file(file)
        data_bytes = file.size - header.data_start
        next_offset = dict(pairwise(sorted({data_bytes, *(tensor.offset for tensor in header.tensors)})))
        lost = []
        needed = 0
        with damage_in(file, Rule.DAMAGED_INDEX):
            for tensor in header.tensors:
                tensor_type = self._type_of(tensor)
                size = tensor_type.bytes
                if size is None:
                    # No length is stored, so a tensor of an unknown type is taken to reach the next one.
                    size = next_offset.get(tensor.offset, tensor.offset) - tensor.offset
                start = header.data_start + tensor.offset
                self.entries.add(
                    tensor.name,
                    tensor_type,
                    size=size,
                    stored_bytes=size,
                    shard=file.name,
                    file=file_number,
                    offset=start,
                    plain=tensor_type.bytes is not None,
                )
                end = start + max(size, 1)
                if tensor_type.elements and end > file.size:
                    lost.append(tensor.name)
                    needed = max(needed, end)
                if tensor.offset % header.alignment:
                    message = f"{file}: {tensor.name} is not aligned to {header.alignment} bytes, so it will not load."
                    self._misaligned.append(Problem(Rule.BAD_ENTRY, message, (tensor.name,), "Save it again."))
        if lost:
            self.add_loss(shard_problem(file, needed, lost))

    def _type_of(self, tensor: TensorInfo) -> TensorType:
        if tensor.name in self.entries:
            raise DamagedError(f"{tensor.name} is listed twice")
        dtype = BY_NUMBER.get(tensor.type_number) or dtypes.unknown(tensor.type_number)
        row_length = tensor.shape[-1] if tensor.shape else 1
        if row_length % dtype.block_elements:
            raise DamagedError(
                f"{tensor.name} has rows of {row_length} elements, which is not a whole number of {dtype} blocks"
            )
        return self.entries.type_of(dtype, tensor.shape)

    def check_layout(self) -> Iterator[Problem]:
        yield from super().check_layout()
        yield from self._misaligned

    def recorded_texts(self) -> Iterator[RecordedText]:
        for file in self.entries.files:
            with damage_in(file, Rule.DAMAGED_INDEX):
                for key, text in read_texts(file):
                    yield RecordedText(file.name, key, text)

    def raw_bytes(self, name: str) -> bytes | None:
        """Not for an unknown type, whose end we can only guess."""
        return b"".join(self.chunks(name)) if self.entries.dtype(name).block_bytes else None


def _header_of(file: Location) -> Header:
    refuse_lfs_pointer(file)
    with damage_in(file, Rule.DAMAGED_INDEX):
        return read_header(file)


def _is_in_a_set(file: Location, part: PartName, header: Header) -> bool:
    """A whole model may be named like a part. It is read alone, unless other parts are in the same folder."""
    if header.split.total > 1:
        return True
    return any(file.sibling(name).is_file() for name in part.all_names() if name != file.name)
