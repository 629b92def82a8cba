"""A copy of a Hugging Face folder without its training state."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence, Set
from pathlib import Path

from ckptinspect.classify.inventory import classify
from ckptinspect.errors import CkptError
from ckptinspect.formats.arrays.exporters import write_safetensors
from ckptinspect.formats.arrays.rewriters import SafetensorsRewriter
from ckptinspect.formats.arrays.safetensors import SafetensorsSource
from ckptinspect.formats.folder_copy import FolderCopy
from ckptinspect.formats.huggingface import layout
from ckptinspect.formats.huggingface.source import FolderSource, Member, format_of_weights, read_json
from ckptinspect.formats.torch.rewriter import TorchRewriter
from ckptinspect.formats.writers import LeftOut, Rewriter, names_a_folder, not_replaceable
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.model.plan import Item
from ckptinspect.model.variable import Variable, total_bytes
from ckptinspect.storage.atomic import output_path, staged
from ckptinspect.storage.location import LocalPath, PathLike
from ckptinspect.text import some_of
from ckptinspect.values.output import OutputValues

_TRAINING_ONLY = "only training needs it"
# What DeepSpeed and FSDP add to a checkpoint, to resume from.
_DISTRIBUTED_STATE = re.compile(
    r"global_step\d+|latest|zero_to_fp32\.py|optimizer_\d+|pytorch_model_fsdp(?:_\d+|\.bin)"
)
_EARLIER_STEP = re.compile(r"(?:tmp-)?checkpoint-\d+|last-checkpoint")


class FolderRewriter(Rewriter):
    """The output is a folder. One that is named as a file of weights gets only the weights."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        assert isinstance(checkpoint.source, FolderSource)
        self.source = checkpoint.source
        self._writes_folder = True

    @property
    def _weights(self) -> Member:
        if self.source.weights is None:
            raise CkptError(
                "the folder has no weights to copy", where=self.checkpoint.path, hint="Copy the whole folder."
            )
        return self.source.weights

    def _weights_rewriter(self) -> Rewriter:
        """That of the weights' own format, as if they had been given by name."""
        source = self._weights.source
        format = format_of_weights(source.location.name)
        checkpoint = classify(source, lambda ledger: format.evidence(source, ledger))
        return SafetensorsRewriter(checkpoint) if isinstance(source, SafetensorsSource) else TorchRewriter(checkpoint)

    def training_keys(self) -> set[str]:
        return {name for member in self.source.training.values() for name in member.names}

    def other_suffixes(self) -> tuple[str, ...]:
        format = format_of_weights(self._weights.source.location.name)
        return (*format.suffixes, *format.weak_suffixes)

    def check_loadable(self, dropped: Sequence[Variable]) -> None:
        names = {variable.name for variable in dropped}
        for file, member in self.source.training.items():
            if 0 < len(names.intersection(member.names)) < len(member.names):
                hint = f"To keep all of it, use --keep '{file}/*'."
                raise CkptError(f"cannot copy only a part of {file}", where=self.checkpoint.path, hint=hint)

    def target(self, out: PathLike) -> Path:
        self._writes_folder = names_a_folder(out) or not output_path(out).name.endswith(self.other_suffixes())
        return output_path(out) if self._writes_folder else self._weights_rewriter().target(out)

    def left_out(self, out: Path | None, items: Sequence[Item]) -> list[LeftOut]:
        if self.source.is_trainer and any(item.name != item.variable.name for item in items):
            hint = "Strip it first, or use `ckptinspect export --rename`."
            raise CkptError("`strip` cannot rename a Trainer's tensors", where=self.checkpoint.path, hint=hint)
        if self._writes_folder:
            return self._other_files(out, items).left_out
        if self._kept_files(items):
            raise CkptError(
                "--keep matches training state, so the output must be a folder",
                where=out,
                hint="Use a folder as the output.",
            )
        return self._weights_rewriter().left_out(out, self._as_stored(items))

    def _kept_files(self, items: Sequence[Item]) -> Set[str]:
        """The files of training state that `--keep` asks for."""
        kept = {item.variable.name for item in items}
        return {file for file, member in self.source.training.items() if not kept.isdisjoint(member.names)}

    def _other_files(self, out: Path | None, items: Sequence[Item]) -> FolderCopy:
        folder = self.source.location
        kept = self._kept_files(items)
        dropped = {}
        for name in {*folder.listing(), *(file.name for file in self.source.inputs)} - kept:
            if _is_for_training(name):
                dropped[folder.child(name).path] = _TRAINING_ONLY
            elif _EARLIER_STEP.fullmatch(name):
                dropped[folder.child(name).path] = "it is another checkpoint of the run"
        weights = [file.location for file in self._weights.source.files]
        return FolderCopy(folder, out, known=self.source.inputs, rewritten=weights, dropped=dropped)

    def _weight_items(self, items: Sequence[Item]) -> list[Item]:
        """Named as in the state dict. Their values still come from the folder."""
        names = set(self._weights.names)
        prefix = self._weights.prefix
        return [item._replace(name=item.name.removeprefix(prefix)) for item in items if item.variable.name in names]

    def _as_stored(self, items: Sequence[Item]) -> list[Item]:
        """For the rewriter of the weights' own format."""
        prefix = self._weights.prefix
        return [
            item._replace(
                key=item.key.removeprefix(prefix),
                variable=item.variable._replace(name=item.variable.name.removeprefix(prefix)),
            )
            for item in self._weight_items(items)
        ]

    def write(self, out: Path, items: Sequence[Item], values: OutputValues, force: bool) -> list[str]:
        if not self._writes_folder:
            return self._write_weights(out, items, values, force)
        weight_items = self._weight_items(items)
        if not weight_items:
            raise CkptError("no weights would be left", where=self.checkpoint.path, hint="Check --exclude.")
        others = self._other_files(out, items)
        present = LocalPath(str(out)).listing()
        is_input = LocalPath(str(out)).is_same(self.source.location)
        if not is_input and any(layout.is_state_file(name) and name not in others.top_names() for name in present):
            # The Trainer would resume from the new weights with the old optimizer.
            raise not_replaceable(out)
        others.check_subfolders(out)
        # Old weights under another name could be loaded in place of the new ones.
        old_weights = [name for name in present if name in layout.WEIGHTS or layout.index_of_shard(name)]
        weights = self._weights.source
        names = {*others.top_names(), *old_weights, *(file.location.name for file in weights.files)}
        inputs = [*values.inputs, *others.files]
        notes = others.notes() + self._missing_note(weight_items)
        with staged(
            out / weights.location.name, force=force, inputs=inputs, companions=sorted(names), folder=True
        ) as path:
            others.write(path.parent)
            if isinstance(weights, SafetensorsSource):
                self._write_safetensors(path, weights, weight_items, values)
            else:
                notes += self._write_weights(path, items, values, force=False)
        return notes

    def _missing_note(self, items: Sequence[Item]) -> list[str]:
        written = {item.name for item in items}
        missing = [key for key in self._weights.source.entries if key not in written]
        return (
            [f"The loader will initialize these missing weights with new values: {some_of(missing)}."]
            if missing
            else []
        )

    def _write_safetensors(
        self, path: Path, weights: SafetensorsSource, items: Sequence[Item], values: OutputValues
    ) -> None:
        by_shard: dict[str, list[Item]] = defaultdict(list)
        for item in items:
            by_shard[item.variable.shard or path.name].append(item)
        for shard, shard_items in by_shard.items():
            write_safetensors(path.with_name(shard), values, shard_items, weights.metadata[shard])
        if not weights.is_sharded:
            return
        index = read_json(weights.location)
        index["weight_map"] = {item.name: item.variable.shard for item in items}
        totals = index.get("metadata")
        if isinstance(totals, dict):
            totals["total_size"] = total_bytes(item.variable for item in items)
            if "total_parameters" in totals and len(items) < len(weights.entries):
                totals["total_parameters"] = sum(item.variable.elements for item in items)
        path.write_text(json.dumps(index, indent=2) + "\n", "utf-8")

    def _write_weights(self, out: Path, items: Sequence[Item], values: OutputValues, force: bool) -> list[str]:
        """Through the writer of the weights' own format, which knows nothing of the folder."""
        own_values = values.of_part(self._weights.source, self._weights.prefix)
        return self._weights_rewriter().write(out, self._as_stored(items), own_values, force)


def _is_for_training(name: str) -> bool:
    is_record = name in (layout.TRAINER_STATE, layout.ARGUMENTS)
    return is_record or layout.is_state_file(name) or _DISTRIBUTED_STATE.fullmatch(name) is not None
