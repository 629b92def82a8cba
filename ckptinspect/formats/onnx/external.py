"""Finding a model's data files, which must lie in its folder."""

import re
from pathlib import PurePath

from ckptinspect.formats.finder import below
from ckptinspect.storage.location import Location

# An empty part is an absolute path. A backslash or a colon can start one on Windows.
_UNSAFE_PART = re.compile(r"[\\:\0]|\A(\.\.)?\Z")


def data_file(model: Location, path: str) -> Location | None:
    """None if the path, or a link on it, leads out of the model's folder. The file need not exist."""
    if any(_UNSAFE_PART.search(part) for part in path.split("/")):
        return None
    file = below(model.parent, path)
    real_path = PurePath(file.identity)
    # In Hugging Face's cache the model is a link too, and both lead into one folder of blobs.
    lies_beside_the_real_model = real_path.parent == PurePath(model.identity).parent
    if real_path.is_relative_to(model.parent.identity) or lies_beside_the_real_model:
        return file
    return None
