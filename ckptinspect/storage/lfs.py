"""Git LFS pointers: the small text files that a clone holds in place of the real ones."""

from ckptinspect.errors import DamagedError
from ckptinspect.rules import Rule
from ckptinspect.storage.location import Location

_FIRST_LINE = b"version https://git-lfs"
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
_LARGEST_POINTER_BYTES = 1024


def is_lfs_pointer(location: Location) -> bool:
    if location.size >= _LARGEST_POINTER_BYTES:
        return False
    return location.read().removeprefix(_BYTE_ORDER_MARK).startswith(_FIRST_LINE)


def refuse_lfs_pointer(location: Location) -> None:
    if is_lfs_pointer(location):
        raise DamagedError(
            "is a Git LFS pointer, not the file itself",
            Rule.LFS_POINTER,
            where=location,
            hint="Run `git lfs pull` to fetch it.",
        )
