"""Stripped copies of safetensors and `.npz` files. Values go across as bytes, so no type needs to be understood."""

import json
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from ckptinspect.errors import CkptError
from ckptinspect.formats.arrays.exporters import (
    NpzExporter,
    SafetensorsExporter,
    member_name,
    write_npy,
    write_safetensors,
)
from ckptinspect.formats.arrays.numpy_files import NpzSource
from ckptinspect.formats.arrays.safetensors import SafetensorsSource
from ckptinspect.formats.folder_copy import files_beside
from ckptinspect.formats.writers import LeftOut, Rewriter, has_no_suffix, names_a_folder
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.model.plan import Item
from ckptinspect.model.variable import total_bytes
from ckptinspect.storage.atomic import output_path, staged
from ckptinspect.storage.location import LocalPath, PathLike
from ckptinspect.text import decode_text, some_of
from ckptinspect.values.output import OutputValues

_FILE_ENDING = ".safetensors"
_INDEX_ENDING = ".index.json"


class NpzRewriter(Rewriter):
    """Each member keeps its compression and its place, and unless its values are new, its header and its bytes."""

    def write(self, out: Path, items: Sequence[Item], values: OutputValues, force: bool) -> list[str]:
        source = self.checkpoint.source
        assert isinstance(source, NpzSource)
        safe_name = NpzExporter().stored_name
        in_order = sorted(items, key=lambda item: source.member_info(item.variable.name).header_offset)
        with staged(out, force=force, inputs=values.inputs) as path, zipfile.ZipFile(path, "w") as archive:
            archive.comment = source.archive.comment
            new = values.read([item for item in in_order if values.is_new(item)])
            for item in in_order:
                original = source.member_info(item.key)
                member = zipfile.ZipInfo(member_name(safe_name(item.name)), original.date_time)
                member.compress_type = original.compress_type
                member.external_attr = original.external_attr
                with archive.open(member, "w", force_zip64=True) as file:
                    if values.is_new(item):
                        write_npy(file, values, *next(new))
                    else:
                        file.writelines(_stored_member(source, item, values))
                        values.meter.add(item.variable.bytes or 0)
        escaped = [safe_name(item.name) for item in items if safe_name(item.name) != item.name]
        return [f"Names that are not safe paths are percent-encoded: {some_of(escaped)}."] if escaped else []


def _stored_member(source: NpzSource, item: Item, values: OutputValues) -> Iterator[bytes]:
    key = item.key
    chunks = source.member_chunks(key)
    return values.watched(item, chunks, big_endian=source.is_big_endian(key), header_bytes=source.header_bytes(key))


class SafetensorsRewriter(Rewriter):
    """Shards stay shards, each with its own metadata, unless the output is named as one file."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        assert isinstance(checkpoint.source, SafetensorsSource)
        self.source = checkpoint.source

    def target(self, out: PathLike) -> Path:
        target = super().target(out)
        if names_a_folder(out):
            return target
        if not self.source.is_sharded:
            if target.name.endswith(_INDEX_ENDING):
                cause = "this name is for a shard index, but the input is a single file"
                raise CkptError(cause, where=target, hint=f"Use a name that ends in {_FILE_ENDING}.")
            return target
        if has_no_suffix(target):
            return output_path(out) / self.source.location.name
        if not target.name.endswith((_FILE_ENDING, _INDEX_ENDING)):
            hint = f"Use a folder, or a name that ends in {_FILE_ENDING}{_INDEX_ENDING}."
            raise CkptError("this name cannot be used for sharded safetensors", where=target, hint=hint)
        return target

    def _joins_shards(self, out: Path | None) -> bool:
        return self.source.is_sharded and out is not None and out.name.endswith(_FILE_ENDING)

    def left_out(self, out: Path | None, items: Sequence[Item]) -> list[LeftOut]:
        source = self.source
        # A config marks the folder as one model's, as the Hugging Face libraries lay it out.
        is_in_a_model_folder = source.is_sharded or source.location.sibling("config.json").is_file()
        left_out = files_beside(source, out) if is_in_a_model_folder else []
        if self._joins_shards(out):
            left_out.append(LeftOut(source.location.name, "the shards are joined into one file"))
            for key in source.disputed_metadata():
                left_out.append(
                    LeftOut(f"metadata '{key}'", "the shards have different values, and only the first is kept")
                )
        return left_out

    def write(self, out: Path, items: Sequence[Item], values: OutputValues, force: bool) -> list[str]:
        exporter = SafetensorsExporter()
        for item in items:
            if exporter.obstacle(values, item):
                raise CkptError(f"safetensors does not allow the tensor name {item.name}", where=self.checkpoint.path)
        if self.source.is_sharded and not self._joins_shards(out):
            self._write_shards(out, values, items, force)
        else:
            exporter.write(out, values, items, force)
        return []

    def _write_shards(self, out: Path, values: OutputValues, items: Sequence[Item], force: bool) -> None:
        source = self.source
        by_shard: dict[str, list[Item]] = defaultdict(list)
        for item in items:
            by_shard[item.variable.shard or ""].append(item)
        stem = out.name.removesuffix(_INDEX_ENDING).removesuffix(_FILE_ENDING)
        keeps_names = out.name == source.location.name and by_shard.keys() == source.metadata.keys()
        new_names = {}
        for number, shard in enumerate(sorted(by_shard), 1):
            new_names[shard] = shard if keeps_names else f"{stem}-{number:05d}-of-{len(by_shard):05d}{_FILE_ENDING}"
        shard_name = re.compile(rf"{re.escape(stem)}-\d{{5}}-of-\d{{5}}\.safetensors")
        companions = {*new_names.values(), *filter(shard_name.fullmatch, LocalPath(str(out.parent)).listing())}
        index = self._amended_index(items, new_names)
        with staged(out, force=force, inputs=values.inputs, companions=sorted(companions)) as path:
            for shard, shard_items in by_shard.items():
                write_safetensors(path.with_name(new_names[shard]), values, shard_items, source.metadata[shard])
            path.write_text(index, "utf-8")

    def _amended_index(self, items: Sequence[Item], new_names: dict[str, str]) -> str:
        index = json.loads(decode_text(self.source.location.read()))
        index["weight_map"] = {item.name: new_names[item.variable.shard or ""] for item in items}
        totals = index.get("metadata")
        if isinstance(totals, dict) and len(items) < len(self.source.entries):
            if "total_size" in totals:
                totals["total_size"] = total_bytes(item.variable for item in items)
            if "total_parameters" in totals:
                totals["total_parameters"] = sum(item.variable.elements for item in items)
        return json.dumps(index, indent=2)
