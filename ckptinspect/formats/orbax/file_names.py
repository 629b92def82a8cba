"""The names of the files in an Orbax checkpoint."""

from ckptinspect.model.patterns import lazy_pattern

CHECKPOINT_METADATA = "_CHECKPOINT_METADATA"
TREE_METADATA = "_METADATA"
MANIFEST = "manifest.ocdbt"
COMMIT_MARK = "commit_success.txt"
STRINGS = "_strings.json"
SHARDING = "_sharding"
ARRAY_METADATA_FOLDER = "array_metadatas"
ZARR2_HEADER = ".zarray"
ZARR3_HEADER = "zarr.json"
# Early versions kept the tree in this msgpack file.
EARLY_TREE = "checkpoint"

RECORDS = frozenset({CHECKPOINT_METADATA, TREE_METADATA, COMMIT_MARK, STRINGS, SHARDING})
# The ending of a folder that is still being written.
UNFINISHED = lazy_pattern(r"\.orbax-checkpoint-tmp(?:-\d+)?$")
# OCDBT's data files and Zarr's chunks, with the files that describe them.
_DATA_FILE = lazy_pattern(r"[0-9a-f]{32}|\d+(?:\.\d+)*|c|process_\d+|manifest\.ocdbt|\.zarray|zarr\.json")


def is_own_file(name: str) -> bool:
    return name in RECORDS or _DATA_FILE.fullmatch(name) is not None
