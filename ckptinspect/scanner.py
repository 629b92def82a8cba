"""Opening a checkpoint: the two calls that every other one starts from."""

from ckptinspect.classify.inventory import classify
from ckptinspect.model import Checkpoint
from ckptinspect.readers.registry import open_source
from ckptinspect.readers.source import Source
from ckptinspect.storage.location import PathLike


def scan(path: PathLike = ".", *, step: int | None = None, engine: str = "native") -> Checkpoint:
    """List and classify the checkpoint at `path`: a prefix, member file, folder, state file or URL."""
    return classify(open_source(path, step, engine))


def load_checkpoint(ckpt_dir_or_file: PathLike) -> Source:
    """A stand-in for `tf.train.load_checkpoint` that reads every format, without importing TensorFlow."""
    return open_source(ckpt_dir_or_file)


def scanned(checkpoint: Checkpoint | PathLike) -> Checkpoint:
    return checkpoint if isinstance(checkpoint, Checkpoint) else scan(checkpoint)
