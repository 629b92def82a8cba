"""Text that lists a checkpoint: what `inspect_checkpoint` or `list_variables` printed, or our own output."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ckptinspect.classify.ledger import Ledger
from ckptinspect.formats.base import Format
from ckptinspect.formats.probe import Probe
from ckptinspect.storage.location import Location

if TYPE_CHECKING:
    from ckptinspect.formats.listing.source import ListingSource


def _is_text(probe: Probe) -> bool:
    return probe.text is not None


def _open(file: Location) -> ListingSource:
    return read_piped(file, file.read())


def read_piped(location: Location, raw: bytes) -> ListingSource:
    """For bytes that have been read already."""
    from ckptinspect.formats.listing.source import ListingSource

    return ListingSource(location, raw)


def _read_evidence(source: ListingSource, ledger: Ledger) -> None:
    from ckptinspect.formats.listing.evidence import read_listing

    read_listing(source, ledger)


LISTING = Format(name="listing", open=_open, recognises=_is_text, evidence=_read_evidence, rank=None)
