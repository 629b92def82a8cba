"""What a checkpoint's files hold beside tensors, and `audit` looks at: names of code, and free text."""

from typing import NamedTuple


class PickledGlobal(NamedTuple):
    """A class or function that a pickle names, spelt as the file spells it. A loader would import it."""

    # The name of the file that holds the pickle.
    file: str
    module: str
    name: str
    # False where the loader is plain `pickle.load`, which refuses nothing.
    for_torch_load: bool = True
    protocol: int = 2


class RecordedText(NamedTuple):
    """A text that was saved with the tensors. Any field can hold a secret, so none is printed as it is."""

    file: str
    # Where it is in the file, ending in the name of its field if it has one: `args.output_dir`.
    place: str
    text: str
