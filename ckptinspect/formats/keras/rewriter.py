"""Stripped copies of Keras files: `.keras`, both HDF5 layouts, sharded weights and unzipped models."""

import json
import re
import shutil
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ckptinspect.errors import CkptError
from ckptinspect.formats.archive import Archive
from ckptinspect.formats.keras.copier import Copier
from ckptinspect.formats.keras.names import CONFIG_MEMBER, WEIGHTS_MEMBER
from ckptinspect.formats.keras.source import ArchiveSource, KerasSource, ShardedSource
from ckptinspect.formats.writers import Rewriter, names_a_folder
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.model.disk import Part
from ckptinspect.model.plan import Item
from ckptinspect.model.roles import INFERENCE_ROLES, OPTIMIZER_ROLES
from ckptinspect.model.variable import Variable, total_bytes
from ckptinspect.progress import Meter
from ckptinspect.rules import Rule
from ckptinspect.storage.atomic import copy_file, staged
from ckptinspect.storage.location import CHUNK_BYTES, LocalPath, PathLike
from ckptinspect.text import decode_text

_SHARDED_ENDING = ".weights.json"
# Keras picks its loader by these endings. Those in one row are the same to it.
_ENDINGS = ((".keras",), (".weights.h5",), (_SHARDED_ENDING,), (".h5", ".hdf5"))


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
            cause = "Keras loads an optimizer's variables all or none"
            raise CkptError(cause, where=self.checkpoint.path, hint="Change --keep.")

    def target(self, out: PathLike) -> Path:
        target = super().target(out)
        name = self.source.location.name
        endings = _endings_of(name)
        if endings and not names_a_folder(out) and _endings_of(target.name) != endings:
            raise CkptError(
                "Keras tells formats by their names", where=target, hint=f"Give one that ends as {name} does."
            )
        return target

    def write(self, out: Path, items: Sequence[Item], force: bool, meter: Meter) -> list[str]:
        source = self.source
        for problem in source.problems:
            if problem.rule is Rule.OUTSIDE_REFERENCE:
                raise CkptError(f"{problem} A copy would lack them, so none is made.")
        copier = Copier(source, items, meter)
        has_config_beside = any(file.part is Part.CONFIG for file in source.files)
        if isinstance(source, ShardedSource):
            self._write_shards(out, copier, force)
        elif has_config_beside and out.name == WEIGHTS_MEMBER:
            self._write_folder(out, copier, force)
        else:
            with staged(out, force=force, inputs=source.inputs) as path:
                if isinstance(source, ArchiveSource):
                    self._write_archive(path, source.archive, copier)
                else:
                    copier.copy(source.stores[0], path)
        return self._notes(copier)

    def _notes(self, copier: Copier) -> list[str]:
        record = self.source.record
        notes = []
        if copier.drops_optimizer and record.training_config is not None:
            notes.append("It loads uncompiled; compile() it afterwards.")
        if copier.drops_optimizer and not record.is_legacy:
            notes.append("Call load_weights before compile(), or Keras looks for the optimizer.")
        if any(weight.name not in copier.items for weight in self.checkpoint.with_role(*INFERENCE_ROLES)):
            option = "by_name=True" if record.is_legacy else "skip_mismatch=True"
            notes.append(f"A model with the excluded layers loads it with {option}.")
        return notes

    def _write_archive(self, path: Path, archive: Archive, copier: Copier) -> None:
        weights = path.with_name(f"{path.name}.weights")
        copier.copy(self.source.stores[0], weights)
        config = copier.amended_config()
        with zipfile.ZipFile(path, "w") as copy:
            for name, info in archive.members.items():
                member = zipfile.ZipInfo(name, info.date_time)
                member.external_attr = info.external_attr
                member.file_size = info.file_size
                if name == CONFIG_MEMBER and config is not None:
                    copy.writestr(member, config)
                    continue
                content = weights.open("rb") if name == WEIGHTS_MEMBER else archive.open(name)
                with content as original, copy.open(member, "w") as file:
                    shutil.copyfileobj(original, file, CHUNK_BYTES)
        weights.unlink()

    def _write_folder(self, out: Path, copier: Copier, force: bool) -> None:
        source = self.source
        folder = source.location.parent
        others = [file.location for file in source.files if file.part is not Part.DATA]
        companions = {Path(file.path_below(folder)).parts[0] for file in others}
        with staged(out, force=force, inputs=source.inputs, companions=companions) as path:
            copier.copy(source.stores[0], path)
            for file in others:
                copy_file(file, path.parent / file.path_below(folder))
            config = copier.amended_config()
            if config is not None:
                path.with_name(CONFIG_MEMBER).write_text(config, "utf-8")

    def _write_shards(self, out: Path, copier: Copier, force: bool) -> None:
        source = self.source
        if not out.name.endswith(_SHARDED_ENDING):
            cause = f"Keras finds sharded weights by a name that ends in {_SHARDED_ENDING}"
            raise CkptError(cause, where=out, hint="Use one.")
        stem = out.name.removesuffix(_SHARDED_ENDING)
        stores = [store for store in source.stores if copier.items.keys() & store.datasets.keys()] or source.stores[:1]
        new_names = {store.location.name: f"{stem}_{number:05d}.weights.h5" for number, store in enumerate(stores)}
        index = json.loads(decode_text(source.location.read()))
        index["weight_map"] = _amended_map(index["weight_map"], new_names, copier)
        if isinstance(index.get("metadata"), dict):
            index["metadata"]["total_size"] = total_bytes(item.variable for item in copier.items.values())
        shard_name = re.compile(rf"{re.escape(stem)}_\d{{5}}\.weights\.h5")
        old_shards = filter(shard_name.fullmatch, LocalPath(str(out.parent)).listing())
        with staged(out, force=force, inputs=source.inputs, companions=old_shards) as path:
            for store in stores:
                copier.copy(store, path.with_name(new_names[store.location.name]))
            path.write_text(json.dumps(index, indent=4), "utf-8")


def _endings_of(name: str) -> tuple[str, ...]:
    return next((endings for endings in _ENDINGS if name.endswith(endings)), ())


def _amended_map(original: Mapping[str, Any], new_names: Mapping[str, str], copier: Copier) -> dict[str, Any]:
    """Keras has given a group one shard in some releases, and a list of them in others."""
    amended: dict[str, Any] = {}
    for group, shards in original.items():
        is_one = isinstance(shards, str)
        names = [shards] if is_one else shards
        kept = [new_names[name] for name in names if name in new_names]
        if kept and copier.keeps_group(group.strip("/")):
            amended[group] = kept[0] if is_one else kept
    return amended
