"""Saying what a file is, when it is in no format that we read."""

from collections.abc import Collection
from typing import NamedTuple

from ckptinspect.errors import ForeignError
from ckptinspect.formats.probe import Probe
from ckptinspect.storage.location import Location
from ckptinspect.text import some_of


class _Framework(NamedTuple):
    name: str
    article: str
    advice: str

    def error(self, location: Location) -> ForeignError:
        cause = f"is {self.article} {self.name} model, not TensorFlow's or Keras's"
        return ForeignError(cause, self.name, where=location, hint=self.advice)


_ORBAX = _Framework("Orbax", "an", "Open it with orbax.checkpoint.")
_BY_FIRST_BYTES = {}
# gzip, bzip2, xz and tar.
_PACKED = rb"\x1f\x8b\x08|BZh[1-9]1AY|\xfd7zXZ|.{257}ustar"
_PICKLE = rb"\x80[\x02-\x05]"
_MSGPACK_MAP = rb"[\x80-\x8f\xde]"
_ORBAX_FILES = frozenset({"_METADATA", "_CHECKPOINT_METADATA", "manifest.ocdbt", ".zarray"})
_UNPACK = "Unpack it, and give the folder."


def refuse_foreign_file(probe: Probe) -> None:
    """Raise `ForeignError` for a kind of file that we can name."""
    file = probe.location
    for pattern, framework in _BY_FIRST_BYTES.items():
        if probe.starts_with(pattern):
            raise framework.error(file)
    if probe.zip_members is not None:
        raise ForeignError(f"is a zip of {some_of(probe.zip_members)}, not a .keras or .npz", where=file, hint=_UNPACK)
    if probe.starts_with(_PACKED):
        raise ForeignError("is a compressed archive", where=file, hint=_UNPACK)
    if probe.starts_with(_PICKLE):
        hint = "Save the arrays as .npz or safetensors."
        raise ForeignError("is a Python pickle, which is never loaded here", where=file, hint=hint)


def refuse_foreign_folder(folder: Location, names: Collection[str]) -> None:
    """`names` are those in the folder, and in the folders just below it."""
    flax_file = folder.child("checkpoint")
    if not _ORBAX_FILES.isdisjoint(names) or (flax_file.is_file() and is_msgpack(flax_file)):
        raise _ORBAX.error(folder)


def is_msgpack(file: Location) -> bool:
    """Orbax and Flax write such a file, and call it `checkpoint` as TensorFlow does its state file."""
    return Probe(file).starts_with(_MSGPACK_MAP)
