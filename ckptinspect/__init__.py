"""Inspect, size, audit, shrink and freeze TensorFlow and Keras checkpoints, without the model's code."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ckptinspect.analysis.sizes import size as size
    from ckptinspect.errors import CkptError as CkptError
    from ckptinspect.model import Checkpoint as Checkpoint
    from ckptinspect.model import Role as Role
    from ckptinspect.model import Variable as Variable
    from ckptinspect.scanner import load_checkpoint as load_checkpoint
    from ckptinspect.scanner import scan as scan

__version__ = "0.1.0"

# The public API. Each name is imported on first use, so that a listing does not pay for the rest.
_MODULES = {
    "Checkpoint": "model",
    "CkptError": "errors",
    "Role": "model",
    "Variable": "model",
    "load_checkpoint": "scanner",
    "scan": "scanner",
    "size": "analysis.sizes",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'ckptinspect' has no attribute '{name}'")
    return getattr(import_module(f"ckptinspect.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
