"""The plan of a write: which variables go out, under which names, with whose values."""

from typing import NamedTuple

from ckptinspect.model.variable import Variable


class Item(NamedTuple):
    """`variable` goes out as `name`, with the values stored under `key`: its own, or its average's."""

    name: str
    key: str
    variable: Variable
    # The variable's label, without the ending that most of its format's keys have.
    label: str
    # The label that an earlier release gave it, if that differs. Only `diff` fills it.
    former_label: str = ""
