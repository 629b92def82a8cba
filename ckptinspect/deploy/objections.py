"""Finding every reason to refuse a `freeze`, and one command that fixes them all."""

import json
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ckptinspect.deploy.loading import Model
from ckptinspect.deploy.request import Request
from ckptinspect.errors import CkptError
from ckptinspect.text import command_line

# Each remedy costs a pass over the graph.
_MAX_REMEDIES_TRIED = 3


class Objection(CkptError):
    """A refusal that further options can fix. `remedies` are the request with those options, the best first."""

    def __init__(
        self, cause: str = "", remedies: Sequence[Request] = (), *, where: object = None, hint: str | None = None
    ) -> None:
        super().__init__(cause, where=where, hint=hint)
        self.remedies = remedies


class SeveralErrors(CkptError):
    """Reasons to refuse a `freeze` that do not depend on each other, and then the command that fixes them."""

    def __init__(self, errors: Sequence[CkptError], where: str, command: str | None = None) -> None:
        sentences = []
        for number, error in enumerate(errors, start=1):
            subject = "" if error.where in (None, where) else f"{error.where}: "
            sentences += [f"({number}) {subject}{error.cause.removesuffix('.')}.", error.hint]
        super().__init__(
            f"the model cannot be frozen, for {len(errors)} reasons", where=where, hint=_advice(sentences, command)
        )
        self.errors = list(errors)

    def __reduce__(self) -> tuple[type[CkptError], tuple[str], dict[str, object]]:
        return CkptError, (str(self),), vars(self)


class Objections(NamedTuple):
    """Every reason to refuse a request. `remedy` is a changed request that avoids them all, if there is one."""

    errors: list[CkptError]
    remedy: Request | None


def errors_of(*checks: Callable[[], object]) -> list[CkptError]:
    """Call each check, and collect the errors that they raise."""
    errors = []
    for check in checks:
        try:
            check()
        except CkptError as error:
            errors.append(error)
    return errors


def objections_to(request: Request, rehearse: Callable[[Request], object]) -> Objections:
    """`rehearse` tries a request without writing anything, and raises the error that it would cause."""
    errors = errors_of(lambda: rehearse(request))
    return objections_from(errors[0], rehearse) if errors else Objections([], request)


def objections_from(error: CkptError, rehearse: Callable[[Request], object]) -> Objections:
    """Try an error's remedies, and those of the errors that they lead to."""
    if isinstance(error, SeveralErrors):
        return Objections(error.errors, remedy=None)
    if not isinstance(error, Objection):
        return Objections([error], remedy=None)
    failures = []
    for remedy in error.remedies[:_MAX_REMEDIES_TRIED]:
        further = objections_to(remedy, rehearse)
        if further.remedy is not None:
            return Objections([error, *further.errors], further.remedy)
        failures.append(further.errors)
    return Objections([error, *failures[0]] if failures else [error], remedy=None)


def refusal(errors: list[CkptError], where: str, command: str | None = None) -> CkptError:
    """One error that gives all of these, and then the command."""
    if len(errors) > 1:
        return SeveralErrors(errors, where, command)
    (error,) = errors
    if command is None:
        return error
    return CkptError(error.cause, where=error.where, hint=_advice([error.hint], command))


def _advice(sentences: Sequence[str | None], command: str | None) -> str:
    return " ".join(filter(None, [*sentences, command and f"Run: {command}"]))


def freeze_command(model: Model, request: Request, out: str, force: bool) -> str:
    """The command line that makes this request."""
    words = ["-o", out]
    if model.graph_file:
        words += ["--graph", str(model.graph_file)]
    if request.signature:
        words += ["--signature", request.signature]
    for name in request.outputs:
        words += ["--output-node", name]
    for name in request.inputs:
        words += ["--input-node", name]
    for name, value in request.constants.items():
        words += ["--const", f"{name}={_as_text(value)}"]
    if model.ema:
        words += ["--ema", model.ema]
    if request.allow_unsafe_ops:
        words.append("--allow-unsafe-ops")
    if force:
        words.append("--force")
    return command_line("freeze", model.path, *words)


def _as_text(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, str):
        return value
    return json.dumps(np.asarray(value).tolist(), default=_as_text)
