"""How the names of a checkpoint divide into scopes."""

from collections.abc import Collection
from typing import NamedTuple

# What TensorFlow's object-based checkpoints add to the path of each variable.
VALUE_SUFFIX = "/.ATTRIBUTES/VARIABLE_VALUE"


class Naming(NamedTuple):
    """Each reader gives one of these, so that no other code has to know what separates the parts of a name."""

    separator: str
    # An ending that most keys have, and that people neither type nor want to read.
    key_suffix: str = ""
    # Whatever follows this mark in a key is not a part of the variable's path.
    detail_mark: str = ""

    @property
    def is_plain(self) -> bool:
        """Whether `with_slashes` leaves every name as it is."""
        return self.separator == "/" and not self.key_suffix

    def tidy(self, name: str) -> str:
        """The name without the ending that most keys have."""
        return name.removesuffix(self.key_suffix)

    def split(self, name: str, most: int = -1) -> list[str]:
        return name.split(self.separator, most)

    def join(self, parts: Collection[str]) -> str:
        return self.separator.join(parts)

    def leaf_of(self, name: str) -> str:
        """The last part of a name: `kernel` of `fc1/kernel`."""
        return self.tidy(name).rpartition(self.separator)[2]

    def scope_of(self, name: str) -> str:
        """All but the last part of a name: `fc1` of `fc1/kernel`. Empty for a name of one part."""
        if self.detail_mark:
            name = name.partition(self.detail_mark)[0]
        return name.rpartition(self.separator)[0]

    def with_slashes(self, name: str) -> str:
        """The normalized form of a name, which the rules about names expect."""
        return self.tidy(name).replace(self.separator, "/")

    def all_with_slashes(self, names: list[str]) -> list[str]:
        """`with_slashes` in bulk. It returns the same list if that changes nothing."""
        if self.is_plain:
            return names
        suffix, separator = self.key_suffix, self.separator
        return [name.removesuffix(suffix).replace(separator, "/") for name in names]


SLASHES = Naming("/")
DOTS = Naming(".")
OBJECT_PATHS = Naming("/", key_suffix=VALUE_SUFFIX, detail_mark="/.ATTRIBUTES/")


def naming_of(names: Collection[str]) -> Naming:
    """For a format that leaves the spelling of names to whoever writes the file."""
    text = "\n".join(names)
    if OBJECT_PATHS.detail_mark in text:
        return OBJECT_PATHS
    # A dot can also be part of a word, as in `block_1.5/kernel`, so some name must be divided only by dots.
    if text.count(".") > text.count("/") and any("." in name and "/" not in name for name in names):
        return DOTS
    return SLASHES
