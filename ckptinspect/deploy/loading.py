"""Opening a graph together with its values. No other module of this package uses a `Checkpoint` or a `Source`."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ckptinspect.analysis.averages import averages_by_owner
from ckptinspect.analysis.plan import averages_warning
from ckptinspect.deploy.node_edits import Array
from ckptinspect.discovery.graph_files import read_graph_file
from ckptinspect.discovery.opening import open_source
from ckptinspect.errors import CkptError
from ckptinspect.graphs.load import read_graph
from ckptinspect.graphs.nodes import Graph
from ckptinspect.graphs.saver import Restored, variable_keys
from ckptinspect.graphs.source import graph_of
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.model.disk import Part
from ckptinspect.model.dtypes import DType, Kind, Shape
from ckptinspect.model.table import Entry
from ckptinspect.storage.location import Location, PathLike
from ckptinspect.storage.paths import location_of


class SavedTensor(NamedTuple):
    """What a checkpoint records about one of its tensors."""

    dtype: DType
    shape: Shape
    bytes: int | None


class Model:
    """A graph, and the checkpoint that has the values of its variables.

    Attributes:
        graph: The checkpoint's own graph, or the one that the user gave instead.
        path: The checkpoint's path, for messages.
        graph_file: The file that the user gave for the graph, if any.
        ema: What the user chose to do with moving averages.
        is_frozen: Whether it is a frozen graph.
        has_saved_values: False for a frozen graph, whose values are all constants of the graph.
    """

    def __init__(
        self, checkpoint: Checkpoint, *, graph_file: PathLike | None, signature: str | None, ema: str | None
    ) -> None:
        self.graph_file = None if graph_file is None else location_of(graph_file)
        self.graph = _open_graph(checkpoint, self.graph_file, signature)
        self.path = checkpoint.path
        self.has_saved_values = not checkpoint.source.holds_constants or ema == "use"
        self.is_frozen = checkpoint.source.holds_constants
        self._checkpoint = checkpoint
        self.ema = ema
        self._entries: Mapping[str, Entry] = checkpoint.source.entries if self.has_saved_values else {}
        self._averages = averages_by_owner(checkpoint) if ema == "use" else {}

    def warnings(self) -> list[str]:
        """The problems met in reading the checkpoint."""
        return list(self._checkpoint.warnings)

    def unused_average_warnings(self) -> list[str]:
        """A warning if it has moving averages and the user has not said whether to use them."""
        return averages_warning(self._checkpoint, self.ema)

    def input_files(self) -> list[Location]:
        """The files that an output must not overwrite."""
        files = list(self._checkpoint.source.inputs)
        if self.graph_file:
            files.append(self.graph_file)
        return files

    def asset_files(self) -> dict[str, Location]:
        """The files in a SavedModel's `assets` folder, by name."""
        return {file.location.name: file.location for file in self._checkpoint.source.files if file.part is Part.ASSETS}

    def variable_keys(self) -> dict[str, Restored]:
        """For each variable node whose value is saved, where it is."""
        return variable_keys(self.graph, self._entries)

    def has_tensor(self, key: str) -> bool:
        return key in self._entries

    def saved_tensor(self, key: str) -> SavedTensor:
        entry = self._entries[key]
        return SavedTensor(entry.dtype, entry.shape, entry.bytes)

    def key_to_read(self, key: str) -> str:
        """The key of a variable's moving average if the averages are to be used, and otherwise its own."""
        return self._averages.get(key, key)

    def read(self, key: str) -> Array:
        return _as_array(self._checkpoint.source.get_tensor(key), self._entries[key].dtype)


def read_array_file(path: PathLike, input_name: str) -> Array:
    """The array in a file that is named like the input, or else the only array in it."""
    with open_source(path) as source:
        names = [input_name] if input_name in source.entries else source.entries.names
        if len(names) == 1 and source.entries.dtype(names[0]).kind is not Kind.UNKNOWN:
            return _as_array(source.get_tensor(names[0]), source.entries.dtype(names[0]))
    cause = f"the file must contain exactly one plain array to feed {input_name}"
    raise CkptError(cause, where=source.location, hint="Save the array with numpy.save.")


def _open_graph(checkpoint: Checkpoint, graph_file: Location | None, signature: str | None) -> Graph:
    checkpoint.source.require_values()
    if graph_file is None:
        graph = graph_of(checkpoint.source, signature)
        if graph.values_in_file:
            return read_graph(checkpoint.source.location)
        return graph
    if checkpoint.source.holds_constants:
        raise CkptError(
            "this file is a graph, not a checkpoint",
            where=checkpoint.path,
            hint="Give the path of a checkpoint, or leave out --graph.",
        )
    return read_graph_file(graph_file)


def _as_array(value: object, dtype: DType) -> Array:
    """A scalar string is read as plain bytes, from which NumPy would make a fixed-width array."""
    return np.asarray(value, object if dtype.kind is Kind.STRING else None)
