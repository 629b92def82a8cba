"""An opened file of any format, behind TensorFlow's `CheckpointReader` interface."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple

from ckptinspect.errors import AccessError, CkptError, DamagedError, NotFoundError
from ckptinspect.formats import dtypes, protos
from ckptinspect.formats.bundle import OBJECT_GRAPH_KEY
from ckptinspect.formats.state import STATE_NAME
from ckptinspect.model import DiskPart, Entry, Problem
from ckptinspect.rules import Caveat, Rule
from ckptinspect.storage.location import Location
from ckptinspect.text import decode_name, format_bytes, plural, suggestion

if TYPE_CHECKING:
    from ckptinspect.graphs.nodes import Graph
    from ckptinspect.readers.hdf5 import KerasRecord

DATA = "tensor data"
LFS_MAGIC = b"version https://git-lfs"


class StoredFile(NamedTuple):
    location: Location
    size: int
    part: str


class Source(ABC):
    """Entries, values, files and evidence. Damage that leaves a listing possible goes into `problems`."""

    format: str
    description: str
    loader: str
    # What the data files hold besides tensors.
    framing = "headers"
    # What guards the values, if anything does.
    checksums: str | None = None
    has_values = True

    def __init__(self, location: Location) -> None:
        self.location = location
        self.entries: dict[str, Entry] = {}
        self.problems: list[Problem] = []
        self.files: list[StoredFile] = []
        self.graph_file: Location | None = None
        self.keras: KerasRecord | None = None
        # Rows of one of our own saved listings, which carry their roles with them.
        self.recorded: dict[str, dict[str, Any]] = {}
        # Entries for which any shape will do, as for a table that a graph restores.
        self.unshaped: set[str] = set()
        # Entries whose dtype is only assumed.
        self.untyped: set[str] = set()

    @abstractmethod
    def _chunks(self, entry: Entry, start: int, stop: int) -> Iterator[bytes]: ...

    def chunks(self, name: str, start: int = 0, stop: int | None = None) -> Iterator[bytes]:
        """A range of elements as little-endian bytes in row-major order. A whole read checks the checksums."""
        entry = self.entry(name)
        if not dtypes.width(entry.dtype):
            raise CkptError(f"{self.location}: {name} is of type {entry.dtype}, whose values we cannot decode.")
        stop = prod(entry.shape) if stop is None else stop
        return self._chunks(entry, start, stop) if start < stop else iter(())

    def strings(self, name: str) -> list[bytes]:
        raise CkptError(f"{self.location}: the strings of {name} cannot be read from this format.")

    def stream(self, names: Sequence[str]) -> Iterator[tuple[str, Iterable[bytes]]]:
        """Many numeric tensors, in the order given. A format can read neighbours together."""
        return ((name, self.chunks(name)) for name in names)

    def storage_order(self) -> list[str]:
        return list(self.entries)

    def check_opaque(self, name: str) -> None:
        """Read a tensor that has no chunks, raising if it is damaged."""
        if self.entries[name].dtype == "string":
            self.strings(name)

    def check_layout(self) -> Iterator[Problem]:
        """Faults that need no values to find, and cost too much to look for on every listing."""
        return iter(())

    def check_container(self) -> Iterator[Problem]:
        """Checksums that cover more than one tensor."""
        return iter(())

    def refuse_if_lost(self, name: str) -> None:
        for problem in self.problems:
            if name in problem.variables:
                raise problem.as_error()

    def no_values(self) -> CkptError:
        return CkptError(f"{self.location}: is a listing, which holds no values. Give the checkpoint itself.")

    def entry(self, name: str | bytes) -> Entry:
        key = decode_name(name) if isinstance(name, bytes) else name
        if key not in self.entries:
            raise NotFoundError(f"{self.location}: no tensor is named '{key}'.{suggestion(key, self.entries)}")
        return self.entries[key]

    def get_variable_to_shape_map(self) -> dict[str, list[int]]:
        return {name: list(entry.shape) for name, entry in self.entries.items()}

    def get_variable_to_dtype_map(self) -> dict[str, Any]:
        """Real `tf.DType`s if the caller has imported TensorFlow; otherwise light stand-ins."""
        tf, types = sys.modules.get("tensorflow"), {}
        for name in {entry.dtype for entry in self.entries.values()}:
            ours = dtypes.BY_NAME.get(name, dtypes.DType(0, name, 0))
            types[name] = getattr(tf.dtypes, name, getattr(tf.dtypes.experimental, name, ours)) if tf else ours
        return {name: types[entry.dtype] for name, entry in self.entries.items()}

    def has_tensor(self, name: str | bytes) -> bool:
        return (decode_name(name) if isinstance(name, bytes) else name) in self.entries

    def get_tensor(self, name: str | bytes) -> Any:
        import numpy as np

        entry = self.entry(name)
        if entry.dtype == "string":
            return np.array(self.strings(entry.name), object).reshape(entry.shape)[()]
        data = bytearray()
        for chunk in self.chunks(entry.name):
            data += chunk
        return np.frombuffer(data, dtypes.numpy_dtype(entry.dtype)).reshape(entry.shape)[()]

    def debug_string(self) -> bytes:
        lines = (
            f"{e.name} ({dtypes.BY_NAME.get(e.dtype, dtypes.DType(0, e.dtype, 0)).enum_name}) "
            f"[{','.join(map(str, e.shape))}]\n"
            for e in self.entries.values()
        )
        return "".join(lines).encode("utf-8", "surrogateescape")

    @cached_property
    def graph(self) -> Graph | None:
        """The graph in outline, as evidence. One that cannot be read costs a warning."""
        try:
            return self.read_graph(outline=True)
        except (DamagedError, AccessError) as error:
            lost = "Until then, roles come from names and the graph cannot be checked or frozen."
            self.problems.append(Problem(Rule.DAMAGED_GRAPH, str(error), fix=lost))
            return None

    def read_graph(self, *, outline: bool = False) -> Graph | None:
        if self.graph_file is None:
            return None
        from ckptinspect.graphs.load import read_graph

        refuse_lfs_pointer(self.graph_file)
        return read_graph(self.graph_file, outline=outline)

    def graphs(self) -> list[Graph]:
        """Every graph, in full."""
        return list(filter(None, [self.read_graph()]))

    @cached_property
    def object_graph(self) -> protos.Message | None:
        entry = self.entries.get(OBJECT_GRAPH_KEY)
        if entry is None or entry.dtype != "string" or entry.shape or not self.has_values:
            return None
        try:
            return protos.parse("TrackableObjectGraph", self.strings(OBJECT_GRAPH_KEY)[0])
        except (DamagedError, AccessError) as error:
            if not any(OBJECT_GRAPH_KEY in problem.variables for problem in self.problems):
                message = f"The object graph cannot be read, so roles come from the keys alone: {error}"
                self.problems.append(Problem(Rule.DAMAGED_TENSOR, message, (OBJECT_GRAPH_KEY,)))
            return None

    def tensor_bytes_on_disk(self) -> int:
        return sum([entry.stored_bytes or 0 for entry in self.entries.values()])

    def disk(self) -> list[DiskPart]:
        """The files, part by part, summing to their size."""
        parts = Counter({DATA: 0})
        for file in self.files:
            parts[file.part] += file.size
        rest = max(parts[DATA] - self.tensor_bytes_on_disk(), 0)
        parts[DATA] -= rest
        parts[self.framing] += rest
        return [DiskPart(part, size) for part, size in parts.items() if size]

    @property
    def inputs(self) -> list[Location]:
        """What no output may replace."""
        state = [self.location.sibling(STATE_NAME)] if self.files else [self.location]
        return [*(file.location for file in self.files), *filter(None, [self.graph_file]), *state]

    def add_file(self, location: Location, part: str) -> bool:
        """Count a file as part of the checkpoint, if it is there."""
        if present := location.is_file():
            self.files.append(StoredFile(location, location.size, part))
        return present

    def add_training_graph(self, prefix: Location) -> None:
        """A Saver's `.meta`, or else the `graph.pbtxt` that a training loop leaves beside it."""
        if self.add_file(meta := prefix.with_suffix(".meta"), "graph (.meta)"):
            self.graph_file = meta
        elif OBJECT_GRAPH_KEY in self.entries:
            return
        elif not prefix.remote:
            text = prefix.sibling("graph.pbtxt")
            self.graph_file = text if text.is_file() else None
        elif meta.is_forbidden():
            message = f"{meta}: not allowed, so whether it has a graph is not known."
            self.problems.append(Problem(Caveat.UNSEEN_GRAPH, message))


def is_lfs_pointer(location: Location) -> bool:
    return location.size < 1024 and location.read().removeprefix(b"\xef\xbb\xbf").startswith(LFS_MAGIC)


def refuse_lfs_pointer(location: Location) -> None:
    if is_lfs_pointer(location):
        message = f"{location}: is a Git LFS pointer, not the file itself. Run `git lfs pull` to fetch it."
        raise DamagedError(message, Rule.LFS_POINTER)


def shard_problem(shard: Location, needed: int | None, lost: Sequence[str]) -> Problem:
    """Why a data file that is absent or too short does not hold the `lost` tensors."""
    cost = f"the values of {plural(len(lost), 'tensor')} cannot be read" if lost else "its tensors are not listed"
    if not shard.is_file():
        shard.confirm_absent()
        size = f" ({format_bytes(needed)})" if needed else ""
        return Problem(Rule.MISSING_SHARD, f"{shard} is missing{size}, so {cost}.", tuple(lost), "Copy it here.")
    try:
        refuse_lfs_pointer(shard)
    except DamagedError as error:
        return Problem(error.rule, str(error), tuple(lost))
    message = f"{shard} is cut short: {(needed or 0) - shard.size:,} of {needed:,} bytes are missing, so {cost}."
    return Problem(Rule.SHORT_SHARD, message, tuple(lost), "The download or copy stopped early; run it again.")
