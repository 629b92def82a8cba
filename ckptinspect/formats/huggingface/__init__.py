"""Hugging Face folders: a model or a PEFT adapter with its config, and a Trainer's checkpoint."""

from typing import TYPE_CHECKING

from ckptinspect.classify.ledger import Ledger
from ckptinspect.formats.base import Format
from ckptinspect.formats.huggingface.finder import FolderFinder
from ckptinspect.formats.huggingface.layout import TRAINER_FORMAT
from ckptinspect.formats.writers import Rewriter
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.storage.location import Location

if TYPE_CHECKING:
    from ckptinspect.formats.huggingface.source import FolderSource


def _open(folder: Location) -> "FolderSource":
    from ckptinspect.formats.huggingface.source import FolderSource

    return FolderSource(folder)


def _evidence(source: "FolderSource", ledger: Ledger) -> None:
    from ckptinspect.formats.huggingface.evidence import read_evidence

    read_evidence(source, ledger)


def _rewriter(checkpoint: Checkpoint) -> Rewriter:
    from ckptinspect.formats.huggingface.rewriter import FolderRewriter

    return FolderRewriter(checkpoint)


# A folder without training state reports the format of its weights.
FOLDER = Format(name=TRAINER_FORMAT, open=_open, finder=FolderFinder(), evidence=_evidence, rewriter=_rewriter)
