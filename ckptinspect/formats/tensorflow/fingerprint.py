"""A SavedModel's graph against the checksum in its `fingerprint.pb`, which TensorFlow's loader never compares."""

from collections.abc import Iterator

from ckptinspect.errors import DamagedError
from ckptinspect.model.problem import Problem
from ckptinspect.protos.farmhash import SHORTEST_BYTES, fingerprint64
from ckptinspect.protos.map_order import with_sorted_maps
from ckptinspect.protos.messages import parse
from ckptinspect.protos.tensorflow_pb2 import FingerprintDef
from ckptinspect.rules import Caveat, Rule
from ckptinspect.storage.lfs import refuse_lfs_pointer
from ckptinspect.storage.location import Location

# The versions of the fingerprint whose checksum is known to be that of the whole `saved_model.pb`.
_KNOWN_PRODUCERS = (1, 4)
_LARGEST_BYTES = 1 << 16


def check_fingerprint(fingerprint: Location, graph: Location) -> Iterator[Problem]:
    try:
        refuse_lfs_pointer(fingerprint)
        recorded = parse(FingerprintDef, fingerprint.read(0, _LARGEST_BYTES))
    except DamagedError:
        yield Problem(Caveat.UNSEEN_GRAPH, f"{fingerprint} cannot be read, so the graph's checksum is not known.")
        return
    is_known = recorded.version.producer in _KNOWN_PRODUCERS and recorded.saved_model_checksum != 0
    if not is_known or not graph.name.endswith(".pb"):
        yield Problem(Caveat.UNSEEN_GRAPH, f"{fingerprint} does not contain a supported kind of checksum.")
    elif not _has_checksum(graph.read(), recorded.saved_model_checksum):
        message = f"{graph} does not match the checksum in {fingerprint.name}: one of them changed after the save."
        fix = f"Copy the whole folder again. If the graph was edited on purpose, delete {fingerprint.name}."
        yield Problem(Rule.DAMAGED_GRAPH, message, fix=fix)


def _has_checksum(data: bytes, checksum: int) -> bool:
    """TensorFlow parses the file, writes it again in C++, and hashes that."""
    if len(data) < SHORTEST_BYTES:
        return False
    try:
        return fingerprint64(with_sorted_maps(data)) == checksum
    except DamagedError:
        return False
