"""TFLite (LiteRT) models: one FlatBuffer that holds the ops and their constant tensors."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ckptinspect.classify.ledger import Ledger
from ckptinspect.formats.base import Format
from ckptinspect.formats.probe import Probe
from ckptinspect.formats.writers import NothingToDrop
from ckptinspect.storage.location import Location

if TYPE_CHECKING:
    from ckptinspect.formats.tflite.source import TfliteSource


def _is_tflite(probe: Probe) -> bool:
    return probe.starts_with(rb"....TFL3")


def _open(file: Location) -> TfliteSource:
    from ckptinspect.formats.tflite.source import TfliteSource

    return TfliteSource(file)


def _evidence(source: TfliteSource, ledger: Ledger) -> None:
    from ckptinspect.formats.tflite.roles import record_roles

    record_roles(source, ledger)


TFLITE = Format(
    name="tflite",
    open=_open,
    recognises=_is_tflite,
    suffixes=(".tflite",),
    weak_suffixes=(".lite",),
    evidence=_evidence,
    rewriter=NothingToDrop,
    is_converted=True,
)
