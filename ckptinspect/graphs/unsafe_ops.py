"""The ops that make a graph unsafe to run: they touch files or other hosts, or call Python."""

import re

from ckptinspect.graphs.nodes import attr
from ckptinspect.protos.tensorflow_pb2 import NodeDef

CHECKPOINT_OP = re.compile(r"Save(?:V2|Slices)?|Restore(?:V2|Slice)?|DTensorRestoreV2|MergeV2Checkpoints")

# Each may have `Experimental` before it and a version after it.
_DATASET_PATTERNS = (
    r"(?:TextLine|TFRecord|FixedLengthRecord|CSV|Sql|LMDB|MatchingFiles)Dataset",
    r"(?:Snapshot\w*|Save|Load|Cache|DataService)Dataset",
    r"DatasetToTFRecord",
    r"RegisterDataset",
    r"SnapshotDatasetReader",
    r"ListSnapshotChunksDataset",
)
_UNSAFE_PATTERNS = (
    # Python, and the process itself
    r"(?:Eager)?PyFunc(?:Stateless)?",
    r"Abort",
    # Reading files
    r"ReadFile",
    r"MatchingFiles",
    r"ImmutableConst",
    r"LoadAndRemapMatrix",
    r"GenerateVocabRemapping",
    r"RecordInput",
    r"Skipgram",
    r"(?:TextLine|TFRecord|FixedLengthRecord|WholeFile|LMDB)Reader(?:V2)?",
    r"InitializeTableFromTextFile(?:V2)?",
    # Writing files
    r"WriteFile",
    r"CreateSummary(?:File|Db)Writer",
    r"DistributedSave",
    r"DumpTensor",
    r"CalibrationStatisticsSaver",
    # Files in either direction, and other hosts
    CHECKPOINT_OP.pattern,
    rf"(?:Experimental)?(?:{'|'.join(_DATASET_PATTERNS)})(?:V\d)?",
    r"(?:Try)?Rpc\w*",
    r"Debug(?:Identity|NanCount|NumericSummary)\w*",
    r"FileSystemSetConfiguration",
    r"IO>\w+",  # the ops of tensorflow-io
)
_UNSAFE_OP = re.compile("|".join(_UNSAFE_PATTERNS))
# Where `PrintV2` can write without opening a file.
_STANDARD_STREAM = re.compile(rb"stdout|stderr|log\(\w+\)")


def is_unsafe(node: NodeDef) -> bool:
    """Whether a node touches files or other hosts, or calls Python."""
    if node.op == "PrintV2":
        stream = attr(node, "output_stream").s
        return bool(stream) and not _STANDARD_STREAM.fullmatch(stream)
    if node.op == "FixedUnigramCandidateSampler":
        return bool(attr(node, "vocab_file").s)
    return bool(_UNSAFE_OP.fullmatch(node.op))
