"""A Hugging Face folder as one source. The safetensors and PyTorch readers read its files."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from enum import StrEnum
from typing import Any, NamedTuple

from ckptinspect.errors import COPY_AGAIN, DamagedError, NotFoundError
from ckptinspect.formats import arrays, torch
from ckptinspect.formats.arrays.safetensors import SafetensorsSource
from ckptinspect.formats.base import Format
from ckptinspect.formats.huggingface import layout
from ckptinspect.formats.huggingface.finder import contents_of
from ckptinspect.formats.other_files import count_other_files
from ckptinspect.model.disk import DiskPart, Part
from ckptinspect.model.naming import DOTS
from ckptinspect.model.problem import Problem
from ckptinspect.model.recorded import PickledGlobal, RecordedText
from ckptinspect.model.source import Source
from ckptinspect.model.table import Entry
from ckptinspect.rules import Caveat, Rule
from ckptinspect.storage.location import Location
from ckptinspect.storage.side_by_side import side_by_side
from ckptinspect.text import decode_text, some_of

# Weights in other formats, which have their own rows in `du`.
_OTHER_WEIGHTS = re.compile(r"\.(?:bin|pt|pth|onnx|onnx_data|gguf|tflite|msgpack|ot)$")
_ZIP_END = b"PK\x05\x06"
_ZIP_END_BYTES = 1 << 16
_CARD_HEAD_BYTES = 1 << 12


class FolderPart(StrEnum):
    """The parts that only a Trainer writes."""

    TRAINER = "trainer records"


class Member(NamedTuple):
    """A file that was read. Its tensors have `prefix` before their names in the folder's table."""

    source: Source
    prefix: str

    @property
    def names(self) -> list[str]:
        return [self.prefix + name for name in self.source.entries.names]


def format_of_weights(name: str) -> Format[Any]:
    return arrays.SAFETENSORS if ".safetensors" in name else torch.PYTORCH


class FolderSource(SafetensorsSource, layout.FolderMark):
    """A model's folder has the format and the names of its weights. In a Trainer's, names start with their file's.

    It is a `SafetensorsSource` so that a copy keeps the weights' metadata, and the types that we do not know.
    """

    graph_advice = "Use `ckptinspect export` to get its weights."

    def __init__(self, folder: Location) -> None:
        Source.__init__(self, folder)
        contents = contents_of(folder)
        if contents is None:
            raise NotFoundError("no longer contains a model", where=folder)
        self.is_trainer = bool(contents.state)
        self.is_sharded = False
        self.metadata = {"": {"format": "pt"}}
        self.unfamiliar = {}
        self.weights: Member | None = None
        # By file name.
        self.training: dict[str, Member] = {}
        self._member_of: dict[str, Member] = {}
        self._json_files: list[Location] = []
        self.format = layout.TRAINER_FORMAT
        self.naming = DOTS
        if contents.weights is None:
            message = (
                f"{folder} has no weights: it does not contain {layout.MODEL_WEIGHTS[0]}, a shard index or an adapter."
            )
            self.problems.append(Problem(Rule.MISSING_SHARD, message, fix="Copy the whole folder."))
        else:
            self._add_weights(folder.child(contents.weights))
        for name in (*contents.state, layout.ARGUMENTS):
            self._add_training_file(folder.child(name))
        self._add_side_files()
        self._describe(contents.weights)

    @property
    def members(self) -> list[Member]:
        return [*([self.weights] if self.weights else []), *self.training.values()]

    # Listing

    def _add_weights(self, file: Location) -> None:
        source = format_of_weights(file.name).open(file)
        prefix = f"{file.name.removesuffix(layout.INDEX_ENDING)}/" if self.is_trainer else ""
        self.weights = Member(source, prefix)
        self._add_member(self.weights)
        self.checksums = source.checksums
        if not self.is_trainer:
            self.format = source.format
            self.naming = source.naming
        if isinstance(source, SafetensorsSource):
            self.metadata = source.metadata
            self.unfamiliar = {prefix + name: tensor for name, tensor in source.unfamiliar.items()}

    def _add_training_file(self, file: Location) -> None:
        if not file.is_file():
            return
        try:
            source = torch.PYTORCH.open(file)
        except DamagedError as error:
            self.problems.append(_unlisted_problem(file, error))
            self.add_file(file, FolderPart.TRAINER)
            return
        member = Member(source, f"{file.name}/")
        self.training[file.name] = member
        # The training files have CRCs, and safetensors weights have none.
        self.checksums_are_optional = True
        self._add_member(member)

    def _add_member(self, member: Member) -> None:
        source, prefix = member
        names = member.names
        self.entries.add_table(source.entries, names, source.location.name if prefix else None)
        self._member_of.update(dict.fromkeys(names, member))
        self.files += source.files
        self.problems += [_with_prefix(problem, prefix) for problem in source.problems]
        self.unreadable |= {prefix + name: _with_prefix(lost, prefix) for name, lost in source.unreadable.items()}

    def _add_side_files(self) -> None:
        folder = self.location
        members = folder.listing()
        parts: dict[str, StrEnum] = dict.fromkeys(layout.CONFIGS, Part.CONFIG)
        parts[layout.TRAINER_STATE] = FolderPart.TRAINER
        if folder.remote and not members:
            # Without a listing, each name takes a request.
            side_by_side(lambda name: folder.child(name).info(), [*parts, *layout.PREPROCESSING])
        for name, part in parts.items():
            if self.add_file(folder.child(name), part):
                self._json_files.append(folder.child(name))
        for name in layout.PREPROCESSING:
            if name in members or not members:
                self.add_file(folder.child(name), Part.ASSETS)
        count_other_files(self, folder)
        self.files = [f for f in self.files if f.part is not Part.OTHER or not _OTHER_WEIGHTS.search(f.location.name)]
        own_names = {file.location.name for file in self.files}
        others = [name for name in layout.WEIGHTS if name in members and name not in own_names]
        if others:
            message = f"{folder} also contains {some_of(others)}."
            self.problems.append(
                Problem(Caveat.OTHER_CHECKPOINTS, message, fix="To read one of those instead, use its path.")
            )

    def _describe(self, weights: str | None) -> None:
        is_adapter = weights in layout.ADAPTER_WEIGHTS
        self.loader = "PeftModel.from_pretrained" if is_adapter else "from_pretrained in transformers"
        if self.is_trainer:
            self.description = "Hugging Face Trainer checkpoint" + (" of a PEFT adapter" if is_adapter else "")
        elif self.weights is not None:
            kind = "PEFT adapter" if is_adapter else "Hugging Face model"
            self.description = f"{kind}, {self.weights.source.description}"

    # Values

    def read_elements(self, entry: Entry, start: int, stop: int) -> Iterator[bytes]:
        source, prefix = self._member_of[entry.name]
        return source.chunks(entry.name.removeprefix(prefix), start, stop)

    def release(self) -> None:
        for member in self.members:
            member.source.close()

    # Integrity

    def check_layout(self) -> Iterator[Problem]:
        for source, prefix in self.members:
            yield from (_with_prefix(problem, prefix) for problem in source.check_layout())
        for file in self._json_files:
            if read_json(file) is None:
                yield Problem(Rule.DAMAGED_FILE, f"{file} is not valid JSON, so it will not load.", fix=COPY_AGAIN)

    def check_container(self) -> Iterator[Problem]:
        for source, prefix in self.members:
            yield from (_with_prefix(problem, prefix) for problem in source.check_container())

    # What the files hold beside tensors

    def pickled_globals(self) -> list[PickledGlobal]:
        return [named for member in self.members for named in member.source.pickled_globals()]

    def recorded_texts(self) -> Iterator[RecordedText]:
        from ckptinspect.formats.torch.recorded import texts_in

        for member in self.members:
            yield from member.source.recorded_texts()
        for file in self._json_files:
            yield from texts_in(read_json(file), file.name)

    # Files

    def was_saved_with_it(self, file: Location) -> bool:
        """PEFT writes a blank model card beside each adapter."""
        if file.path != self.location.child("README.md").path:
            return False
        card = file.read(0, _CARD_HEAD_BYTES)
        return b"library_name: peft" in card and b"# Model Card for Model ID" in card

    def optimizer_files(self) -> list[Location] | None:
        if not self.is_trainer:
            return None
        return [member.source.location for name, member in self.training.items() if name in layout.OPTIMIZERS]

    def best_of_run(self) -> str | None:
        file = self.location.child(layout.TRAINER_STATE)
        state = read_json(file) if file.is_file() else None
        path = state.get("best_model_checkpoint") if isinstance(state, dict) else None
        # The run may have been moved since, or copied from Windows.
        return re.split(r"[/\\]", path.rstrip("/\\"))[-1] if isinstance(path, str) else None

    def tensor_bytes_on_disk(self) -> int:
        return sum(member.source.tensor_bytes_on_disk() for member in self.members)

    def disk(self) -> list[DiskPart]:
        parts: Counter[str] = Counter()
        for member in self.members:
            parts.update(dict(member.source.disk()))
        counted = {file.location.path for member in self.members for file in member.source.files}
        for file in self.files:
            if file.location.path not in counted:
                parts[file.part] += file.size
        return [DiskPart(part, size) for part, size in parts.items() if size]


def read_json(file: Location) -> Any:
    """None if it does not parse."""
    try:
        return json.loads(decode_text(file.read()))
    except (ValueError, RecursionError):
        return None


def _with_prefix(problem: Problem, prefix: str) -> Problem:
    return problem._replace(variables=tuple(prefix + name for name in problem.variables))


def _unlisted_problem(file: Location, error: DamagedError) -> Problem:
    """For a file of training state that will not open. The weights beside it can still be read."""
    if file.name not in layout.OPTIMIZERS or error.rule is Rule.LFS_POINTER:
        return Problem(error.rule, str(error))
    is_cut = b"PK".startswith(file.read(0, 2)) and _ZIP_END not in file.read(max(file.size - _ZIP_END_BYTES, 0))
    if not is_cut:
        # Totals without the optimizer would be wrong, and no rule about missing values says so.
        raise error
    message = f"{file} is truncated, so the optimizer state is not listed and training cannot resume."
    return Problem(Rule.SHORT_SHARD, message, fix="Copy it again, or resume from an earlier step.")
