"""The checks, in one place, for what a graph does besides computing its outputs."""

from ckptinspect.graphs.lookup_tables import FILE_TABLE_OPS, TABLE_INIT_OPS, empty_tables, table_of
from ckptinspect.graphs.training_ops import scalar_value, training_on_path
from ckptinspect.graphs.unsafe_ops import CHECKPOINT_OP, is_unsafe

__all__ = [
    "CHECKPOINT_OP",
    "FILE_TABLE_OPS",
    "TABLE_INIT_OPS",
    "empty_tables",
    "is_unsafe",
    "scalar_value",
    "table_of",
    "training_on_path",
]
