"""Saying what a file is, when it is in no format that we read."""

from collections.abc import Collection

from ckptinspect.errors import ForeignError
from ckptinspect.formats.probe import Probe
from ckptinspect.storage.location import Location
from ckptinspect.text import some_of

# gzip, bzip2, xz and tar.
_PACKED = rb"\x1f\x8b\x08|BZh[1-9]1AY|\xfd7zXZ|.{257}ustar"
_PICKLE = rb"\x80[\x02-\x05]"
MSGPACK_MAP = rb"[\x80-\x8f\xde]"
_ZARR_HEADER = ".zarray"
_UNPACK = "Unpack it, then use the path of the unpacked folder."


def refuse_foreign_file(probe: Probe) -> None:
    """Raise `ForeignError` for a kind of file that we can name."""
    file = probe.location
    if probe.zip_members is not None:
        cause = f"is a zip of {some_of(probe.zip_members)}, not a .keras, .npz or PyTorch file"
        raise ForeignError(cause, where=file, hint=_UNPACK)
    if probe.starts_with(_PACKED):
        raise ForeignError("is a compressed archive", where=file, hint=_UNPACK)
    if probe.starts_with(_PICKLE):
        cause = "is a Python pickle that torch.save did not write, and ckptinspect never loads a pickle"
        raise ForeignError(cause, where=file, hint="Save the arrays as .npz or safetensors.")


def refuse_foreign_folder(folder: Location, names: Collection[str]) -> None:
    """For a folder that holds no checkpoint. `names` are those in it, and in the folders just below it."""
    flax_file = folder.child("checkpoint")
    if flax_file.is_file() and is_msgpack(flax_file):
        cause = "is a Flax or early Orbax checkpoint in msgpack format, which is not supported"
        raise ForeignError(cause, "Orbax", where=folder, hint="Restore it with Orbax, and save it again.")
    if _ZARR_HEADER in names:
        cause = "contains Zarr arrays, but not the Orbax _METADATA file that lists their names"
        raise ForeignError(cause, "Orbax", where=folder, hint="Use the top-level folder of the checkpoint.")


def is_msgpack(file: Location) -> bool:
    """Orbax and Flax write such a file, and call it `checkpoint` as TensorFlow does its state file."""
    return Probe(file).starts_with(MSGPACK_MAP)
