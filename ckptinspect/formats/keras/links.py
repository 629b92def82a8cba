"""Further names that an HDF5 file gives to its groups and datasets. Keras writes none; scripts that tie weights do."""

import posixpath
from collections.abc import Mapping
from typing import NamedTuple

from ckptinspect.model import limits


class Link(NamedTuple):
    """A soft link has the `path` that it stores. A second hard link to a group has none."""

    # The key that it leads to, which may be another link, or absent.
    target: str
    path: bytes | None = None


def key_of_path(path: str, group: str, root: str) -> str:
    """The key that a soft link in `group` means by `path`. `root` is the key of the file's root."""
    start = root if path.startswith("/") else group
    return posixpath.normpath(f"/{start}/{path}".replace("//", "/")).lstrip("/")


def resolved(key: str, links: Mapping[str, Link]) -> str:
    """The key with every link on its way followed. A loop ends at some link."""
    for _ in range(limits.NESTING):
        parts = key.split("/")
        steps = ("/".join(parts[:end]) for end in range(1, len(parts) + 1))
        link = next((step for step in steps if step in links), None)
        if link is None:
            break
        key = (links[link].target + key.removeprefix(link)).lstrip("/")
    return key
