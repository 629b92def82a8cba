"""Recognizes the two container formats of `torch.save`."""

from collections.abc import Collection

from ckptinspect.formats.probe import Probe

PICKLE_MEMBER = "data.pkl"
# A pickle of one fixed number. From protocol 4 on, a frame's length comes before it.
_LEGACY_START = rb"\x80[\x02-\x05](\x95.{8})?\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19"


def is_legacy(probe: Probe) -> bool:
    return probe.starts_with(_LEGACY_START)


def record_folder(members: Collection[str]) -> str | None:
    """The folder of a zip that holds PyTorch's records, with its slash. None for any other zip."""
    for name in members:
        folder, _, rest = name.partition("/")
        if rest == PICKLE_MEMBER:
            has_version = f"{folder}/version" in members or f"{folder}/.data/version" in members
            return f"{folder}/" if has_version else None
    return None
