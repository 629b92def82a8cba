"""An opened checkpoint of any format: a table of tensors, their values, its files, and what is wrong with them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from enum import StrEnum
from functools import cached_property
from typing import Any, NamedTuple, Self

from ckptinspect.errors import CkptError, NotFoundError
from ckptinspect.model.disk import DiskPart, Part, StoredFile
from ckptinspect.model.dtypes import Kind
from ckptinspect.model.naming import Naming, naming_of
from ckptinspect.model.problem import Problem
from ckptinspect.model.quantization import Quantization, QuantizedWeight
from ckptinspect.model.recorded import PickledGlobal, RecordedText
from ckptinspect.model.serving import Serving
from ckptinspect.model.style import Style
from ckptinspect.model.table import Entry, TensorTable
from ckptinspect.rules import Rule
from ckptinspect.storage.location import CHUNK_BYTES, Location
from ckptinspect.text import suggestion


class OptimizerStorage(NamedTuple):
    """The ways in which a format changes what an optimizer adds to a checkpoint."""

    # It saves only the optimizer's list of variables, and not every variable that the optimizer holds.
    list_only: bool = False
    # It saves a wrapped optimizer's variables twice: as the wrapper's, and as its own.
    repeats_inner: bool = False


class Source:
    """The base of every reader. Code outside `formats/` uses only what is declared here.

    A reader fills `entries` and `files` when it is made. Damage that leaves a listing possible goes into `problems`,
    and other damage is raised. If all its tensors have plain extents, a reader needs no other code.
    """

    # The name of its `Format`.
    format: str
    description: str
    # The call that loads it in its own framework.
    loader = ""
    # The part under which the data files' other bytes are counted.
    framing: StrEnum = Part.HEADERS
    # What guards the values, if anything does.
    checksums: str | None = None
    # Some files of its format have checksums, and some have none.
    checksums_are_optional = False
    # The framework that wrote it, as far as the format alone tells.
    style = Style.UNKNOWN
    optimizer_storage = OptimizerStorage()
    has_values = True
    # What a listing records in place of its checkpoint's graph and files.
    listed_serving: Serving | None = None
    # It came from a pipe, so its path cannot be opened again.
    was_piped = False
    # Its tensors are a graph's constants, so shapes, axes and bounds are mixed with the weights.
    holds_constants = False
    # Loaders find a tensor by its place in the model, so a renamed key would not be found.
    keys_are_positional = False
    # Two tensors may share the same bytes, and that is not damage.
    shares_storage = False
    # `strip --rename` can write a copy that restores under other names.
    restores_by_name = False
    # How to come by a TensorFlow graph of the model, if the checkpoint has none.
    graph_advice = (
        "Copy its .meta file into the same folder, or build the model and write its graph with tf.io.write_graph. "
        "Then use `freeze --graph FILE`."
    )

    def __init__(self, location: Location) -> None:
        self.location = location
        self.entries = TensorTable()
        self.problems: list[Problem] = []
        self.files: list[StoredFile] = []
        # The tensors whose values cannot be read, each with the reason.
        self.unreadable: dict[str, Problem] = {}
        # The run's index that led to it, such as a state file. Training goes on writing that, which does no harm.
        self.run_index: Location | None = None
        self._is_closed = False

    @cached_property
    def naming(self) -> Naming:
        """How its names divide into scopes. A format with a fixed spelling sets this."""
        return naming_of(self.entries.names)

    # For readers

    def add_file(self, location: Location, part: StrEnum) -> bool:
        """Count a file as a part of the checkpoint. Returns whether it is there."""
        if not location.is_file():
            return False
        self.files.append(StoredFile(location, location.size, part))
        return True

    def add_loss(self, problem: Problem) -> None:
        """Record a problem that leaves its variables without values."""
        self.problems.append(problem)
        for name in problem.variables:
            self.unreadable.setdefault(name, problem)

    def read_elements(self, entry: Entry, start: int, stop: int) -> Iterator[bytes]:
        """See `chunks`. A reader overrides this for tensors without a plain extent."""
        extent = self.entries.plain_extent(self.entries.row_of[entry.name])
        if extent is None:
            raise CkptError(f"the values of {entry.name} cannot be read from this format", where=self.location)
        dtype = entry.dtype
        first = dtype.bytes_for(start)
        chunk_bytes = CHUNK_BYTES - CHUNK_BYTES % dtype.block_bytes
        file = self.entries.files[extent.file]
        return file.stream(extent.offset + first, dtype.bytes_for(stop) - first, chunk_bytes)

    def read_strings(self, entry: Entry) -> list[bytes]:
        raise CkptError(f"the strings of {entry.name} cannot be read from this format", where=self.location)

    def records_order_of(self, name: str) -> bool:
        """Whether the files show this weight's place in the order in which its model made the weights."""
        return False

    def release(self) -> None:
        """Close whatever the reader holds open."""

    # Values

    def entry(self, name: str) -> Entry:
        if name not in self.entries:
            hint = suggestion(name, self.entries).strip()
            raise NotFoundError(f"no tensor is named '{name}'", where=self.location, hint=hint)
        return self.entries[name]

    def require_values(self) -> None:
        if not self.has_values:
            raise CkptError(
                "is a listing, and does not contain tensor values",
                where=self.location,
                hint="Use the checkpoint instead.",
            )
        if self._is_closed:
            raise CkptError("has been closed", where=self.location, hint="Scan it again to read its values.")

    def require_readable(self, name: str) -> None:
        self.require_values()
        if name in self.unreadable:
            raise self.unreadable[name].as_error()

    def chunks(self, name: str, start: int = 0, stop: int | None = None) -> Iterator[bytes]:
        """A range of elements as little-endian bytes in row-major order. A whole read checks the checksums.

        For a packed or block type, `start` must be the first element of a block, and each chunk holds whole blocks.
        """
        entry = self.entry(name)
        if not entry.dtype.block_bytes:
            raise CkptError(f"{name} is of type {entry.dtype}, which ckptinspect cannot decode", where=self.location)
        if stop is None:
            stop = entry.elements
        if start < stop:
            self.require_readable(name)
            yield from self.read_elements(entry, start, stop)

    def strings(self, name: str) -> list[bytes]:
        """The elements of a tensor of strings, in row-major order."""
        entry = self.entry(name)
        self.require_readable(name)
        return self.read_strings(entry)

    def raw_bytes(self, name: str) -> bytes | None:
        """A tensor whose type we cannot decode, as it is stored. None if the format cannot give that."""
        return None

    def get_tensor(self, name: str) -> Any:
        """A whole tensor, as NumPy holds it."""
        import numpy as np

        entry = self.entry(name)
        if entry.dtype.kind is Kind.STRING:
            return np.array(self.strings(name), object).reshape(entry.shape)[()]
        data = bytearray()
        for chunk in self.chunks(name):
            data += chunk
        return entry.dtype.to_array(data)[: entry.elements].reshape(entry.shape)[()]

    def quantization_of(self, name: str) -> Quantization | None:
        """How this tensor's integers stand for real numbers, if the files keep scales for it."""
        return None

    def quantized_weights(self, labels: Mapping[str, str]) -> dict[str, QuantizedWeight]:
        """The weights that quantizing spread over several tensors, by key. `labels` has each weight's label."""
        return {}

    def aligned_with(self, other: TensorTable) -> Source:
        """For a comparison: itself, with tensors that it keeps in parts joined where `other` has them whole."""
        return self

    # Integrity

    def matches_checksum(self, row: int, data: bytes) -> bool:
        """Whether these bytes, read from a plain extent, are the ones that were saved."""
        return True

    def check_opaque(self, name: str) -> None:
        """Read a tensor that has no chunks, and raise `DamagedError` if it is damaged."""
        if self.entries.dtype(name).kind is Kind.STRING:
            self.strings(name)

    def check_layout(self) -> Iterator[Problem]:
        """Faults that need no values to find, and that cost too much to look for on every listing."""
        if self.shares_storage:
            return
        for name, other in self.entries.overlaps():
            message = f"{self.location}: {name} and {other} overlap in the file."
            yield Problem(Rule.BAD_ENTRY, message, (name, other), "Save it again.")

    def check_container(self) -> Iterator[Problem]:
        """Faults in the checksums that reading every tensor does not check."""
        return iter(())

    def check_graph(self) -> Iterator[Problem]:
        """Faults in the checksum of its graph. `Caveat.UNSEEN_GRAPH` stands for one that cannot be checked."""
        return iter(())

    def diagnose(self, damaged: Mapping[str, str]) -> Iterator[Problem]:
        """Why these tensors failed to read. Each comes with the message of its error."""
        for name, message in damaged.items():
            yield Problem(Rule.DAMAGED_TENSOR, message, (name,))

    # What the files say about the model

    def loader_needs(self) -> list[str]:
        """The custom classes or ops that the loader must know, as far as the files tell."""
        return []

    def declared_keys(self) -> list[str]:
        """The keys that the files say are stored, apart from those of a graph. Raises if that cannot be read."""
        return []

    def model_configs(self) -> list[Any]:
        """The parsed Keras configs that a loader would act on. Raises `DamagedError` if they cannot be read."""
        return []

    def pickled_globals(self) -> list[PickledGlobal]:
        """The classes and functions that its pickles name. Raises `DamagedError` if they cannot be read."""
        return []

    def recorded_texts(self) -> Iterator[RecordedText]:
        """The settings, metadata and other free text in its files. Raises `DamagedError` if they cannot be read."""
        return iter(())

    @cached_property
    def constants(self) -> Source | None:
        """The large constants that inference needs beside `entries`, if the format keeps any in a graph."""
        return None

    @property
    def asset_bytes(self) -> int:
        """The size of the other files that inference needs, such as a vocabulary."""
        return 0

    # Files

    @property
    def disk_bytes(self) -> int:
        return sum(file.size for file in self.files)

    def was_saved_with_it(self, file: Location) -> bool:
        """Whether the framework clearly wrote this file of `Part.OTHER` when it saved the checkpoint."""
        return False

    def optimizer_files(self) -> list[Location] | None:
        """The files that hold the optimizer's state, if the format keeps that apart from everything else."""
        return None

    def best_of_run(self) -> str | None:
        """The name of the checkpoint that training had judged best when it saved this one."""
        return None

    def tensor_bytes_on_disk(self) -> int:
        sizes = {file.location.path: file.size for file in self.files}
        return self.entries.bytes_on_disk({n: sizes.get(file.path, 0) for n, file in enumerate(self.entries.files)})

    def disk(self) -> list[DiskPart]:
        """The files, part by part. The parts sum to the files' size."""
        parts: Counter[str] = Counter({Part.DATA: 0})
        for file in self.files:
            parts[file.part] += file.size
        framing = max(parts[Part.DATA] - self.tensor_bytes_on_disk(), 0)
        parts[Part.DATA] -= framing
        parts[self.framing] += framing
        return [DiskPart(part, size) for part, size in parts.items() if size]

    @property
    def inputs(self) -> list[Location]:
        """What no output may replace, and what must not change while it is read.

        The other files in a model's folder are not read, and may be earlier outputs.
        """
        inputs = [file.location for file in self.files if file.part is not Part.OTHER] or [self.location]
        if self.run_index is not None:
            # A new location, which remembers no version.
            inputs.append(self.run_index.parent.child(self.run_index.name))
        return inputs

    def close(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            self.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
