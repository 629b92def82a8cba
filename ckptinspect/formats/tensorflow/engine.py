"""The reference engine: `tf.train.load_checkpoint`, in a process of its own because it aborts on some files."""

import json
import os
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ckptinspect.errors import CkptError, DamagedError, TransferError
from ckptinspect.formats.tensorflow.bundle import Bundle
from ckptinspect.formats.tensorflow.file_names import v1_prefix
from ckptinspect.formats.tensorflow.store import Store
from ckptinspect.formats.tensorflow.v1 import V1Tables
from ckptinspect.model import dtypes
from ckptinspect.model.disk import Part
from ckptinspect.model.table import Entry
from ckptinspect.rules import Rule
from ckptinspect.runtime import require_tensorflow
from ckptinspect.storage.changes import unchanged
from ckptinspect.storage.location import CHUNK_BYTES, Location


def bundle_by_tensorflow(prefix: Location) -> Store:
    _require_engine(prefix)
    try:
        return EngineStore(prefix, Bundle(prefix))
    except (DamagedError, TransferError):
        raise
    except CkptError:
        # A file from a later TensorFlow, which is what this engine is for.
        store = EngineStore(prefix, None)
        store.add_file(prefix.with_suffix(".index"), Part.INDEX)
        return store


def v1_by_tensorflow(path: Location) -> Store:
    _require_engine(path)
    return EngineStore(path, V1Tables(path))


def _require_engine(location: Location) -> None:
    require_tensorflow("--engine tensorflow")
    if location.remote:
        raise CkptError(
            "TensorFlow's reader opens local checkpoints only", where=location, hint="Try again without --engine."
        )


class EngineStore(Store):
    """TensorFlow does not report files or sizes, and silently skips a damaged index block. `native` covers those."""

    format = Bundle.format
    description = Bundle.description
    checksums = "CRC32C"

    def __init__(self, location: Location, native: Store | None) -> None:
        super().__init__(location)
        self._native = native or Store(location)
        if native is not None:
            self.format = native.format
            self.description = native.description
            self.prefix = native.prefix
            self.files = native.files
            self.problems = native.problems
            self.framing = native.framing
        self._worker = _Worker(location)
        for name, dtype, shape in self._ask(None).value:
            size = self._native.entries[name].bytes if name in self._native.entries else None
            self.entries.add(name, self.entries.type_of(dtypes.named(dtype), tuple(shape)), size=size)

    def _ask(self, name: str | None) -> "_Reply":
        """TensorFlow opens the files by itself, and does not notice a new save."""
        with unchanged([file.location for file in self.files]):
            return self._worker.ask(name)

    def checksums_of(self, name: str) -> tuple[int, ...]:
        return self._native.checksums_of(name) if name in self._native.entries else ()

    def read_elements(self, entry: Entry, start: int, stop: int) -> Iterator[bytes]:
        data = self._ask(entry.name).data
        end = stop * entry.dtype.width
        for offset in range(start * entry.dtype.width, end, CHUNK_BYTES):
            yield data[offset : min(offset + CHUNK_BYTES, end)]

    def read_strings(self, entry: Entry) -> list[bytes]:
        return [text.encode("latin-1") for text in self._ask(entry.name).value]

    def tensor_bytes_on_disk(self) -> int:
        return self._native.tensor_bytes_on_disk()

    def release(self) -> None:
        self._worker.stop()


class _Reply(NamedTuple):
    value: Any
    data: bytes


class _Worker:
    """The process that runs `engine_worker.py`."""

    def __init__(self, location: Location) -> None:
        self._location = location
        self._lock = threading.Lock()
        links = tempfile.TemporaryDirectory()
        path = _without_glob_characters(Path(location.path).absolute(), Path(links.name))
        self._process = subprocess.Popen(
            [sys.executable, "-P", str(Path(__file__).with_name("engine_worker.py")), f"./{path.name}"],
            cwd=path.parent,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        self.stop = weakref.finalize(self, _stop, self._process, links)

    def ask(self, name: str | None) -> _Reply:
        """For one tensor's values or, without a name, for the list of tensors."""
        assert self._process.stdin and self._process.stdout
        with self._lock:
            try:
                self._process.stdin.write(json.dumps(name).encode() + b"\n")
                self._process.stdin.flush()
                reply = json.loads(self._process.stdout.readline())
            except (OSError, ValueError):
                reply = {"error": "its process aborted"}
            if "error" in reply:
                cause = f"TensorFlow cannot read {name or 'it'} ({reply['error']})"
                raise DamagedError(cause, Rule.DAMAGED_TENSOR, where=self._location, hint="Try --engine native.")
            return _Reply(reply["value"], self._process.stdout.read(reply["size"]))


def _without_glob_characters(path: Path, links: Path) -> Path:
    """TensorFlow takes a path for a glob. Where the name has brackets, its files are linked under a plain one."""
    if not any(character in path.name for character in "[]\\"):
        return path
    stem = v1_prefix(path.name)
    for member in path.parent.iterdir():
        if member.name.startswith(stem):
            os.symlink(member, links / f"linked{member.name.removeprefix(stem)}")
    return links / f"linked{path.name.removeprefix(stem)}"


def _stop(process: subprocess.Popen[bytes], links: tempfile.TemporaryDirectory[str]) -> None:
    process.kill()
    process.communicate()
    links.cleanup()
