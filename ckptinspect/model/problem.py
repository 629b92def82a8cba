"""Something wrong with a checkpoint's files, kept as a record so that `ls` can warn where `verify` collects."""

from typing import NamedTuple

from ckptinspect.errors import DamagedError
from ckptinspect.rules import Caveat, Rule


class Problem(NamedTuple):
    """`rule` is the id that `verify` and `audit` report it under, and `variables` are the affected tensors."""

    rule: Rule | Caveat
    message: str
    variables: tuple[str, ...] = ()
    fix: str = ""
    # The message without the name of the file, for a table that has the file in another column.
    cause: str = ""

    def __str__(self) -> str:
        return f"{self.message} {self.fix}".rstrip()

    def as_error(self) -> DamagedError:
        rule = self.rule if isinstance(self.rule, Rule) else Rule.DAMAGED_FILE
        return DamagedError(self.message.removesuffix("."), rule, hint=self.fix)
