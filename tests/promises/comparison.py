"""Results as JSON data, and how to tell that a later result still holds all of a released one."""

import math
from collections.abc import Iterator
from pathlib import PurePath
from typing import NamedTuple

import numpy as np

# The wording under these keys may change. The key and its type may not.
PROSE_KEYS = {"description", "error", "fix", "loader", "message", "note", "notes", "reason", "summary", "warnings"}
MISSING = "<missing>"


class Change(NamedTuple):
    """A released value that is different or missing. `field` is a path such as `output.variables.3.role`."""

    field: str
    released: object
    today: object


def is_named_tuple(value) -> bool:
    return isinstance(value, tuple) and hasattr(value, "_fields")


def as_data(value):
    """`value` as JSON data without its prose. Tuples, arrays, bytes and paths stay distinct from lists and strings."""
    if is_named_tuple(value):
        return as_data(value._asdict())
    if isinstance(value, dict):
        return {str(key): _type_only(item) if key in PROSE_KEYS else as_data(item) for key, item in value.items()}
    if isinstance(value, list):
        return [as_data(item) for item in value]
    if isinstance(value, tuple):
        return {"tuple": as_data(list(value))}
    if isinstance(value, np.ndarray | np.generic):
        return {"dtype": value.dtype.name, "array": as_data(value.tolist())}
    if isinstance(value, bytes):
        return {"bytes": value.decode("latin-1")}
    if isinstance(value, PurePath):
        return {"path": value.as_posix()}
    if isinstance(value, str):
        return str(value)  # a StrEnum counts as its string
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    return value


def _type_only(prose):
    for kind in (str, list, tuple, dict):
        if isinstance(prose, kind):
            return f"<{kind.__name__}>"
    return prose


def changes(released, today, path=()) -> Iterator[Change]:
    """Where `today` does not hold `released`. An object may gain keys; a list keeps its length and order."""
    field = ".".join(path)
    if isinstance(released, dict) and isinstance(today, dict):
        for key, item in released.items():
            yield from changes(item, today.get(key, MISSING), (*path, key))
    elif isinstance(released, list) and isinstance(today, list) and len(released) == len(today):
        for index, item in enumerate(released):
            yield from changes(item, today[index], (*path, str(index)))
    elif not _same_value(released, today):
        yield Change(field, released, today)


def _same_value(released, today) -> bool:
    if type(released) is not type(today):
        return False
    if isinstance(released, float):
        # The last digits of float32 arithmetic depend on the processor.
        return math.isclose(released, today, rel_tol=1e-4, abs_tol=1e-6)
    return released == today
