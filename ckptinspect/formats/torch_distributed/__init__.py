"""The folders that `torch.distributed.checkpoint` writes. Their pickles are read as data, and torch is not imported."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ckptinspect.classify.ledger import Ledger
from ckptinspect.formats.base import Format, Rank
from ckptinspect.formats.torch_distributed.finder import DistributedFinder
from ckptinspect.storage.location import Location

if TYPE_CHECKING:
    from ckptinspect.formats.torch_distributed.source import DistributedSource


def _open(folder: Location) -> DistributedSource:
    from ckptinspect.formats.torch_distributed.source import DistributedSource

    return DistributedSource(folder)


def _evidence(source: DistributedSource, ledger: Ledger) -> None:
    from ckptinspect.formats.torch_distributed.evidence import read_state

    read_state(source, ledger)


TORCH_DISTRIBUTED = Format(
    "torch-distributed", _open, finder=DistributedFinder(), evidence=_evidence, rank=Rank.TRAINING
)
