"""What `torch.save` writes. Its pickle is read as data: nothing that it names is imported or called."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ckptinspect.classify.ledger import Ledger
from ckptinspect.formats.base import Format
from ckptinspect.formats.probe import Probe
from ckptinspect.formats.shards import WEIGHT_MAP_START, ShardFinder
from ckptinspect.formats.torch.marks import is_legacy, record_folder
from ckptinspect.formats.writers import Rewriter
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.storage.location import Location

if TYPE_CHECKING:
    from ckptinspect.formats.torch.source import TorchSource


def _is_index(probe: Probe) -> bool:
    # Only JSON is worth decoding.
    return b"{" in probe.head[:64] and probe.text_has(WEIGHT_MAP_START + r'\s*"[^"]*"\s*:\s*"[^"]*\.(?:bin|pt|pth)"')


def _is_pytorch(probe: Probe) -> bool:
    # PyTorch's own padding follows the first name. Seeing it saves reading the zip's directory twice.
    if probe.starts_with(rb"PK\x03\x04.{26}[^/]+/data\.pklFB"):
        return True
    if probe.zip_members is not None:
        return record_folder(probe.zip_members) is not None
    return is_legacy(probe) or _is_index(probe)


def _open(file: Location) -> TorchSource:
    from ckptinspect.formats.torch.source import TorchSource

    return TorchSource(file, is_index=_is_index(Probe(file)))


def _read_evidence(source: TorchSource, ledger: Ledger) -> None:
    from ckptinspect.formats.torch.evidence import read_evidence

    read_evidence(source, ledger)


def _rewriter(checkpoint: Checkpoint) -> Rewriter:
    from ckptinspect.formats.torch.rewriter import TorchRewriter

    return TorchRewriter(checkpoint)


PYTORCH = Format(
    name="pytorch",
    open=_open,
    recognises=_is_pytorch,
    evidence=_read_evidence,
    suffixes=(".pt", ".pth"),
    weak_suffixes=(".bin", ".ckpt", ".pt.tar", ".pth.tar", ".bin.index.json"),
    finder=ShardFinder(r"(.*)-\d{5}-of-\d{5}\.bin", ".bin.index.json"),
    rewriter=_rewriter,
)
