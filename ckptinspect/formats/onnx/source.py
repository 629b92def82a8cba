"""An opened ONNX model."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from enum import StrEnum

from ckptinspect.errors import COPY_AGAIN, DamagedError, damage_in
from ckptinspect.formats.onnx.external import data_file
from ckptinspect.formats.onnx.model import open_wire, read_model
from ckptinspect.formats.onnx.scales import quantized_weights, read_quantization
from ckptinspect.formats.onnx.schema import TensorField
from ckptinspect.formats.onnx.tensors import External, Tensor, Values
from ckptinspect.formats.onnx.texts import texts_in
from ckptinspect.formats.onnx.typed_values import VARINT_FIELDS, typed_chunks
from ckptinspect.formats.shards import shard_problem
from ckptinspect.model.disk import Part
from ckptinspect.model.dtypes import Kind
from ckptinspect.model.naming import naming_of
from ckptinspect.model.problem import Problem
from ckptinspect.model.quantization import Quantization, QuantizedWeight
from ckptinspect.model.recorded import RecordedText
from ckptinspect.model.source import Source
from ckptinspect.model.table import Entry, Extent
from ckptinspect.rules import Caveat, Rule
from ckptinspect.storage.location import Location
from ckptinspect.text import plural


class OnnxPart(StrEnum):
    """The nodes, and everything else in the files that is not tensor values."""

    GRAPH_STRUCTURE = "graph structure"


class OnnxSource(Source):
    """It has a tensor for each initializer, and for each Constant node that holds one."""

    format = "onnx"
    description = "ONNX model"
    loader = "onnx.load"
    framing = OnnxPart.GRAPH_STRUCTURE
    holds_constants = True
    # Optimizers point equal tensors at the same external bytes.
    shares_storage = True
    graph_advice = "It has an ONNX graph. Use the TensorFlow model that it was converted from, if there is one."

    def __init__(self, location: Location) -> None:
        super().__init__(location)
        self.model = read_model(location)
        self.naming = naming_of([key for key in self.model.tensors if not key.startswith("/")])
        self.add_file(location, Part.DATA)
        self._model_file = self.entries.add_file(location)
        # The number of each data file by its path, or None for a path that is refused.
        self._data_files: dict[str, int | None] = {}
        self._add_data_files()
        with damage_in(location):
            for key in sorted(self.model.tensors):
                self._add_tensor(key, self.model.tensors[key])
        self._check_data_files()
        if self.model.has_training_info:
            message = f"{location} has training graphs, whose tensors are not listed."
            self.problems.append(Problem(Caveat.INCOMPLETE_LISTING, message))

    def _add_data_files(self) -> None:
        numbers = {self.location.identity: self._model_file}
        for path in sorted(self.model.data_paths()):
            file = data_file(self.location, path)
            if file is not None and file.identity not in numbers:
                numbers[file.identity] = self.entries.add_file(file)
                self.add_file(file, Part.DATA)
            self._data_files[path] = None if file is None else numbers[file.identity]

    def _extent(self, tensor: Tensor) -> Extent | None:
        """None if its file is refused. Values in several runs are counted as if they were in one."""
        values = tensor.values
        if isinstance(values, Values):
            return Extent(self._model_file, values.offset, values.size)
        file = self._data_files[values.path]
        if file is None:
            return None
        size = tensor.dtype.size_of(tensor.shape) if values.size is None else values.size
        return Extent(file, values.offset, size or 0)

    def _add_tensor(self, key: str, tensor: Tensor) -> None:
        tensor_type = self.entries.type_of(tensor.dtype, tensor.shape)
        shard = tensor.values.path if isinstance(tensor.values, External) else None
        extents = [extent for extent in map(self._extent, tensor.parts or [tensor]) if extent is not None]
        size = sum(extent.size for extent in extents)
        if len(extents) != 1:
            self.entries.add(key, tensor_type, size=size, stored_bytes=size, shard=shard)
            self.entries.set_extents(key, extents)
            return
        fits = _fits(tensor, size, tensor_type.elements)
        file, offset, _ = extents[0]
        plain = fits and _is_plain(tensor)
        self.entries.add(
            key, tensor_type, size=size, stored_bytes=size, shard=shard, file=file, offset=offset, plain=plain
        )
        if not fits:
            message = f"{self.location}: the {size:,} bytes of {key} do not match its shape and type."
            self.add_loss(Problem(Rule.BAD_ENTRY, message, (key,), COPY_AGAIN))

    def _check_data_files(self) -> None:
        refused = defaultdict(list)
        ends: dict[int, dict[str, int]] = defaultdict(dict)
        for key, tensor in self.model.tensors.items():
            for part in tensor.parts or [tensor]:
                if not isinstance(part.values, External):
                    continue
                extent = self._extent(part)
                if extent is None:
                    refused[part.values.path].append(key)
                else:
                    ends[extent.file][key] = max(extent.offset + extent.size, ends[extent.file].get(key, 0))
        for path, keys in refused.items():
            message = (
                f"{self.location} stores {plural(len(keys), 'tensor')} in '{path}', "
                "which is not read because it is outside the model's folder."
            )
            self.add_loss(
                Problem(Rule.BAD_ENTRY, message, tuple(keys), "Save the model with its data in the same folder.")
            )
        for number, end_of in ends.items():
            file = self.entries.files[number]
            lost = [key for key, end in end_of.items() if not file.is_file() or end > file.size]
            if lost:
                self.add_loss(shard_problem(file, max(end_of.values()), lost))

    def read_elements(self, entry: Entry, start: int, stop: int) -> Iterator[bytes]:
        tensor = self.model.tensors[entry.name]
        if isinstance(tensor.values, External) or _is_plain(tensor):
            yield from super().read_elements(entry, start, stop)
            return
        with open_wire(self.location) as wire, damage_in(f"{self.location}: {entry.name}", Rule.DAMAGED_TENSOR):
            yield from typed_chunks(wire, tensor, tensor.values.field, start, stop)

    def read_strings(self, entry: Entry) -> list[bytes]:
        with open_wire(self.location) as wire:
            fields = wire.fields(self.model.tensors[entry.name].message)
            strings = [wire.contents(field) for field in fields if field.number == TensorField.STRING_DATA]
        if len(strings) != entry.elements:
            raise DamagedError(f"the strings of {entry.name} do not match its shape", where=self.location)
        return strings

    def quantization_of(self, name: str) -> Quantization | None:
        return read_quantization(self, self.model, name)

    def quantized_weights(self, labels: Mapping[str, str]) -> dict[str, QuantizedWeight]:
        return quantized_weights(self.model)

    def recorded_texts(self) -> Iterator[RecordedText]:
        with open_wire(self.location) as wire:
            for place, text in texts_in(wire, wire.root):
                yield RecordedText(self.location.name, place, text)


def _is_plain(tensor: Tensor) -> bool:
    """Packed floats and doubles lie in the file just as `raw_data` does."""
    values = tensor.values
    if not tensor.dtype.block_bytes:
        return False
    return isinstance(values, External) or (values.runs <= 1 and values.field not in VARINT_FIELDS)


def _fits(tensor: Tensor, size: int, elements: int) -> bool:
    """As far as that shows without reading the values."""
    dtype = tensor.dtype
    values = tensor.values
    if dtype.kind is Kind.STRING:
        return isinstance(values, Values) and values.runs == elements
    if not dtype.block_bytes:
        return True
    if isinstance(values, Values) and values.field in VARINT_FIELDS:
        # Each varint takes a byte or more.
        return size >= dtype.bytes_for(elements) // dtype.block_bytes
    return size == dtype.bytes_for(elements)
