"""What a format provides so that `strip` and `export` can write it."""

from __future__ import annotations

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence, Set
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ckptinspect.errors import CkptError
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.model.plan import Item
from ckptinspect.model.variable import Variable
from ckptinspect.storage.location import PathLike
from ckptinspect.text import some_of

if TYPE_CHECKING:
    from ckptinspect.values.casting import CastValues
    from ckptinspect.values.output import OutputValues


class LeftOut(NamedTuple):
    """A file, link or record of the original that a copy lacks. Tensors are listed apart from these."""

    name: str
    reason: str


class Rewriter:
    """Writes a copy of a checkpoint in its own format. This base class refuses, and serves for a dry run."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.checkpoint = checkpoint

    @property
    def can_write(self) -> bool:
        """Whether `write` does more than refuse."""
        return type(self).write is not Rewriter.write

    def keys_that_go_with(self, averages: Set[str]) -> set[str]:
        """What has no use once these averages are gone."""
        return set()

    def required_keys(self) -> set[str]:
        """The format's own records, which stay even if they are excluded."""
        return set()

    def training_keys(self) -> set[str]:
        """What the format keeps only to resume training, and so goes whatever its role."""
        return set()

    def keys_in_use(self) -> set[str]:
        """What the model's outputs read, and so stays whatever its role."""
        return set()

    def notes_on(self, dropped: Set[str]) -> list[str]:
        """What will no longer work without these keys."""
        return []

    def check_loadable(self, dropped: Sequence[Variable]) -> None:
        """Raise `CkptError` if a copy without these would not load."""

    def target(self, out: PathLike) -> Path:
        """The path of the copy, from what the user gave. A folder means a file of the original's name in it."""
        from ckptinspect.storage.atomic import output_path

        return output_path(out) / self.checkpoint.source.location.name if names_a_folder(out) else output_path(out)

    def other_suffixes(self) -> tuple[str, ...]:
        """Endings that suit the copy, though they are not its format's."""
        return ()

    def left_out(self, out: Path | None, items: Sequence[Item]) -> list[LeftOut]:
        """What a copy at `out` lacks, besides tensors. Raise `CkptError` if it might lack something that it needs."""
        return []

    def write(self, out: Path, items: Sequence[Item], values: OutputValues, force: bool) -> list[str]:
        """Write the copy through `storage.atomic.staged`, guarding `values.inputs`. Returns notes for the user."""
        description = self.checkpoint.source.description
        raise CkptError(f"`strip` cannot write a copy of a {description}", where=self.checkpoint.path, hint=_USE_EXPORT)

    def written_bytes(self, out: Path) -> int | None:
        """The size of the copy on disk. None if the copy must be opened to find its files."""
        return None

    def would_not_load(self, needed: Sequence[Variable]) -> CkptError:
        """The error for `check_loadable` to raise."""
        return CkptError(
            f"the model in it would not load without {some_of(variable.label for variable in needed)}",
            where=self.checkpoint.path,
            hint="To write only some of the weights, use `ckptinspect export --exclude`.",
        )


class NothingToDrop(Rewriter):
    """For a format that is made for inference. A dry run succeeds, and a real one fails, since it writes no copy."""

    @property
    def can_write(self) -> bool:
        return False

    def keys_in_use(self) -> set[str]:
        return set(self.checkpoint.source.entries)

    def notes_on(self, dropped: Set[str]) -> list[str]:
        return ["Its format is made for inference, so `strip` would not write a copy. Use the file as it is."]

    def check_loadable(self, dropped: Sequence[Variable]) -> None:
        if dropped:
            raise self.would_not_load(dropped)

    def left_out(self, out: Path | None, items: Sequence[Item]) -> list[LeftOut]:
        if any(item.name != item.variable.name for item in items):
            raise CkptError("`strip` cannot rename its tensors", where=self.checkpoint.path, hint=_USE_EXPORT)
        return []

    def write(self, out: Path, items: Sequence[Item], values: OutputValues, force: bool) -> list[str]:
        cause = "there is nothing to drop, because its format is made for inference"
        raise CkptError(cause, where=self.checkpoint.path, hint="No copy was written. Use the file as it is.")


_USE_EXPORT = "Use `ckptinspect export` to write its weights in another format."


class Exporter(ABC):
    """Writes plain arrays, from a checkpoint of any format.

    Args:
        framework: Whose layout the weights have: `tf`, `pt` or `flax`. None if they have another.
    """

    def __init__(self, framework: str | None = None) -> None:
        self.framework = framework

    @abstractmethod
    def obstacle(self, values: OutputValues, item: Item) -> str | None:
        """What keeps the format from holding this tensor, in a few words."""

    def stored_name(self, name: str) -> str:
        """The name as the format can store it."""
        return name

    def warnings(self, values: CastValues, items: Sequence[Item]) -> list[str]:
        """What the format changes, or makes much larger."""
        return []

    @abstractmethod
    def write(self, out: Path, values: OutputValues, items: Sequence[Item], force: bool) -> None: ...


def names_a_folder(out: PathLike) -> bool:
    """Whether it is a folder already, or ends in a slash."""
    from ckptinspect.storage.atomic import output_path

    text = os.fsdecode(out)
    return text.endswith(("/", os.sep)) or output_path(out).is_dir()


def has_no_suffix(path: Path) -> bool:
    """A version, as in `small-1.5b`, is not a suffix."""
    return re.fullmatch(r"\.[A-Za-z]\w*", path.suffix) is None


def not_replaceable(folder: Path) -> CkptError:
    return CkptError(
        "this folder contains other files, so it will not be replaced", where=folder, hint="Choose a new name."
    )
