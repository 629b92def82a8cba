"""Orbax checkpoints, as JAX, Flax and Keras write them. Neither JAX nor Orbax is imported."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ckptinspect.classify.ledger import Ledger
from ckptinspect.formats.base import Format, Rank
from ckptinspect.formats.orbax.finder import OrbaxFinder
from ckptinspect.storage.location import Location

if TYPE_CHECKING:
    from ckptinspect.formats.orbax.source import OrbaxSource


def _open(folder: Location) -> OrbaxSource:
    from ckptinspect.formats.orbax.source import OrbaxSource

    return OrbaxSource(folder)


def _evidence(source: OrbaxSource, ledger: Ledger) -> None:
    from ckptinspect.formats.orbax.flax_evidence import read_flax_tree
    from ckptinspect.formats.orbax.keras_evidence import is_keras_tree, read_keras_tree

    ledger.slots_are_known = True
    if is_keras_tree(source):
        read_keras_tree(source, ledger)
    else:
        read_flax_tree(source, ledger)


ORBAX = Format("orbax", _open, finder=OrbaxFinder(), evidence=_evidence, rank=Rank.TRAINING)
