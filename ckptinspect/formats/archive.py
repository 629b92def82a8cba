"""Zip files, read in place."""

import weakref
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Self

from ckptinspect.errors import COPY_AGAIN, CkptError, DamagedError, LimitError, is_disk_full
from ckptinspect.model import limits
from ckptinspect.model.problem import Problem
from ckptinspect.storage.crc_recorder import CrcRecorder
from ckptinspect.storage.location import CHUNK_BYTES, Location

try:
    from lzma import LZMAError
except ImportError:  # Python can be built without it
    LZMAError = RuntimeError  # type: ignore[assignment,misc]

# A member's own header ends in the lengths of its name and of its extra field, which follow it.
_LOCAL_HEADER_BYTES = 30
_NAME_LENGTH = slice(26, 28)
_EXTRA_LENGTH = slice(28, 30)
# An LZMA member starts with the size of its dictionary, which the decoder allocates before it reads any data.
_LZMA_DICTIONARY_OFFSET = 5
_LARGEST_LZMA_DICTIONARY = 1 << 30
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, LZMAError, EOFError, OSError, OverflowError, ValueError, RuntimeError)


class Archive:
    """An open zip, whose errors are our own."""

    def __init__(self, location: Location) -> None:
        self.location = location
        file = location.open()
        self.close = weakref.finalize(self, file.close)
        with self._reporting("the zip file is truncated or damaged"):
            self._zip = zipfile.ZipFile(file)
        self.comment = self._zip.comment
        # Python reads the last zip in a file, whatever comes before it.
        self.start = min((info.header_offset for info in self._zip.infolist()), default=0)
        # A name that the zip repeats is repeated here. `members` has the last of each.
        self.names = self._zip.namelist()
        self.members = {info.filename: info for info in self._zip.infolist() if not info.filename.endswith("/")}
        # The members that have been read to their end, which checked their CRCs.
        self._checked: set[str] = set()
        if "" in self.members:
            raise DamagedError("a member of the zip has no name", where=location, hint=COPY_AGAIN)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @contextmanager
    def _reporting(self, fault: str) -> Iterator[None]:
        try:
            yield
        except _ZIP_ERRORS as error:
            if is_disk_full(error):
                raise  # from the copy that a member is being written to
            self.location.confirm_unchanged()
            raise DamagedError(f"{fault} ({error})", where=self.location, hint=COPY_AGAIN) from None

    @contextmanager
    def open(self, name: str) -> Iterator[IO[bytes]]:
        """A member, whose CRC is checked when it is read to its end."""
        with self._reporting(f"its member {name} is damaged"), self._zip.open(self.members[name]) as file:
            if self.members[name].compress_type == zipfile.ZIP_LZMA:
                self._check_lzma_dictionary(name)
            yield file

    def _check_lzma_dictionary(self, name: str) -> None:
        claimed = self.location.read(self._data_offset(self.members[name]) + _LZMA_DICTIONARY_OFFSET, 4)
        if int.from_bytes(claimed, "little") > _LARGEST_LZMA_DICTIONARY:
            cause = f"unpacking {name} needs more than the limit of {_LARGEST_LZMA_DICTIONARY >> 20} MiB of memory"
            raise LimitError(cause, where=self.location, hint="Unzip it first.")

    def read(self, name: str) -> bytes:
        if self.members[name].file_size > limits.DECOMPRESSED_BYTES:
            cause = f"{name} unpacks to more than the limit of {limits.DECOMPRESSED_BYTES >> 20} MiB"
            raise LimitError(cause, where=self.location, hint="Unzip it first.")
        with self.open(name) as file:
            data = file.read()
        self._checked.add(name)
        return data

    def _chunks(self, name: str) -> Iterator[bytes]:
        with self.open(name) as file:
            while chunk := file.read(CHUNK_BYTES):
                yield chunk
        self._checked.add(name)

    def unpacked(self, name: str) -> IO[bytes]:
        """A member in a temporary file, for a reader that seeks. Closing the file deletes it."""
        import tempfile

        try:
            with ExitStack() as on_failure:
                file = on_failure.enter_context(tempfile.TemporaryFile())
                file.writelines(self._chunks(name))
                file.flush()
                on_failure.pop_all()
                return file
        except OSError as error:
            cause = f"{name} is compressed, and cannot be unpacked to a temporary file: {error.strerror}"
            raise CkptError(cause, where=self.location, hint="Set TMPDIR to a folder with more free space.") from None

    def offset_of(self, name: str) -> int | None:
        """Where a member's bytes start in the file. None if it is compressed."""
        info = self.members[name]
        if info.compress_type != zipfile.ZIP_STORED:
            return None
        # Opening the member checks its header.
        with self.open(name):
            return self._data_offset(info)

    def _data_offset(self, info: zipfile.ZipInfo) -> int:
        header = self.location.read(info.header_offset, _LOCAL_HEADER_BYTES)
        name_length = int.from_bytes(header[_NAME_LENGTH], "little")
        extra_length = int.from_bytes(header[_EXTRA_LENGTH], "little")
        return info.header_offset + _LOCAL_HEADER_BYTES + name_length + extra_length

    def check(self, names: Iterable[str], recorder: CrcRecorder | None = None) -> Iterator[Problem]:
        """Read these members against their CRCs, apart from the bytes that `recorder` has seen."""
        for name in names:
            try:
                if name not in self._checked:
                    self._check_member(name, recorder)
            except DamagedError as error:
                yield Problem(error.rule, str(error))

    def _check_member(self, name: str, recorder: CrcRecorder | None) -> None:
        info = self.members[name]
        start = self.offset_of(name) if recorder and info.file_size == info.compress_size else None
        if recorder is None or start is None or start + info.file_size > self.location.size:
            for _ in self._chunks(name):
                pass
        elif recorder.crc_of(start, info.file_size) != info.CRC:
            with self._reporting(f"its member {name} is damaged"):
                raise zipfile.BadZipFile(f"Bad CRC-32 for file {name!r}")
