"""The names of a split set's files, such as `model-00001-of-00003.gguf`."""

from collections.abc import Collection
from typing import NamedTuple

from ckptinspect.formats.finder import Claim, Finder, Members
from ckptinspect.model.patterns import lazy_pattern
from ckptinspect.storage.location import Location

_PART_NAME = lazy_pattern(r"(?s)(.*)-([0-9]{5})-of-([0-9]{5})\.gguf")


class PartName(NamedTuple):
    """`number` counts from 1."""

    stem: str
    number: int
    total: int

    def name_of(self, number: int) -> str:
        return f"{self.stem}-{number:05}-of-{self.total:05}.gguf"

    def all_names(self) -> list[str]:
        return [self.name_of(number) for number in range(1, self.total + 1)]


def parse_part_name(name: str) -> PartName | None:
    match = _PART_NAME.fullmatch(name)
    if match is None:
        return None
    part = PartName(match[1], int(match[2]), int(match[3]))
    return part if 1 <= part.number <= part.total else None


class SplitFinder(Finder):
    """A split model is identified by its first part, or by the first part that exists."""

    def find(self, path: Location) -> Location | None:
        part = parse_part_name(path.name)
        if part is None or not path.is_file():
            return None
        earlier = (path.sibling(part.name_of(number)) for number in range(1, part.number))
        return next((file for file in earlier if file.is_file()), path)

    def claim(self, folder: Location, members: Members) -> Claim:
        names = []
        first_of_set: dict[tuple[str, int], str] = {}
        for name in sorted(members):
            part = parse_part_name(name)
            if part is not None and not name.startswith(".") and not members[name].is_dir:
                names.append(name)
                first_of_set.setdefault((part.stem, part.total), name)
        return Claim([folder.child(name) for name in first_of_set.values()], names)

    def base_name(self, checkpoint: Location) -> str:
        """The number of a part is not a step."""
        part = parse_part_name(checkpoint.name)
        return checkpoint.name if part is None else f"{part.stem}.gguf"

    def files_of(self, checkpoint: Location, beside: Collection[str]) -> list[Location]:
        part = parse_part_name(checkpoint.name)
        if part is None:
            return [checkpoint]
        return [checkpoint.sibling(name) for name in part.all_names() if name in beside]
