"""What each of TensorFlow's ops takes and gives, for checks that must work without TensorFlow.

`ops.json` is written from TensorFlow's registry by `UPDATE_OPS=1 pytest tests/checks/test_op_lists.py`.
"""

import json
from functools import cache
from importlib.resources import files
from typing import NamedTuple, TypedDict


class Argument(TypedDict, total=False):
    """An input or an output. Its dtypes are given by one of `type`, `type_attr` and `type_list_attr`."""

    type: int
    type_attr: str
    type_list_attr: str
    number_attr: str
    is_ref: bool


class Op(TypedDict, total=False):
    """Empty fields are left out."""

    inputs: list[Argument]
    outputs: list[Argument]
    # The attributes that have no default.
    required: list[str]
    # The defaults of those attributes that an argument names.
    defaults: dict[str, int | list[int]]
    # The GraphDef version from which the op is refused.
    removed: int


class OpTable(NamedTuple):
    """`release` is the TensorFlow that the table was taken from."""

    release: str
    ops: dict[str, Op]


@cache
def op_table() -> OpTable:
    return OpTable(**json.loads(files("ckptinspect.graphs").joinpath("ops.json").read_bytes()))
