"""The files that name a run's latest checkpoint, such as TensorFlow's state file."""

from collections.abc import Collection, Iterator
from pathlib import Path

from ckptinspect.errors import DamagedError
from ckptinspect.formats.probe import Probe
from ckptinspect.formats.registry import RUN_INDEXES
from ckptinspect.formats.run_index import RunIndex
from ckptinspect.storage.in_place import replace_content
from ckptinspect.storage.location import LocalPath


class Indexes:
    """Those of one folder. Two runs in it may have one each, such as `checkpoint` and `checkpoint_best`."""

    def __init__(self, folder: Path) -> None:
        self.warnings: list[str] = []
        # By the name of a checkpoint, the file that calls it the latest.
        self.current: dict[str, str] = {}
        self._writable: dict[Path, RunIndex] = {}
        for file, index in _found_in(folder):
            try:
                self.current[index.current_name(LocalPath(str(file)))] = file.name
                index.without(LocalPath(str(file)), ())
                if file.is_symlink():
                    raise DamagedError("it is a link")
                self._writable[file] = index
            except DamagedError as error:
                self.warnings.append(f"{file} is left as it is, and may list deleted checkpoints: {error}.")

    @property
    def files(self) -> list[Path]:
        return list(self._writable)

    def bytes_freed_without(self, names: Collection[str]) -> int:
        return sum(file.stat().st_size - len(content) for file, content in self._contents_without(names))

    def drop(self, name: str, scratch: Path) -> None:
        for file, content in self._contents_without([name]):
            replace_content(file, content, scratch)

    def _contents_without(self, names: Collection[str]) -> Iterator[tuple[Path, bytes]]:
        # Read anew each time, since training may still be saving.
        for file, index in self._writable.items():
            content = index.without(LocalPath(str(file)), names)
            if content is not None:
                yield file, content


def _found_in(folder: Path) -> Iterator[tuple[Path, RunIndex]]:
    for file in sorted(folder.iterdir()):
        for index in RUN_INDEXES:
            # A name with a full stop is a backup, or a write that has not finished.
            is_named_so = index.file_name in file.name and "." not in file.name
            if is_named_so and file.is_file() and index.recognises(Probe(LocalPath(str(file)))):
                yield file, index
