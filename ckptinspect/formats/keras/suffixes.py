"""Keras 3 chooses its loader by a file's name, and refuses a file whose content is of another kind."""

from ckptinspect.formats.keras.names import ARCHIVE_NAME, LEGACY_NAME, WEIGHTS_NAME

SHARDED_ENDING = ".weights.json"
_ENDINGS_OF_FORMAT = {ARCHIVE_NAME: (".keras",), WEIGHTS_NAME: (".weights.h5",), LEGACY_NAME: (".h5", ".hdf5")}
# Those in one row are the same to Keras. The first row that matches counts.
_ENDINGS = ((".keras",), (".weights.h5",), (SHARDED_ENDING,), (".h5", ".hdf5"))
_OTHER_ENDINGS = (".zip", ".json")


def endings_of(name: str) -> tuple[str, ...]:
    """The endings that mean the same to Keras as this name's does."""
    return next((endings for endings in _ENDINGS if name.endswith(endings)), ())


def loadable_name(name: str, format: str) -> str:
    """The name under which Keras loads a file of this format. It is `name` itself if that will do."""
    wanted = _ENDINGS_OF_FORMAT[format]
    found = endings_of(name)
    if found == wanted:
        return name
    ending = next((ending for ending in found + _OTHER_ENDINGS if name.endswith(ending)), "")
    stem = name.removesuffix(ending).removesuffix(".weights")
    return stem + wanted[0]
