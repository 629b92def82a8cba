"""A first look at a file, which each format uses to decide whether it recognizes the file."""

import re
from functools import cached_property

from ckptinspect.storage.location import Location
from ckptinspect.text import decode_text

_HEAD_BYTES = 4096
_ZIP_START = rb"PK(\x03\x04|\x05\x06)"
_CONTROL_CHARACTER = re.compile(r"[\0-\x08\x0e-\x1a\x1c-\x1f]")


class Probe:
    """Each part of the file is read once, and only if some format asks for it."""

    def __init__(self, location: Location) -> None:
        self.location = location

    @cached_property
    def head(self) -> bytes:
        """The first few kilobytes."""
        return self.location.read(0, _HEAD_BYTES)

    def starts_with(self, pattern: bytes) -> bool:
        """`pattern` is a regular expression."""
        return re.match(pattern, self.head, re.DOTALL) is not None

    def ends_with(self, ending: bytes) -> bool:
        return self.location.read(max(self.location.size - len(ending), 0)) == ending

    @cached_property
    def text(self) -> str | None:
        """The head as text. None for a binary file."""
        # Finding the encoding is slow, and no text starts with a 64-bit length, as safetensors does.
        if self.starts_with(rb"(?!\xff\xfe).{4}\0{4}"):
            return None
        text = decode_text(self.head)
        # TensorFlow's own listing prints the binary keys of slices.
        is_text = not _CONTROL_CHARACTER.search(text) or " (DT_" in text
        return text if is_text else None

    def text_has(self, pattern: str) -> bool:
        """Whether it is a text file whose head matches this regular expression."""
        return self.text is not None and re.search(pattern, self.text) is not None

    @cached_property
    def zip_members(self) -> list[str] | None:
        """None if it is not a zip. Raises `DamagedError` for a damaged one."""
        if not self.starts_with(_ZIP_START):
            return None
        from ckptinspect.formats.archive import Archive

        with Archive(self.location) as archive:
            return list(archive.members)
