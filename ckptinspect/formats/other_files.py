"""The files in a model's folder that its reader does not know. They are counted here, and `folder_copy` copies them."""

import re
from collections.abc import Iterator

from ckptinspect.errors import AccessError
from ckptinspect.model.disk import Part, StoredFile
from ckptinspect.model.source import Source
from ckptinspect.storage.location import Location

# A model is often saved into the folder that it was trained in. Logs and checkpoints there have their own sizes.
_LOG_OR_CHECKPOINT = re.compile(
    r"tfevents|^(?:checkpoint|graph\.pbtxt|saved_model\.pb(?:txt)?)$|\.ckpt|\.data-\d{5}-of-\d{5}"
    r"|\.(?:index|meta|keras|h5|hdf5|safetensors|weights\.json|index\.json)$"
)


def is_log_or_checkpoint(name: str) -> bool:
    return _LOG_OR_CHECKPOINT.search(name) is not None


def count_other_files(source: Source, folder: Location) -> None:
    """Add the folder's other files to the source's files."""
    counted = {file.location.path for file in source.files}
    for file in _files_in(folder, folder, set()):
        if file.location.path not in counted:
            source.files.append(file)


def _files_in(folder: Location, top: Location, seen: set[str]) -> Iterator[StoredFile]:
    # What a link to another folder leads to is not stored here.
    if folder.identity in seen or not folder.identity.startswith(top.identity):
        return
    seen.add(folder.identity)
    try:
        members = folder.listing()
    except AccessError:
        return
    if folder is not top and any(map(is_log_or_checkpoint, members)):
        return
    for name, info in sorted(members.items()):
        if is_log_or_checkpoint(name):
            continue
        if not info.is_dir:
            yield StoredFile(folder.child(name), info.size, Part.OTHER)
        elif not name.startswith("."):
            yield from _files_in(folder.child(name), top, seen)
