"""Stripped copies of Keras files: `.keras`, both HDF5 layouts, sharded weights, unzipped models and presets."""

import json
import re
import shutil
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ckptinspect.errors import CkptError
from ckptinspect.formats.archive import Archive
from ckptinspect.formats.folder_copy import FolderCopy, files_beside
from ckptinspect.formats.keras.containers import ArchiveSource
from ckptinspect.formats.keras.copier import Copier
from ckptinspect.formats.keras.hdf5 import Hdf5File
from ckptinspect.formats.keras.names import CONFIG_MEMBER, WEIGHTS_MEMBER
from ckptinspect.formats.keras.preset import PresetSource
from ckptinspect.formats.keras.preset_finder import SHARD_INDEX, TASK_WEIGHTS, is_preset_file
from ckptinspect.formats.keras.separators import repair_separators
from ckptinspect.formats.keras.source import KerasSource
from ckptinspect.formats.keras.suffixes import SHARDED_ENDING, endings_of
from ckptinspect.formats.writers import LeftOut, Rewriter, has_no_suffix, names_a_folder
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.model.disk import Part
from ckptinspect.model.plan import Item
from ckptinspect.model.roles import INFERENCE_ROLES, OPTIMIZER_ROLES
from ckptinspect.model.variable import Variable, total_bytes
from ckptinspect.rules import Rule
from ckptinspect.storage.atomic import output_path, staged
from ckptinspect.storage.location import CHUNK_BYTES, LocalPath, Location, PathLike
from ckptinspect.text import decode_text
from ckptinspect.values.output import OutputValues


class KerasRewriter(Rewriter):
    """The copy is of the same kind as the original."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        assert isinstance(checkpoint.source, KerasSource)
        self.source = checkpoint.source

    def check_loadable(self, dropped: Sequence[Variable]) -> None:
        weights = [variable for variable in dropped if variable.role in INFERENCE_ROLES]
        if weights and self.source.record.model_config is not None:
            raise self.would_not_load(weights)
        dropped_state = [variable for variable in dropped if variable.role in OPTIMIZER_ROLES]
        if 0 < len(dropped_state) < len(self.checkpoint.rows_with_role(*OPTIMIZER_ROLES)):
            cause = "Keras cannot load only some of an optimizer's variables"
            raise CkptError(
                cause, where=self.checkpoint.path, hint="Change --keep so that it matches all of them or none."
            )

    def other_suffixes(self) -> tuple[str, ...]:
        return endings_of(self.source.location.name)

    def target(self, out: PathLike) -> Path:
        source = self.source
        target = super().target(out)
        if names_a_folder(out):
            return target
        name = source.location.name
        is_several_files = source.index is not None or source.folder is not None
        if is_several_files and has_no_suffix(target):
            return target / name
        endings = endings_of(name)
        if endings and endings_of(target.name) != endings:
            raise CkptError(
                "Keras detects the format from the file name",
                where=target,
                hint=f"Use a name with the same ending as {name}.",
            )
        return target

    def left_out(self, out: Path | None, items: Sequence[Item]) -> list[LeftOut]:
        source = self.source
        for problem in source.problems:
            if problem.rule is Rule.OUTSIDE_REFERENCE and out is not None:
                raise CkptError(f"{problem} They would be missing from the copy, so no copy was written.")
        return self._files_left_out(out) + Copier(source, items).lost_links()

    def _files_left_out(self, out: Path | None) -> list[LeftOut]:
        source = self.source
        if source.index is not None:
            return files_beside(source, out)
        if source.folder is None:
            return []
        if out is None or out.name == WEIGHTS_MEMBER:
            return self._other_files(out.parent if out else None).left_out
        reason = "the output is a weights file; use a folder as the output to keep it"
        others = FolderCopy(source.folder, None, known=source.inputs, rewritten=[source.location], dropped={})
        return [LeftOut(name, reason) for name in sorted(others.top_names())] + others.left_out

    def _other_files(self, out: Path | None) -> FolderCopy:
        source = self.source
        assert source.folder is not None
        if not source.knows_its_assets:
            cause = "the server does not list this folder, and the model may have assets whose names are unknown"
            raise CkptError(cause, where=source.folder, hint="Download the folder, and strip the local copy.")
        weights = [file.location for file in source.files if file.part in (Part.DATA, Part.INDEX)]
        return FolderCopy(source.folder, out, known=source.inputs, rewritten=weights, dropped=self._unused_files())

    def _unused_files(self) -> dict[str, str]:
        """Why each file of the folder that must not be copied stays behind, by its path."""
        return {}

    def write(self, out: Path, items: Sequence[Item], values: OutputValues, force: bool) -> list[str]:
        source = self.source
        copier = Copier(source, items)
        notes = self._notes(copier)
        if source.index is not None:
            if not out.name.endswith(SHARDED_ENDING):
                cause = f"Keras loads sharded weights only from a name that ends in {SHARDED_ENDING}"
                raise CkptError(cause, where=out, hint="Use a name with that ending.")
            with staged(out, force=force, inputs=values.inputs, companions=_shards_of(out)) as path:
                _write_shards(path, source.index, source.stores, copier, values)
        elif source.folder is not None and out.name == WEIGHTS_MEMBER:
            notes += self._write_folder(out, copier, values, force)
        else:
            with staged(out, force=force, inputs=values.inputs) as path:
                if isinstance(source, ArchiveSource):
                    self._write_archive(path, source.archive, copier, values)
                else:
                    self._copy(copier, path, values)
        return notes

    def _copy(self, copier: Copier, path: Path, values: OutputValues) -> None:
        store = self.source.stores[0]
        copier.copy(store, path, values)
        if not self.source.record.is_legacy:
            repair_separators(store, path)

    def _notes(self, copier: Copier) -> list[str]:
        record = self.source.record
        notes = []
        if any(problem.rule is Rule.WINDOWS_SEPARATORS for problem in self.source.problems):
            notes.append("The copy has '/' in the names of its groups, as Keras expects.")
        if copier.drops_optimizer and record.training_config is not None:
            notes.append("The model loads uncompiled. Call compile() after loading if you need it.")
        if copier.drops_optimizer and not record.is_legacy:
            notes.append("Call load_weights before compile(), or Keras will look for the optimizer state.")
        if any(weight.name not in copier.items for weight in self.checkpoint.with_role(*INFERENCE_ROLES)):
            option = "by_name=True" if record.is_legacy else "skip_mismatch=True"
            notes.append(f"To load it into a model that has the excluded layers, use {option}.")
        return notes

    def _write_archive(self, path: Path, archive: Archive, copier: Copier, values: OutputValues) -> None:
        weights = path.with_name(f"{path.name}.weights")
        self._copy(copier, weights, values)
        config = copier.amended_config()
        with zipfile.ZipFile(path, "w") as copy:
            copy.comment = archive.comment
            for name, info in archive.members.items():
                member = zipfile.ZipInfo(name, info.date_time)
                member.external_attr = info.external_attr
                member.compress_type = info.compress_type
                member.file_size = info.file_size
                if name == CONFIG_MEMBER and config is not None:
                    copy.writestr(member, config)
                    continue
                content = weights.open("rb") if name == WEIGHTS_MEMBER else archive.open(name)
                with content as original, copy.open(member, "w") as file:
                    shutil.copyfileobj(original, file, CHUNK_BYTES)
        weights.unlink()

    def _write_folder(self, out: Path, copier: Copier, values: OutputValues, force: bool) -> list[str]:
        others = self._other_files(out.parent)
        others.check_subfolders(out.parent)
        inputs = [*values.inputs, *others.files]
        with staged(out, force=force, inputs=inputs, companions=sorted(others.top_names()), folder=True) as path:
            self._copy(copier, path, values)
            others.write(path.parent)
            config = copier.amended_config()
            if config is not None:
                path.with_name(CONFIG_MEMBER).write_text(config, "utf-8")
        return others.notes()


class PresetRewriter(KerasRewriter):
    """The copy is a folder. A preset's configs have no compile settings, so they go across as they are."""

    def target(self, out: PathLike) -> Path:
        target = output_path(out)
        # The path of a preset's weights file means the whole preset, even as an output.
        if target.name in (WEIGHTS_MEMBER, SHARD_INDEX) and not names_a_folder(out):
            return output_path(target.parent)
        if endings_of(target.name) and not names_a_folder(out):
            raise CkptError(
                "this is a file name, but a preset is a folder", where=target, hint="Use a folder as the output."
            )
        return target

    def _files_left_out(self, out: Path | None) -> list[LeftOut]:
        return self._other_files(out).left_out

    def _unused_files(self) -> dict[str, str]:
        folder = self.source.location
        used = {file.location.name for file in self.source.files if file.part is not Part.OTHER}
        unused = [name for name in folder.listing() if is_preset_file(name) and name not in used]
        return {
            folder.child(name).path: "it is left over from an earlier save, and from_preset does not read it"
            for name in unused
        }

    def write(self, out: Path, items: Sequence[Item], values: OutputValues, force: bool) -> list[str]:
        source = self.source
        copier = Copier(source, items)
        others = self._other_files(out)
        others.check_subfolders(out)
        backbone = [store for store in source.stores if not store.prefix]
        main_name = WEIGHTS_MEMBER if source.index is None else SHARD_INDEX
        # No file of an earlier preset may stay: its head would be loaded onto this backbone.
        companions = {*others.top_names(), *filter(is_preset_file, LocalPath(str(out)).listing())} - {main_name}
        inputs = [*values.inputs, *others.files]
        with staged(out / main_name, force=force, inputs=inputs, companions=sorted(companions), folder=True) as path:
            if source.index is None:
                self._copy(copier, path, values)
            else:
                _write_shards(path, source.index, backbone, copier, values)
            for store in source.stores:
                if store.prefix:
                    copier.copy(store, path.with_name(TASK_WEIGHTS), values)
                    repair_separators(store, path.with_name(TASK_WEIGHTS))
            others.write(path.parent)
        return ["Load the folder with from_preset.", *others.notes()]


def rewriter_for(checkpoint: Checkpoint) -> KerasRewriter:
    return PresetRewriter(checkpoint) if isinstance(checkpoint.source, PresetSource) else KerasRewriter(checkpoint)


def _shards_of(index: Path) -> list[str]:
    """The files that would be taken for the shards of an index at this path."""
    shard_name = re.compile(rf"{re.escape(index.name.removesuffix(SHARDED_ENDING))}_\d{{5}}\.weights\.h5")
    return list(filter(shard_name.fullmatch, LocalPath(str(index.parent)).listing()))


def _write_shards(path: Path, original: Location, stores: list[Hdf5File], copier: Copier, values: OutputValues) -> None:
    """Write the index at `path`, and beside it the shards that still hold something."""
    stem = path.name.removesuffix(SHARDED_ENDING)
    stores = [store for store in stores if copier.keeps_some_of(store)] or stores[:1]
    new_names = {store.location.name: f"{stem}_{number:05d}.weights.h5" for number, store in enumerate(stores)}
    index = json.loads(decode_text(original.read()))
    groups = {store.location.name: _groups_with_values(store, copier) for store in stores}
    index["weight_map"] = _amended_map(index["weight_map"], new_names, groups)
    if isinstance(index.get("metadata"), dict):
        keys = {key for store in stores for key in store.datasets}
        index["metadata"]["total_size"] = total_bytes(copier.items[key].variable for key in keys & copier.items.keys())
    for store in stores:
        shard = path.with_name(new_names[store.location.name])
        copier.copy(store, shard, values)
        repair_separators(store, shard)
    path.write_text(json.dumps(index, indent=4), "utf-8")


def _groups_with_values(store: Hdf5File, copier: Copier) -> set[str]:
    """Those of the store's copy."""
    lost = {link.name for link in copier.lost_links()}
    keys = (store.datasets.keys() & copier.items.keys()) | (store.links.keys() - lost)
    return keys | {key.rpartition("/")[0] for key in keys}


def _amended_map(
    original: Mapping[str, Any], new_names: Mapping[str, str], groups: Mapping[str, set[str]]
) -> dict[str, Any]:
    """Keras has given a group one shard in some releases, and a list of them in others."""
    amended: dict[str, Any] = {}
    for group, shards in original.items():
        is_one = isinstance(shards, str)
        names = [shards] if is_one else shards
        kept = [new_names[name] for name in names if group.strip("/") in groups.get(name, ())]
        if kept:
            amended[group.replace("\\", "/")] = kept[0] if is_one else kept
    return amended
