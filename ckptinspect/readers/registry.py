"""The table of readers. Each is imported when a file of its kind turns up."""

import sys
from collections.abc import Callable

from ckptinspect.errors import CkptError, ForeignError
from ckptinspect.readers.bundle import BundleSource
from ckptinspect.readers.detect import detect, foreign
from ckptinspect.readers.folder import Target
from ckptinspect.readers.locate import locate
from ckptinspect.readers.source import Source
from ckptinspect.storage.location import LocalPath, Location, PathLike
from ckptinspect.storage.paths import location_of
from ckptinspect.text import some_of

ENGINES = ("native", "tensorflow")
STDIN = "-"


def _lazy(module: str, name: str, **options: bool) -> Callable[[Location], Source]:
    def open_with(location: Location) -> Source:
        from importlib import import_module

        source: Source = getattr(import_module(f"ckptinspect.readers.{module}"), name)(location, **options)
        return source

    return open_with


def _open_zip(location: Location) -> Source:
    from ckptinspect.readers.archive import Archive
    from ckptinspect.readers.arrays import NumpySource
    from ckptinspect.readers.keras import WEIGHTS_MEMBER, KerasSource

    archive = Archive(location)
    if WEIGHTS_MEMBER in archive.members:
        return KerasSource(location, archive)
    if any(name.endswith("data.pkl") for name in archive.members):
        raise foreign(location, "PyTorch")
    if all(name.endswith(".npy") for name in archive.members):
        return NumpySource(location, archive)
    holds = some_of(archive.members)
    raise ForeignError(f"{location}: is a zip of {holds}, not a .keras or .npz. Unpack it, and give the folder.")


def _misnamed_saved_model(location: Location) -> Source:
    raise ForeignError(f"{location}: is a SavedModel's graph. Name it saved_model.pb, beside its variables folder.")


READERS: dict[str, Callable[[Location], Source]] = {
    "bundle": BundleSource,
    "v1": _lazy("v1", "V1Source"),
    "saved-model": _lazy("saved_model", "open_saved_model"),
    "saved-model-file": _misnamed_saved_model,
    "graph": _lazy("frozen_graph", "FrozenGraphSource"),
    "zip": _open_zip,
    "hdf5": _lazy("keras", "KerasSource"),
    "keras-index": _lazy("keras", "KerasSource", sharded=True),
    "safetensors": _lazy("arrays", "SafetensorsSource"),
    "safetensors-index": _lazy("arrays", "SafetensorsSource", sharded=True),
    "npy": _lazy("arrays", "NumpySource"),
    "listing": _lazy("listing", "ListingSource"),
}


def open_target(target: Target, engine: str = "native") -> Source:
    if engine not in ENGINES:
        raise CkptError(f"'{engine}' is no engine. The engines are {' and '.join(ENGINES)}.")
    if engine == "tensorflow":
        from ckptinspect.readers.tf_engine import TensorFlowSource

        source: Source = TensorFlowSource(target)
    else:
        source = READERS[detect(target.location) if target.kind == "file" else target.kind](target.location)
    source.problems[:0] = target.problems
    return source


def open_source(path: PathLike | Location, step: int | None = None, engine: str = "native") -> Source:
    location = location_of(path)
    if location.path == STDIN or location.is_pipe():
        from ckptinspect.readers.listing import ListingSource

        if location.path == STDIN:
            return ListingSource(LocalPath("<stdin>"), sys.stdin.buffer.read())
        with location.open() as pipe:
            return ListingSource(location, pipe.read())
    return open_target(locate(location, step), engine)
