"""Keras's formats: `.keras` archives, `.weights.h5` alone, in shards or in a KerasHub preset, and legacy `.h5`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ckptinspect.classify.ledger import Ledger
from ckptinspect.formats.base import Format
from ckptinspect.formats.keras.names import ARCHIVE_NAME, LEGACY_NAME, WEIGHTS_MEMBER, WEIGHTS_NAME
from ckptinspect.formats.keras.preset_finder import WeightsFinder
from ckptinspect.formats.probe import Probe
from ckptinspect.formats.shards import WEIGHT_MAP_START, refuse_foreign_index
from ckptinspect.formats.writers import Rewriter
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.storage.location import Location

if TYPE_CHECKING:
    from ckptinspect.formats.keras.source import KerasSource


def _is_archive(probe: Probe) -> bool:
    return probe.zip_members is not None and WEIGHTS_MEMBER in probe.zip_members


def _is_hdf5(probe: Probe) -> bool:
    return probe.starts_with(rb"\x89HDF\r\n\x1a\n")


def _is_weights(probe: Probe) -> bool:
    if _is_hdf5(probe):
        return probe.location.name.endswith(".weights.h5")
    # Only JSON is worth decoding. UTF-16 has a zero after the brace, or before it.
    if b"{" not in probe.head[:64]:
        return False
    refuse_foreign_index(probe)
    return probe.text_has(WEIGHT_MAP_START + r'(?![^}]*?\.safetensors")')


def _open_archive(file: Location) -> KerasSource:
    from ckptinspect.formats.keras.containers import ArchiveSource

    return ArchiveSource(file)


def _open_weights(file: Location) -> KerasSource:
    """Only the inside of an HDF5 file tells its layout, so the source says which of the two formats it is."""
    from ckptinspect.formats.keras.containers import Hdf5Source, ShardedSource

    if not file.is_file():
        from ckptinspect.formats.keras.preset import PresetSource

        return PresetSource(file)
    return Hdf5Source(file) if _is_hdf5(Probe(file)) else ShardedSource(file)


def _read_evidence(source: KerasSource, ledger: Ledger) -> None:
    from ckptinspect.formats.keras.evidence import read_keras_file

    read_keras_file(ledger, source.record)


def _rewriter(checkpoint: Checkpoint) -> Rewriter:
    from ckptinspect.formats.keras.rewriter import rewriter_for

    return rewriter_for(checkpoint)


ARCHIVE = Format(
    name=ARCHIVE_NAME,
    open=_open_archive,
    recognises=_is_archive,
    suffixes=(".keras",),
    evidence=_read_evidence,
    rewriter=_rewriter,
)
WEIGHTS = Format(
    name=WEIGHTS_NAME,
    open=_open_weights,
    recognises=_is_weights,
    suffixes=(".weights.h5",),
    weak_suffixes=(".weights.json",),
    finder=WeightsFinder(),
    evidence=_read_evidence,
    rewriter=_rewriter,
    shares_container=True,
)
LEGACY = Format(
    name=LEGACY_NAME,
    open=_open_weights,
    recognises=_is_hdf5,
    suffixes=(".h5", ".hdf5"),
    evidence=_read_evidence,
    rewriter=_rewriter,
    shares_container=True,
)
