"""Stripped copies of PyTorch checkpoints: one file, or shards with their index."""

import json
import re
from collections.abc import Sequence, Set
from pathlib import Path

from ckptinspect.errors import CkptError
from ckptinspect.formats.folder_copy import files_beside
from ckptinspect.formats.torch.containers import Container
from ckptinspect.formats.torch.copies import ContainerCopy
from ckptinspect.formats.torch.source import TorchSource
from ckptinspect.formats.torch.walk import Via
from ckptinspect.formats.writers import LeftOut, Rewriter, has_no_suffix, names_a_folder
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.model.plan import Item
from ckptinspect.model.roles import Role
from ckptinspect.progress import Meter
from ckptinspect.storage.atomic import output_path, staged
from ckptinspect.storage.location import LocalPath, PathLike
from ckptinspect.text import decode_text, some_of
from ckptinspect.values.output import OutputValues

_INDEX_ENDING = ".bin.index.json"


class TorchRewriter(Rewriter):
    """Each file keeps its container, and everything in its pickle that is not dropped."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        assert isinstance(checkpoint.source, TorchSource)
        self.source = checkpoint.source

    def keys_that_go_with(self, averages: Set[str]) -> set[str]:
        """The counters of an averaged copy of the model. Left behind, they would pass for that copy."""
        counters = {variable.name for variable in self.checkpoint.with_role(Role.BOOKKEEPING)}
        others = self.source.held.keys() - averages - counters
        averaged_scopes = _scopes_of(averages) - _scopes_of(others)
        steps = {name: held.found.path[-1] for name, held in self.source.held.items() if held.found.path}
        state_dicts = {id(steps[name].parent) for name in averages}
        return {
            name
            for name in counters
            if _scopes_of({name}) & averaged_scopes
            and (steps[name].via is Via.BUFFER or id(steps[name].parent) in state_dicts)
        }

    def target(self, out: PathLike) -> Path:
        target = super().target(out)
        if names_a_folder(out):
            return target
        if not self.source.is_sharded:
            if target.name.endswith(".index.json"):
                cause = "this name is for a shard index, but the input is a single file"
                raise CkptError(cause, where=target, hint="Use a name that ends in .pt or .bin.")
        elif has_no_suffix(target):
            return output_path(out) / self.source.location.name
        elif not target.name.endswith(_INDEX_ENDING):
            hint = f"Use a folder, or a name that ends in {_INDEX_ENDING}."
            raise CkptError("this name cannot be used for PyTorch shards", where=target, hint=hint)
        return target

    def left_out(self, out: Path | None, items: Sequence[Item]) -> list[LeftOut]:
        copies = self._copies(items, OutputValues(self.source, Meter(None, 0)))
        left_out = [part for copy in copies.values() for part in copy.left_out]
        if self.source.is_sharded or self.source.location.sibling("config.json").is_file():
            left_out += files_beside(self.source, out)
        return left_out

    def write(self, out: Path, items: Sequence[Item], values: OutputValues, force: bool) -> list[str]:
        copies = self._copies(items, values)
        names = self._shard_names(out, list(copies)) if self.source.is_sharded else dict.fromkeys(copies, out.name)
        companions = sorted({*names.values(), *_earlier_shards(out)})
        with staged(out, force=force, inputs=values.inputs, companions=companions) as path:
            for container, copy in copies.items():
                copy.write(path.with_name(names[container]))
            if self.source.is_sharded:
                path.write_text(self._amended_index(items, values, names), "utf-8")
        lingering = [name for copy in copies.values() for name in copy.lingering()]
        return (
            [
                f"The bytes of {some_of(lingering)} remain in the file, "
                "because tensors that are kept share the same storage."
            ]
            if lingering
            else []
        )

    def _copies(self, items: Sequence[Item], values: OutputValues) -> dict[Container, ContainerCopy]:
        """A shard that loses all its tensors is left out."""
        held: dict[Container, list[Item]] = {container: [] for container in self.source.containers}
        for item in items:
            held[self.source.held[item.variable.name].container].append(item)
        return {
            container: ContainerCopy(container, kept, values)
            for container, kept in held.items()
            if kept or not container.tensors
        }

    def _shard_names(self, out: Path, shards: list[Container]) -> dict[Container, str]:
        names = {shard: shard.location.name for shard in shards}
        if out.name == self.source.location.name and len(set(names.values())) == len(self.source.containers):
            return names
        stem = out.name.removesuffix(_INDEX_ENDING)
        return {shard: f"{stem}-{number:05d}-of-{len(shards):05d}.bin" for number, shard in enumerate(shards, 1)}

    def _amended_index(self, items: Sequence[Item], values: OutputValues, names: dict[Container, str]) -> str:
        index = json.loads(decode_text(self.source.location.read()))
        index["weight_map"] = {item.name: names[self.source.held[item.variable.name].container] for item in items}
        totals = index.get("metadata")
        if isinstance(totals, dict) and len(items) < len(self.source.entries):
            if "total_size" in totals:
                totals["total_size"] = sum(item.variable.elements * values.dtype(item).width for item in items)
            if "total_parameters" in totals:
                totals["total_parameters"] = sum(item.variable.elements for item in items)
        return json.dumps(index, indent=2)


def _scopes_of(names: Set[str]) -> set[str]:
    return {name[: separator.start()] for name in names for separator in re.finditer("[./]", name)}


def _earlier_shards(out: Path) -> list[str]:
    """Those of an index that the copy replaces."""
    if not out.name.endswith(_INDEX_ENDING):
        return []
    shard_name = re.compile(rf"{re.escape(out.name.removesuffix(_INDEX_ENDING))}-\d{{5}}-of-\d{{5}}\.bin")
    return list(filter(shard_name.fullmatch, LocalPath(str(out.parent)).listing()))
