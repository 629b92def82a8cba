"""The files that hold a TensorFlow checkpoint's values."""

from enum import StrEnum

from ckptinspect.model.source import Source
from ckptinspect.storage.location import Location


class TensorFlowPart(StrEnum):
    """The parts of the disk that only TensorFlow's formats have."""

    UNREFERENCED = "unreferenced bytes"
    GRAPH_STRUCTURE = "graph structure"
    SAVED_GRAPH = "graph (saved_model.pb)"
    SAVED_TEXT_GRAPH = "graph (saved_model.pbtxt)"
    KERAS_METADATA = "Keras metadata"
    FINGERPRINT = "fingerprint"
    DEBUG = "debug information"


class Store(Source):
    """Tensors and nothing else. A checkpoint or a SavedModel has one, and adds its graph.

    This base class is the empty store of a SavedModel without variables.
    """

    def __init__(self, location: Location) -> None:
        super().__init__(location)
        # What a Saver was given, and so what its `.meta` is named after.
        self.prefix = location

    def checksums_of(self, name: str) -> tuple[int, ...]:
        """The recorded checksum of each piece of a tensor. Empty if the index has none."""
        return ()
