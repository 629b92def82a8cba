"""Opening a checkpoint."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ckptinspect.choices import Engine
from ckptinspect.discovery import opening
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.storage.location import PathLike

if TYPE_CHECKING:
    from ckptinspect.api.reader import CheckpointReader


def scan(path: PathLike = ".", *, step: int | None = None, engine: Engine = "native") -> Checkpoint:
    """List and classify a checkpoint. Only its metadata is read.

    Args:
        path: A prefix, any of a checkpoint's files, a folder, a state file, a saved listing or a URL.
        step: The step to take, if `path` is a run. Default: the one that its state file names, or else the highest.
        engine: `"tensorflow"` reads the values with TensorFlow's own reader.

    Returns:
        A `Checkpoint`, which the other calls take in place of a path.

    Raises:
        NotFoundError: There is no checkpoint at `path`.
        DamagedError: Its files are too damaged to list.
        ForeignError: The file is in an unsupported format.

    Example:
        with scan("fixtures/run") as checkpoint:
            slots = checkpoint.select(roles="slot")
    """
    return opening.scan(path, step, engine)


def load_checkpoint(ckpt_dir_or_file: PathLike, *, step: int | None = None) -> CheckpointReader:
    """A replacement for `tf.train.load_checkpoint` that reads every format, without importing TensorFlow.

    Args:
        ckpt_dir_or_file: Any path that `scan` takes. For a folder, the checkpoint that its state file names.
        step: The step to read, if the path is a run.

    Returns:
        A `CheckpointReader`, which has the methods of TensorFlow's reader.

    Raises:
        CkptError: As from `scan`. For a folder it is a `ValueError` too, and where TensorFlow is imported, also of
            the class in `tf.errors` that its reader would raise.

    Example:
        weights = load_checkpoint("fixtures/run").get_tensor("head/weights")
    """
    from ckptinspect.api.reader import open_reader

    return open_reader(ckpt_dir_or_file, step)
