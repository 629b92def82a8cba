"""Finding every reason to refuse a `freeze`, and the one command that settles them."""

import json
import shlex
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ckptinspect.deploy.loading import Model
from ckptinspect.deploy.request import Request
from ckptinspect.errors import CkptError

# Each remedy costs a pass over the graph.
_MAX_REMEDIES_TRIED = 3


class Objection(CkptError):
    """A refusal that further options can settle. `remedies` are the request with those options, the best first."""

    def __init__(
        self, cause: str = "", remedies: Sequence[Request] = (), *, where: object = None, hint: str | None = None
    ) -> None:
        super().__init__(cause, where=where, hint=hint)
        self.remedies = remedies


class Objections(NamedTuple):
    """All that stands against a request. `remedy` is a request that settles it all, if there is one."""

    errors: list[CkptError]
    remedy: Request | None


def all_objections(error: CkptError, rehearse: Callable[[Request], object]) -> Objections:
    """Try an error's remedies, and those of the errors that they lead to. `rehearse` raises what a request meets."""
    if not isinstance(error, Objection):
        return Objections([error], remedy=None)
    failures = []
    for remedy in error.remedies[:_MAX_REMEDIES_TRIED]:
        try:
            rehearse(remedy)
        except CkptError as next_error:
            further = all_objections(next_error, rehearse)
        else:
            further = Objections([], remedy)
        if further.remedy is not None:
            return Objections([error, *further.errors], further.remedy)
        failures.append(further.errors)
    return Objections([error, *failures[0]] if failures else [error], remedy=None)


def refusal(errors: list[CkptError], where: str, command: str | None) -> CkptError:
    """One error that gives all of these, and then the command."""
    advice = [f"Run: {command}"] if command else []
    if len(errors) == 1:
        (error,) = errors
        return CkptError(error.cause, where=error.where, hint=" ".join(filter(None, [error.hint, *advice])))
    reasons = []
    for number, error in enumerate(errors, start=1):
        reasons.append(f"({number}) {error.cause.removesuffix('.')}.")
        if error.hint:
            reasons.append(error.hint)
    return CkptError(f"cannot be frozen, for {len(errors)} reasons", where=where, hint=" ".join([*reasons, *advice]))


def freeze_command(model: Model, request: Request, out: str, force: bool) -> str:
    """The command line that makes this request."""
    path = f"./{model.path}" if model.path.startswith("-") else model.path
    words = ["ckptinspect", "freeze", path, "-o", out]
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
    return shlex.join(words)


def _as_text(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, str):
        return value
    return json.dumps(np.asarray(value).tolist(), default=_as_text)
