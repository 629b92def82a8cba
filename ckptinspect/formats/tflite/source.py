"""A TFLite model as a table of its constant tensors."""

import struct
from collections import Counter
from collections.abc import Iterator, Sequence
from enum import StrEnum
from itertools import pairwise

from ckptinspect.errors import COPY_AGAIN, DamagedError, damage_in
from ckptinspect.formats.shards import shard_problem
from ckptinspect.formats.tflite.constants import Constant, read_contents
from ckptinspect.formats.tflite.flatbuffer import FlatBuffer
from ckptinspect.model.disk import Part
from ckptinspect.model.dtypes import DType, Kind
from ckptinspect.model.naming import SLASHES
from ckptinspect.model.problem import Problem
from ckptinspect.model.quantization import Quantization
from ckptinspect.model.source import Source
from ckptinspect.model.table import Entry
from ckptinspect.rules import Rule
from ckptinspect.storage.location import Location


class TflitePart(StrEnum):
    """All that is not a tensor's values."""

    GRAPH = "graph, scales and metadata"


class TfliteSource(Source):
    """Activations have no stored values, and so are not rows."""

    format = "tflite"
    description = "TFLite model"
    loader = "tf.lite.Interpreter"
    framing = TflitePart.GRAPH
    holds_constants = True
    shares_storage = True
    graph_advice = "Use the checkpoint or SavedModel that it was converted from."

    def __init__(self, location: Location) -> None:
        super().__init__(location)
        self.naming = SLASHES
        self.add_file(location, Part.DATA)
        self._file = self.entries.add_file(location)
        with damage_in(location, Rule.DAMAGED_INDEX), location.open() as file:
            constants, needed_bytes = read_contents(FlatBuffer(file, location.size).root())
            names = _unique_names([constant.name for constant in constants])
            self.stored = dict(sorted(zip(names, constants, strict=True)))
            for name, constant in self.stored.items():
                self._add(name, constant)
        if needed_bytes > location.size:
            lost = [name for name, constant in self.stored.items() if _end_of(constant) > location.size]
            self.add_loss(shard_problem(location, needed_bytes, lost) if lost else _cut_problem(location))

    def _add(self, name: str, constant: Constant) -> None:
        tensor_type = self.entries.type_of(_listed_dtype(constant), constant.shape)
        if constant.data is None:
            self.entries.add(name, tensor_type, size=constant.dtype.size_of(constant.shape))
            return
        offset, size = constant.data
        fits = tensor_type.bytes in (None, size)
        is_plain = tensor_type.bytes == size
        self.entries.add(
            name, tensor_type, size=size, stored_bytes=size, file=self._file, offset=offset, plain=is_plain
        )
        if not fits:
            self._add_misfit(name, f"{size:,} bytes, but its shape needs {tensor_type.bytes:,}")
        elif constant.scales and constant.scales.length and not constant.scales.fit_the_tensor:
            self._add_misfit(name, "scales or zero points that do not match its shape")

    def _add_misfit(self, name: str, what: str) -> None:
        self.add_loss(Problem(Rule.BAD_ENTRY, f"{self.location}: {name} has {what}.", (name,), "Convert it again."))

    def quantization_of(self, name: str) -> Quantization | None:
        scales = self.stored[name].scales
        if scales is None or name in self.unreadable or not self.entries.dtype(name).has_numbers:
            return None
        return scales.in_file(self.location)

    def raw_bytes(self, name: str) -> bytes | None:
        data = self.stored[name].data
        if data is None:
            return None
        self.require_readable(name)
        return self.location.read(*data)

    def read_strings(self, entry: Entry) -> list[bytes]:
        """A count, the offset of each string and of the end, and then the strings."""
        data = self.raw_bytes(entry.name) or b""
        header_bytes = 4 * (entry.elements + 2)
        if header_bytes <= len(data):
            count, *offsets = struct.unpack_from(f"<{entry.elements + 2}i", data)
            if count == entry.elements and all(a <= b for a, b in pairwise([header_bytes, *offsets, len(data)])):
                return [data[start:end] for start, end in pairwise(offsets)]
        cause = f"the strings of {entry.name} are malformed"
        raise DamagedError(cause, Rule.DAMAGED_TENSOR, where=self.location, hint=COPY_AGAIN)


def _listed_dtype(constant: Constant) -> DType:
    """Bytes that are not simply the elements get a type of their own, so that nothing takes them for that."""
    if constant.data is None:
        return DType(f"external({constant.dtype})", Kind.UNKNOWN)
    if constant.is_sparse:
        return DType(f"sparse({constant.dtype})", Kind.UNKNOWN)
    if constant.scales and not constant.scales.length:
        return DType(f"quantized({constant.dtype})", Kind.UNKNOWN)
    return constant.dtype


def _end_of(constant: Constant) -> int:
    spans = [constant.data]
    if constant.scales:
        spans += [constant.scales.scales.data, constant.scales.zero_points.data]
    return max((span.end for span in spans if span), default=0)


def _cut_problem(file: Location) -> Problem:
    return Problem(Rule.SHORT_SHARD, f"{file} is truncated after its last tensor.", fix=COPY_AGAIN)


def _unique_names(names: Sequence[str]) -> Iterator[str]:
    """The second tensor of a name is `name#2`, unless another is already called that."""
    taken = set(names)
    seen: Counter[str] = Counter()
    for name in names:
        seen[name] += 1
        while seen[name] > 1 and f"{name}#{seen[name]}" in taken:
            seen[name] += 1
        yield name if seen[name] == 1 else f"{name}#{seen[name]}"
