"""Our errors as TensorFlow's reader raises them, so that a caller's `except` clauses go on working."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from ckptinspect.errors import AccessError, CkptError, DamagedError, ForeignError, NotFoundError
from ckptinspect.rules import Rule

# By our class, the name of TensorFlow's in `tf.errors`.
_COUNTERPARTS = {
    NotFoundError: "NotFoundError",
    AccessError: "PermissionDeniedError",
    DamagedError: "DataLossError",
    ForeignError: "DataLossError",
}
_ABSENT_FILES = (Rule.MISSING_SHARD, Rule.UNFINISHED_SAVE)


@contextmanager
def raising_like_tensorflow(*, is_folder: bool = False) -> Iterator[None]:
    """The error is still a `CkptError`. For a folder in which it finds nothing, TensorFlow raises `ValueError`."""
    try:
        yield
    except CkptError as error:
        from ckptinspect.model.argument_names import name_arguments

        # TensorFlow's classes keep their own copy of the message, so it must be final by now.
        name_arguments(error)
        bases: list[type] = [type(error)]
        if is_folder:
            bases.append(ValueError)
        theirs = _counterpart(error)
        if theirs is not None:
            bases.append(theirs)
        if len(bases) == 1:
            raise
        both = _class_of(tuple(bases))
        combined = both.__new__(both)
        if theirs is not None:
            theirs.__init__(combined, None, None, str(error))
        vars(combined).update(vars(error), original=error)
        combined.args = error.args
        raise combined from None


def _counterpart(error: CkptError) -> Any:
    """None unless the caller has imported TensorFlow."""
    tf = sys.modules.get("tensorflow")
    name = _COUNTERPARTS.get(type(error))
    if tf is None or name is None:
        return None
    if isinstance(error, DamagedError) and error.rule in _ABSENT_FILES:
        return tf.errors.NotFoundError
    return getattr(tf.errors, name)


@cache
def _class_of(bases: tuple[type, ...]) -> Any:
    # Another process could not import this class, so it is pickled as our plain error.
    return type(bases[0].__name__, bases, {"__reduce__": lambda error: error.original.__reduce__()})
