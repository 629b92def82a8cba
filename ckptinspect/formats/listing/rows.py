"""What the readers of a listing's three forms have in common."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from ckptinspect.errors import CkptError, ForeignError
from ckptinspect.model import dtypes
from ckptinspect.storage.location import Location

# A line that cannot be read is an error if it looks like this, and is otherwise passed over.
LOOKS_LIKE_A_VARIABLE = re.compile(
    "|".join(
        [
            r"\(DT_",
            r"^tensor(?:_name)?:",
            r"^\S+\s*[\[(]\s*(?:[-\d?]|None|$)",  # a name, and the start of a shape
            r"^\[?\(['\"]",  # the start of a pair
            r"^[\w.-]+/\S*$",  # a name alone
            r"^\S+ +[\d, ]*\d\]$",  # a name, and the end of a shape
            rf"^\S+ +\((?:DT?$|(?:{'|'.join(dtypes.BY_NAME)})\b)",  # a name, and the start of a dtype
        ]
    )
)


class Row(NamedTuple):
    """A variable as written in the listing. `place` is its position, for error messages."""

    place: str
    name: str
    dtype: str | None
    shape: str
    # The other columns of one of our own listings.
    columns: Mapping[str, Any] = {}


def bad_line(location: Location, place: str, cause: str) -> CkptError:
    """For a printed listing."""
    return CkptError(
        cause, where=f"{location}, {place}", hint="Fix or remove it. A valid line looks like `name (DT_FLOAT) [3,4]`."
    )


def bad_row(location: Location, place: str, cause: str) -> CkptError:
    """For one of our own listings."""
    return CkptError(cause, where=f"{location}, {place}", hint="Fix or remove it, or save the listing again.")


def no_listing(location: Location, cause: str) -> ForeignError:
    hint = "Check the path. To save a listing, use `ls --format json`."
    return ForeignError(f"is not a checkpoint or a listing: {cause}", where=location, hint=hint)
