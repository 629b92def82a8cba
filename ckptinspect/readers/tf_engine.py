"""The reference engine: `tf.train.load_checkpoint`, in a process of its own because it aborts on some files."""

import json
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ckptinspect.errors import CkptError, DamagedError
from ckptinspect.formats import bundle, dtypes
from ckptinspect.model import Entry
from ckptinspect.readers.folder import Target
from ckptinspect.readers.registry import open_target
from ckptinspect.readers.source import Source
from ckptinspect.rules import Rule
from ckptinspect.runtime import require_tensorflow
from ckptinspect.storage.location import CHUNK_BYTES, LocalPath


class TensorFlowSource(Source):
    checksums = "CRC32C"

    def __init__(self, target: Target) -> None:
        super().__init__(target.location)
        require_tensorflow("--engine tensorflow")
        if target.kind not in ("bundle", "v1", "saved-model") or target.location.remote:
            raise CkptError(f"{target.location}: TensorFlow's reader opens local checkpoints only. Drop --engine.")
        prefix = target.location
        if target.kind == "saved-model":
            prefix = prefix.child("variables").child("variables")
        self._native = self._borrow_description(target)
        self._start(Path(prefix.path).absolute())
        for name, dtype, shape in self._ask(None)[0]:
            self.entries[name] = Entry(name, dtype, tuple(shape), dtypes.byte_size(dtype, tuple(shape)))
        for name, entry in self.entries.items():
            if entry.bytes is None and self._native and name in self._native.entries:
                self.entries[name] = entry._replace(bytes=self._native.entries[name].bytes)

    def _borrow_description(self, target: Target) -> Source | None:
        """TensorFlow tells nothing of files and sizes, and skips a damaged index block without a word."""
        self.format, self.description, self.loader = "tf-bundle", "TensorFlow checkpoint", "tf.train.load_checkpoint"
        try:
            native = open_target(target._replace(problems=()))
        except DamagedError:
            raise
        except CkptError:
            self.add_file(self.location.with_suffix(".index"), "index")
            return None  # a file from a later TensorFlow, which is what this engine is for
        self.format, self.description, self.loader = native.format, native.description, native.loader
        self.files, self.problems, self.framing = native.files, native.problems, native.framing
        self.graph_file = native.graph_file
        return native

    def _start(self, prefix: Path) -> None:
        self._lock, self._links = threading.Lock(), tempfile.TemporaryDirectory()
        folder, name = prefix.parent, prefix.name
        # TensorFlow takes the path for a glob, so it gets a bare name, and links where that name has brackets.
        if set(name) & set("[]\\"):
            stem = match[1] if (match := bundle.V1_SHARD_NAME.fullmatch(name)) else name
            for member in LocalPath(str(folder)).listing():
                if member.startswith(stem):
                    os.symlink(folder / member, Path(self._links.name, "linked" + member.removeprefix(stem)))
            folder, name = Path(self._links.name), "linked" + name.removeprefix(stem)
        command = [sys.executable, "-P", str(Path(__file__).with_name("tf_worker.py")), f"./{name}"]
        self._worker = subprocess.Popen(
            command, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )

    def __del__(self) -> None:
        if hasattr(self, "_worker"):
            self._worker.kill()
            self._worker.communicate()
            self._links.cleanup()

    def _ask(self, name: str | None) -> tuple[Any, bytes]:
        assert self._worker.stdin and self._worker.stdout
        with self._lock:
            try:
                self._worker.stdin.write(json.dumps(name).encode() + b"\n")
                self._worker.stdin.flush()
                reply = json.loads(self._worker.stdout.readline())
            except (OSError, ValueError):
                reply = {"error": "its process aborted"}
            if "error" in reply:
                message = (
                    f"{self.location}: TensorFlow cannot read {name or 'it'} ({reply['error']}). Try --engine native."
                )
                raise DamagedError(message, Rule.DAMAGED_TENSOR)
            return reply["value"], self._worker.stdout.read(reply["size"])

    def _chunks(self, entry: Entry, start: int, stop: int) -> Iterator[bytes]:
        width, data = dtypes.width(entry.dtype), self._ask(entry.name)[1]
        for offset in range(start * width, stop * width, CHUNK_BYTES):
            yield data[offset : min(offset + CHUNK_BYTES, stop * width)]

    def strings(self, name: str) -> list[bytes]:
        return [text.encode("latin-1") for text in self._ask(name)[0]]

    def read_graph(self, *, outline: bool = False) -> Any:
        return self._native.read_graph(outline=outline) if self._native else None

    def tensor_bytes_on_disk(self) -> int:
        return self._native.tensor_bytes_on_disk() if self._native else 0

    def graphs(self) -> Any:
        return self._native.graphs() if self._native else []
