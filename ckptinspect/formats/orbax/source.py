"""An opened Orbax checkpoint: the arrays of all its trees."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from ckptinspect.errors import DamagedError, ForeignError, damage_in
from ckptinspect.formats.orbax import file_names as names
from ckptinspect.formats.orbax.finder import tree_folders, unfinished_error
from ckptinspect.formats.orbax.records import (
    Leaf,
    LeafKind,
    TreePath,
    parse_object,
    promised_trees,
    read_object,
    read_tree,
)
from ckptinspect.formats.orbax.stores import FolderStore, OcdbtStore, inside, whole
from ckptinspect.formats.orbax.zarr import ZarrArray
from ckptinspect.model.disk import Part, StoredFile
from ckptinspect.model.naming import SLASHES
from ckptinspect.model.problem import Problem
from ckptinspect.model.recorded import RecordedText
from ckptinspect.model.source import Source
from ckptinspect.model.style import Style
from ckptinspect.model.table import Entry
from ckptinspect.rules import Rule
from ckptinspect.storage.location import CHUNK_BYTES, Location

if TYPE_CHECKING:
    from ckptinspect.model.dtypes import Array

_KERAS_CONFIG_ITEM = "model_config"
# The files that hold the user's own text. `metadata` is that of a JSON item.
_TEXT_FILES = (names.COMMIT_MARK, names.CHECKPOINT_METADATA, names.STRINGS, "metadata")


class OrbaxSource(Source):
    """A tensor's name is its path in the tree, after the name of its item if the checkpoint has items."""

    format = "orbax"
    description = "checkpoint in Orbax's format"
    loader = "orbax.checkpoint"
    framing = Part.INDEX
    style = Style.OPTAX
    graph_advice = "Use `ckptinspect export` to get its weights."

    def __init__(self, folder: Location) -> None:
        super().__init__(folder)
        self.naming = SLASHES
        self.items: list[str] = []
        # The leaf of each tensor. Its path starts with the item.
        self.leaves: dict[str, Leaf] = {}
        self.empty_paths: list[TreePath] = []
        self._arrays: dict[str, ZarrArray] = {}
        self._repeats: Counter[str] = Counter()
        self._found: dict[str, Location] = {}
        self._last_slab: tuple[str, int, Array] | None = None
        if names.UNFINISHED.search(folder.name):
            raise unfinished_error(folder)
        self._read_step()
        for item in self.items:
            self._read_tree(inside(folder, item), (item,))
        if not self.items:
            self._read_tree(folder, ())
        self._count_files()

    def _read_step(self) -> None:
        folder = self.location
        file = folder.child(names.CHECKPOINT_METADATA)
        record = read_object(file) if file.is_file() else {}
        # A bucket cannot rename a folder, so there a save is written under its final name.
        is_uncommitted = "commit_timestamp_nsecs" in record and record["commit_timestamp_nsecs"] is None
        if is_uncommitted and not folder.child(names.COMMIT_MARK).is_file():
            raise unfinished_error(folder)
        self._note_records(folder)
        if folder.child(names.TREE_METADATA).is_file():
            return
        self.items = sorted({*promised_trees(record), *tree_folders(folder)})
        if not self.items and isinstance(record.get("item_handlers"), dict):
            raise ForeignError("is an Orbax checkpoint that does not contain a tree of arrays", "Orbax", where=folder)

    def _read_tree(self, folder: Location, item: TreePath) -> None:
        tree = read_tree(folder.child(names.TREE_METADATA))
        self._note_records(folder)
        kinds = {leaf.kind for leaf in tree.leaves}
        if LeafKind.AGGREGATED in kinds:
            cause = "is an early Orbax checkpoint that keeps some arrays in a msgpack file"
            raise ForeignError(cause, "Orbax", where=folder, hint="Restore it with Orbax, and save it again.")
        self.empty_paths += [item + leaf.path for leaf in tree.leaves if leaf.kind is LeafKind.EMPTY]
        stored = [leaf for leaf in tree.leaves if leaf.kind in (LeafKind.ARRAY, LeafKind.NUMBER)]
        if not stored:
            return
        is_packed = tree.uses_ocdbt or folder.child(names.MANIFEST).is_file()
        store = OcdbtStore(folder) if is_packed else FolderStore(folder)
        name_of_key: dict[str, str] = {}
        for leaf in stored:
            key = ".".join(leaf.path)
            name = self._unused_name("/".join(item + leaf.path))
            with self._naming_damage(name):
                self._add(name, ZarrArray(store, key, tree.uses_zarr3))
            self.leaves[name] = leaf._replace(path=item + leaf.path)
            first = name_of_key.setdefault(key, name)
            if first != name:
                message = f"{self.location}: {first} and {name} were saved under the same key, so one of them is lost."
                self.add_loss(Problem(Rule.BAD_ENTRY, message, (first, name), "Rename one, and save it again."))
        self._found.update({file.path: file for file in store.files.values()})

    def _unused_name(self, path: str) -> str:
        """A key may contain a slash, so two paths can produce the same name."""
        name = path
        while name in self.entries:
            self._repeats[path] += 1
            name = f"{path}#{self._repeats[path] + 1}"
        return name

    def _add(self, name: str, array: ZarrArray) -> None:
        stored_bytes = None
        try:
            stored_bytes = array.stored_bytes()
        except DamagedError as error:
            self.add_loss(Problem(error.rule, f"{error.where}: {error.cause}.", (name,), error.hint or ""))
        self.entries.add(name, self.entries.type_of(array.dtype, array.shape), stored_bytes=stored_bytes)
        self._arrays[name] = array

    @contextmanager
    def _naming_damage(self, name: str) -> Iterator[None]:
        with damage_in(f"{self.location}: {name}"):
            yield

    def _note_records(self, folder: Location) -> None:
        """They are asked for by name, since a web server lists nothing."""
        first_process = folder.child(names.ARRAY_METADATA_FOLDER).child("process_0")
        for file in (*map(folder.child, sorted(names.RECORDS)), first_process):
            self._found[file.path] = file

    def _count_files(self) -> None:
        for place, members in self.location.walk():
            for name, info in list(members.items()):
                child = place.child(name)
                if not info.is_dir:
                    self._found.setdefault(child.path, child)
                elif not child.identity.startswith(self.location.identity):
                    # What a link to another folder leads to is not stored here.
                    del members[name]
        for _, file in sorted(self._found.items()):
            if file.is_file():
                self.files.append(StoredFile(file, file.size, _part_of(file)))

    def was_saved_with_it(self, file: Location) -> bool:
        """The files of an item that is not a tree, such as a config or a data iterator."""
        item, _, rest = file.path_below(self.location).partition("/")
        if not rest or item in self.items:
            return False
        record = self.location.child(names.CHECKPOINT_METADATA)
        handlers = read_object(record).get("item_handlers") if record.is_file() else None
        return isinstance(handlers, dict) and item in handlers

    def read_elements(self, entry: Entry, start: int, stop: int) -> Iterator[bytes]:
        is_partial = stop - start < entry.elements
        step = CHUNK_BYTES // entry.dtype.width
        while start < stop:
            first, slab = self._slab_at(entry.name, start)
            if is_partial:
                # A slice is read in many small ranges, and each would decode the same chunks.
                self._last_slab = (entry.name, first, slab)
            end = min(stop, first + len(slab))
            for position in range(start, end, step):
                yield slab[position - first : min(position + step, end) - first].tobytes()
            start = end
            del slab

    def _slab_at(self, name: str, element: int) -> tuple[int, Array]:
        last = self._last_slab
        if last is not None:
            last_name, first, slab = last
            if last_name == name and first <= element < first + len(slab):
                return first, slab
        with self._naming_damage(name):
            return self._arrays[name].slab_at(element)

    def release(self) -> None:
        self._last_slab = None

    def check_layout(self) -> Iterator[Problem]:
        """Orbax reads these JSON files when it restores, though a listing does not need them."""
        for file in self.files:
            place = file.location
            if place.name in (names.SHARDING, names.STRINGS) or place.parent.name == names.ARRAY_METADATA_FOLDER:
                try:
                    read_object(place)
                except DamagedError as error:
                    yield Problem(error.rule, f"{place}: {error.cause}.", fix=error.hint or "")

    def recorded_texts(self) -> Iterator[RecordedText]:
        for file in self.files:
            if file.location.name in _TEXT_FILES:
                name = file.location.path.removeprefix(self.location.path).lstrip("/\\")
                yield RecordedText(name, "", whole(file.location).read_record().decode(errors="replace"))

    def model_configs(self) -> list[Any]:
        if _KERAS_CONFIG_ITEM not in self.items:
            return []
        file = self.location.child(_KERAS_CONFIG_ITEM).child(names.STRINGS)
        config = read_object(file).get("config") if file.is_file() else None
        with damage_in(file):
            return [parse_object(config)] if isinstance(config, str) else []


def _part_of(file: Location) -> Part:
    if file.name in names.RECORDS or file.parent.name == names.ARRAY_METADATA_FOLDER:
        return Part.INDEX
    return Part.DATA if names.is_own_file(file.name) else Part.OTHER
