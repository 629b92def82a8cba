"""GGUF, the format of llama.cpp: one file, or a split set."""

from ckptinspect.classify.ledger import Ledger
from ckptinspect.formats.base import Format
from ckptinspect.formats.gguf.splits import SplitFinder
from ckptinspect.formats.probe import Probe
from ckptinspect.formats.writers import NothingToDrop
from ckptinspect.model.evidence import Evidence
from ckptinspect.model.roles import Role
from ckptinspect.model.source import Source
from ckptinspect.storage.location import Location

# GGUF fixes its tensors' names. These are computed from the model's settings, and never trained.
_POSITION_TABLES = ("rope_freqs.weight", "rope_factors_long.weight", "rope_factors_short.weight")


def _is_gguf(probe: Probe) -> bool:
    return probe.starts_with(rb"GGUF") and probe.text is None


def _open(file: Location) -> Source:
    from ckptinspect.formats.gguf.source import GgufSource

    return GgufSource(file)


def _evidence(source: Source, ledger: Ledger) -> None:
    ledger.slots_are_known = True
    for name in source.entries:
        if name in _POSITION_TABLES:
            ledger.decide(name, Role.STATE, Evidence.KEY)
        elif ledger.can_train(name):
            ledger.decide(name, Role.TRAINABLE, Evidence.ASSUMED)
        else:
            # Inference needs every tensor in the file, whatever its name or type.
            ledger.decide(name, Role.STATE, Evidence.DTYPE if ledger.is_integer(name) else Evidence.ASSUMED)


GGUF = Format(
    name="gguf",
    open=_open,
    recognises=_is_gguf,
    suffixes=(".gguf",),
    finder=SplitFinder(),
    evidence=_evidence,
    rewriter=NothingToDrop,
    is_converted=True,
)
