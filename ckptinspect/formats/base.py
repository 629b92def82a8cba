"""The record that describes a format. All that the rest of the program knows of a format is in it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from enum import IntEnum
from typing import Any, Generic, NamedTuple, TypeVar

from ckptinspect.classify.ledger import Ledger
from ckptinspect.formats.finder import Finder
from ckptinspect.formats.probe import Probe
from ckptinspect.formats.writers import Exporter, Rewriter
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.model.problem import Problem
from ckptinspect.model.source import Source
from ckptinspect.storage.location import Location

AnySource = TypeVar("AnySource", bound=Source)


class Rank(IntEnum):
    """Where a folder holds several kinds of checkpoint, it means the kind that comes first here."""

    TRAINING = 0
    OLD_TRAINING = 1
    MODEL = 2
    # Loose arrays may be data.
    ARRAYS = 3


def _never(probe: Probe) -> bool:
    return False


def _no_evidence(source: Source, ledger: Ledger) -> None:
    """Roles then come from names alone."""


class Format(NamedTuple, Generic[AnySource]):
    """A format needs a name, a way to open it, and `recognises` or a `finder`. The rest is optional.

    Its functions import the reader when they are called, so that a listing pays only for its own format.
    A record is sent to worker processes, so they must be functions of a module, not lambdas.
    """

    # The `format` of the JSON, and of each source that it opens.
    name: str
    open: Callable[[Location], AnySource]
    # Whether a file is of this format, by its content.
    recognises: Callable[[Probe], bool] = _never
    # Endings that imply this format. A file with such an ending that is not a checkpoint is reported as damaged.
    suffixes: tuple[str, ...] = ()
    # Endings that it often has, and other files have too.
    weak_suffixes: tuple[str, ...] = ()
    # Finds a checkpoint that is more than one file.
    finder: Finder = Finder()
    # Records what the files say about roles.
    evidence: Callable[[AnySource, Ledger], None] = _no_evidence
    # For `strip`. The default refuses.
    rewriter: Callable[[Checkpoint], Rewriter] = Rewriter
    # For `export`, if it can write this format.
    exporter: Callable[[str | None], Exporter] | None = None
    # Other ways to open it, by the name that `--engine` takes.
    engines: Mapping[str, Callable[[Location], AnySource]] = {}
    # None for a format that is read only when it is named, and never found in a folder.
    rank: Rank | None = Rank.MODEL
    # Whether `du` and `--recursive` look for it.
    is_searched: bool = True
    # Its files hold a TensorFlow graph.
    is_graph: bool = False
    # Other tools use the same container, so only opening a file tells whether it is a checkpoint.
    shares_container: bool = False
    # It holds a copy of a model that was converted for inference, with weights in a layout of its own.
    is_converted: bool = False


class Target(NamedTuple):
    """A checkpoint that has been found but not opened. If the format is not set, it is detected from the content."""

    format: Format[Any] | None
    location: Location
    problems: tuple[Problem, ...] = ()
    # The run's index that led to it.
    run_index: Location | None = None
    # The folder whose name has its step, as `step_100` is for `step_100/model.pt`.
    step_folder: Location | None = None
