"""Inspect, size, audit, shrink and freeze TensorFlow and Keras checkpoints, without the model's code."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ckptinspect.analysis.difference import diff as diff
    from ckptinspect.analysis.estimates import estimate as estimate
    from ckptinspect.analysis.graph_summary import inspect_graph as inspect_graph
    from ckptinspect.analysis.sizes import size as size
    from ckptinspect.analysis.tensor import show as show
    from ckptinspect.analysis.usage import du as du
    from ckptinspect.checks.run import audit as audit
    from ckptinspect.checks.run import verify as verify
    from ckptinspect.deploy.execute import run as run
    from ckptinspect.deploy.freeze import freeze as freeze
    from ckptinspect.deploy.merge import merge as merge
    from ckptinspect.errors import CkptError as CkptError
    from ckptinspect.model import Checkpoint as Checkpoint
    from ckptinspect.model import Role as Role
    from ckptinspect.model import Variable as Variable
    from ckptinspect.render.report import report as report
    from ckptinspect.rewrite.export import export as export
    from ckptinspect.rewrite.strip import strip as strip
    from ckptinspect.scanner import load_checkpoint as load_checkpoint
    from ckptinspect.scanner import scan as scan

__version__ = "0.1.0"

# The public API. Each name is imported on first use, so that a listing does not pay for the rest.
_MODULES = {
    "Checkpoint": "model",
    "CkptError": "errors",
    "Role": "model",
    "Variable": "model",
    "audit": "checks.run",
    "diff": "analysis.difference",
    "du": "analysis.usage",
    "estimate": "analysis.estimates",
    "export": "rewrite.export",
    "freeze": "deploy.freeze",
    "inspect_graph": "analysis.graph_summary",
    "load_checkpoint": "scanner",
    "merge": "deploy.merge",
    "report": "render.report",
    "run": "deploy.execute",
    "scan": "scanner",
    "show": "analysis.tensor",
    "size": "analysis.sizes",
    "strip": "rewrite.strip",
    "verify": "checks.run",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'ckptinspect' has no attribute '{name}'")
    return getattr(import_module(f"ckptinspect.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
