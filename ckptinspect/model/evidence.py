"""The kinds of evidence for a role."""

from enum import StrEnum


class Evidence(StrEnum):
    """The `evidence` column of a listing. `docs/roles.md` explains each."""

    # From a training graph
    COLLECTION = "collection"
    UPDATE_OP = "update-op"
    ASSIGNMENT = "assignment"
    GRAPH = "graph"
    # From what the framework recorded beside the values
    OBJECT_GRAPH = "object-graph"
    SLOT_RECORD = "slot-record"
    CONFIG = "config"
    LAYER = "layer"
    # A kernel that LoRA leaves frozen, saved with its adapter merged in.
    LORA = "lora"
    KEY = "key"
    LISTING = "listing"
    # A second copy of a weight: the same name and checksum as one that a function is bound to.
    DUPLICATE = "duplicate"
    # Inferred
    ORDER = "order"
    DTYPE = "dtype"
    NO_SLOT = "no-slot"
    # Guessed
    NAME = "name"
    ASSUMED = "assumed"


GUESSES = frozenset({Evidence.NAME, Evidence.ASSUMED})
