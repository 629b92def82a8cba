"""ONNX models, with their external data."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ckptinspect.classify.ledger import Ledger
from ckptinspect.formats.base import Format
from ckptinspect.formats.onnx.finder import SUFFIX, OnnxFinder, is_onnx
from ckptinspect.formats.writers import NothingToDrop
from ckptinspect.storage.location import Location

if TYPE_CHECKING:
    from ckptinspect.formats.onnx.source import OnnxSource


def _open(file: Location) -> OnnxSource:
    from ckptinspect.formats.onnx.source import OnnxSource

    return OnnxSource(file)


def _read_evidence(source: OnnxSource, ledger: Ledger) -> None:
    from ckptinspect.formats.onnx.evidence import read_graph_evidence

    read_graph_evidence(source.model, ledger)


ONNX = Format(
    name="onnx",
    open=_open,
    recognises=is_onnx,
    suffixes=(SUFFIX,),
    finder=OnnxFinder(),
    evidence=_read_evidence,
    rewriter=NothingToDrop,
    is_converted=True,
)
