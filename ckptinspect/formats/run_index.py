"""A file in a training folder that names the latest checkpoint."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from typing import NamedTuple

from ckptinspect.formats.base import Target
from ckptinspect.formats.probe import Probe
from ckptinspect.model.problem import Problem
from ckptinspect.storage.location import Location


class Followed(NamedTuple):
    """The checkpoint that an index names, if it is there, and what is wrong with the index."""

    target: Target | None = None
    problems: tuple[Problem, ...] = ()


class RunIndex(ABC):
    """TensorFlow's state file is one."""

    file_name: str

    @abstractmethod
    def recognises(self, probe: Probe) -> bool:
        """Whether a file is such an index, by its content."""

    @abstractmethod
    def follow(self, file: Location, newest: Location | None, find: Callable[[Location], Target | None]) -> Followed:
        """`newest` is the newest checkpoint beside the file, and `find` gives the checkpoint at a path."""

    @abstractmethod
    def named_place(self, file: Location) -> Location | None:
        """Where its own framework would look, even if that is outside the folder. None for a remote place."""

    @abstractmethod
    def listed(self, file: Location) -> list[Target]:
        """The steps that it says are kept, for a folder that cannot be listed."""

    @abstractmethod
    def current_name(self, file: Location) -> str:
        """The name of the checkpoint that it calls the latest. Raises `DamagedError` if it does not parse."""

    @abstractmethod
    def without(self, file: Location, names: Collection[str]) -> bytes | None:
        """Its content once these checkpoints beside it are gone, or None if it does not list them.

        Raises `DamagedError` if it cannot be rewritten faithfully.
        """
