"""The files that a search passes over, though they may hold a model."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ckptinspect.discovery.folder import claim
from ckptinspect.discovery.search import Folder
from ckptinspect.errors import CkptError, ForeignError
from ckptinspect.formats.foreign import refuse_foreign_file, refuse_foreign_folder
from ckptinspect.formats.probe import Probe
from ckptinspect.formats.registry import FORMATS, identify
from ckptinspect.storage.location import Location

# Endings of models, and of the containers that models are shipped in.
_MAY_HOLD_A_MODEL = re.compile(
    r"(?i)\.(?:meta|pkl|pickle|joblib|dill|msgpack|npy|pt|pth|ptl|pte|ckpt|bin|weights|params|caffemodel|pdparams"
    r"|pdiparams|mlmodel|engine|plan|trt|ort|nemo|mar|ggml|ubj|cbm|t7|zip|tar|tgz|7z|tar\.\w+|(?:pkl|h5|pb|pt)\.gz)$"
)


class NotChecked(NamedTuple):
    """A file or folder that may hold a model, and that a recursive check did not check."""

    path: str
    reason: str


def passed_over_in(folder: Folder) -> Iterator[NotChecked]:
    try:
        if not any(target.location is folder.location for target in folder.targets):
            refuse_foreign_folder(folder.location, folder.members)
    except ForeignError as error:
        yield NotChecked(str(folder.location), f"It {error.cause}.")
    except CkptError:
        pass
    found = {target.location.name for target in folder.targets}
    for name, info in sorted(claim(folder.location, folder.members).rest.items()):
        if _MAY_HOLD_A_MODEL.search(name) and not info.is_dir and name not in found:
            file = folder.location.child(name)
            yield NotChecked(str(file), _reason_for(file))


def _reason_for(file: Location) -> str:
    probe = Probe(file)
    try:
        if any(format.recognises(probe) and not format.is_searched for format in FORMATS):
            return "Such a file may be ordinary data, so it is checked only if you pass its path."
        refuse_foreign_file(probe)
        identify(probe)
    except CkptError as error:
        return f"It {error.cause}."
    return "It does not belong to any checkpoint that was checked."
