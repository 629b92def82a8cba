"""From a path or URL, as a user gives it, to a `Location`."""

import os
import re

from ckptinspect.storage.location import LocalPath, Location, PathLike

# A scheme has at least two characters, so that a Windows drive letter is not taken for one.
_URL_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+]+://")
_FILE_SCHEME = "file://"


def location_of(path: PathLike | Location) -> Location:
    """The local or remote location that `path` names. Nothing is read, and it need not exist."""
    if isinstance(path, Location):
        return path
    text = os.fsdecode(path)
    if _URL_SCHEME.match(text) and not text.startswith(_FILE_SCHEME):
        # Imported here, so that commands on local files start without the networking modules.
        from ckptinspect.storage.remote import RemotePath

        return RemotePath.parse(text)
    return LocalPath(os.path.expanduser(text.removeprefix(_FILE_SCHEME)))
