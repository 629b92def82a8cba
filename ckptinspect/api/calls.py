"""The public calls, and the types that they take and raise."""

from collections.abc import Callable
from functools import cache, wraps

from ckptinspect.api.averaging import average
from ckptinspect.api.checking import audit, verify
from ckptinspect.api.comparing import diff
from ckptinspect.api.history import history
from ckptinspect.api.looking import du, inspect_graph, show, size, stats
from ckptinspect.api.opening import load_checkpoint, scan
from ckptinspect.api.planning import estimate
from ckptinspect.api.pruning import prune
from ckptinspect.api.reader import CheckpointReader
from ckptinspect.api.reporting import report
from ckptinspect.api.shipping import export, freeze, merge, run, strip
from ckptinspect.errors import AccessError, CkptError, DamagedError, ForeignError, NotFoundError, TransferError
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.model.evidence import Evidence
from ckptinspect.model.roles import Role
from ckptinspect.model.style import Style
from ckptinspect.model.variable import Variable
from ckptinspect.rules import Rule, Severity

__all__ = [
    "AccessError",
    "Checkpoint",
    "CheckpointReader",
    "CkptError",
    "DamagedError",
    "Evidence",
    "ForeignError",
    "NotFoundError",
    "Role",
    "Rule",
    "Severity",
    "Style",
    "TransferError",
    "Variable",
    "audit",
    "average",
    "diff",
    "du",
    "estimate",
    "export",
    "freeze",
    "history",
    "inspect_graph",
    "load_checkpoint",
    "merge",
    "prune",
    "report",
    "run",
    "scan",
    "show",
    "size",
    "stats",
    "strip",
    "verify",
]


@cache
def for_python(name: str) -> object:
    """What `ckptinspect.NAME` is. The commands import the plain functions, so their errors keep naming flags."""
    member = globals()[name]
    return member if isinstance(member, type) else _naming_arguments(member)


def _naming_arguments(call: Callable[..., object]) -> Callable[..., object]:
    @wraps(call)
    def public_call(*args: object, **kwargs: object) -> object:
        try:
            return call(*args, **kwargs)
        except CkptError as error:
            from ckptinspect.model.argument_names import name_arguments

            name_arguments(error, call, [*args, *kwargs.values()])
            raise

    # Where pickle will find it, to send it to another process.
    public_call.__module__ = "ckptinspect"
    return public_call
