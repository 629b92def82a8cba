"""What the public calls do with their arguments."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from ckptinspect.choices import require_one_of, words_of
from ckptinspect.discovery.opening import scan
from ckptinspect.errors import CkptError
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.storage.changes import changes_before_damage
from ckptinspect.storage.location import Location, PathLike

CheckpointOrPath = Checkpoint | PathLike
# One string, or several.
Strings = str | Sequence[str]


@contextmanager
def opened(
    given: CheckpointOrPath, step: int | None = None, open_path: Callable[[PathLike, int | None], Checkpoint] = scan
) -> Iterator[Checkpoint]:
    """A path is scanned, and closed afterwards. A checkpoint is the caller's, and stays open."""
    if isinstance(given, Checkpoint):
        refuse_step(step)
        with changes_before_damage(given.source.inputs):
            yield given
    else:
        with open_path(given, step) as checkpoint, changes_before_damage(checkpoint.source.inputs):
            yield checkpoint


def refuse_step(step: int | None) -> None:
    if step is not None:
        raise CkptError("`step` cannot be used with a Checkpoint, which is already open", hint="Pass it to scan().")


def as_path(given: CheckpointOrPath) -> PathLike | Location:
    return given.source.location if isinstance(given, Checkpoint) else given


def require_choice(word: str | None, choice: object, what: str) -> None:
    """`choice` is one of the `Literal` types of `choices.py`."""
    require_one_of(word, words_of(choice), what)


def require_positive(**numbers: int | None) -> None:
    for name, number in numbers.items():
        if number is not None and number < 1:
            raise CkptError(f"{name} must be 1 or more.")
