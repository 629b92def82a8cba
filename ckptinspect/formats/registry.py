"""The list of formats. A new format is one package and one row here."""

from typing import Any

from ckptinspect.errors import COPY_AGAIN, DamagedError, ForeignError
from ckptinspect.formats import (
    arrays,
    gguf,
    huggingface,
    keras,
    listing,
    onnx,
    orbax,
    tensorflow,
    tflite,
    torch,
    torch_distributed,
)
from ckptinspect.formats.base import Format
from ckptinspect.formats.foreign import refuse_foreign_file
from ckptinspect.formats.huggingface.layout import FolderMark
from ckptinspect.formats.probe import Probe
from ckptinspect.formats.run_index import RunIndex
from ckptinspect.model.source import Source
from ckptinspect.storage.lfs import refuse_lfs_pointer

# Formats are tried in this order. Those with a fixed signature come before those that need more parsing.
FORMATS: list[Format[Any]] = [
    tensorflow.BUNDLE,
    tensorflow.SAVED_MODEL,
    orbax.ORBAX,
    torch_distributed.TORCH_DISTRIBUTED,
    huggingface.FOLDER,
    tflite.TFLITE,
    gguf.GGUF,
    torch.PYTORCH,
    keras.ARCHIVE,
    keras.WEIGHTS,
    keras.LEGACY,
    arrays.NPZ,
    arrays.NPY,
    arrays.SAFETENSORS,
    tensorflow.V1,
    tensorflow.FROZEN_GRAPH,
    onnx.ONNX,
    listing.LISTING,
]
RUN_INDEXES: list[RunIndex] = [tensorflow.STATE_FILE]

# A pipe is read as a listing, since nothing else can be read without seeking.
read_piped = listing.read_piped
# A graph as a side of a comparison.
EXPECTATION = tensorflow.EXPECTATION


def format_named(name: str) -> Format[Any]:
    return next(format for format in FORMATS if format.name == name)


def format_of(source: Source) -> Format[Any]:
    """The one that has its evidence and its rewriter."""
    return huggingface.FOLDER if isinstance(source, FolderMark) else format_named(source.format)


def identify(probe: Probe) -> Format[Any]:
    """A file's format, by its content.

    Raises:
        ForeignError: It is a sound file of another kind.
        DamagedError: It is named like a checkpoint and holds none, or stands in for the real file.
    """
    file = probe.location
    refuse_lfs_pointer(file)
    found = next((format for format in FORMATS if format.recognises(probe)), None)
    if found is not None and found.rank is not None:
        return found
    if found is None:
        refuse_foreign_file(probe)
    if promises_a_checkpoint(file.name):
        raise DamagedError(f"is named like a model, but {_content_of(probe)}", where=file, hint=COPY_AGAIN)
    if found is None:
        hint = "Check the path, or copy the file again."
        raise ForeignError("is not a checkpoint in a supported format", where=file, hint=hint)
    return found


def _content_of(probe: Probe) -> str:
    if not probe.head:
        return "is empty"
    return "does not contain a model" if probe.text is None else "contains text"


def promises_a_checkpoint(name: str) -> bool:
    return any(name.endswith(format.suffixes) for format in FORMATS)


def copy_suffix(source: Source) -> str:
    """The ending that a copy of this checkpoint needs, since loaders go by it. Empty for a folder or a prefix."""
    return suffix_of(source.location.name) if source.location.is_file() else ""


def suffix_of(name: str) -> str:
    """The longest ending of the name that some format uses, or nothing."""
    suffixes = [suffix for format in FORMATS for suffix in format.suffixes + format.weak_suffixes]
    return max((suffix for suffix in suffixes if name.endswith(suffix)), key=len, default="")
