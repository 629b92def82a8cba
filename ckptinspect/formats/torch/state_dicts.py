"""The models in a PyTorch file: which tensors belong together, and what each is called within its model."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from ckptinspect.formats.torch.objects import attributes_of, is_module
from ckptinspect.formats.torch.walk import Found, Via, name_of
from ckptinspect.model.patterns import lazy_pattern

# What DataParallel, torch.compile and FSDP put before the keys of the module that they wrap.
_WRAPPERS = lazy_pattern(r"(?<![^.])(?:module|_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)\.")
_WORD = lazy_pattern(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_PLAIN_AVERAGE_WORDS = {"ema", "swa", "polyak"}
# The others have more meanings, as in `avg_head` beside `max_head`.
_AVERAGE_WORDS = {*_PLAIN_AVERAGE_WORDS, "avg", "average", "averaged", "shadow"}
# These are models in their own right, however they are updated.
_SECOND_MODEL_WORDS = {"teacher", "target"}
# These say nothing about which model is meant.
_COMMON_WORDS = {"state", "states", "dict", "model", "net", "weights", "optimizer", "optimizers", "optim", "opt"}
# `torch.optim.swa_utils.AveragedModel` keeps this beside its copy of the model.
AVERAGED_COUNT = "n_averaged"


@dataclass(eq=False)
class StateDict:
    """The tensors of one module, or those that lie directly in one container.

    Attributes:
        path: The name of that module or container. Empty for the root.
        members: By key, in the order of the file.
        is_model: Whether it is plainly a module or its `state_dict`, and not just some tensors.
    """

    path: str
    members: dict[str, Found] = field(default_factory=dict)
    is_model: bool = False

    @property
    def is_named_average(self) -> bool:
        return AVERAGED_COUNT in self.members or names_an_average(self.path)


def group_tensors(tensors: Iterable[Found]) -> list[StateDict]:
    """The shards of a model have one path, and so make one group."""
    groups: dict[str, StateDict] = {}
    for found in tensors:
        steps = found.path
        depth = max(len(steps) - 1, 0)
        depth = next((at for at, step in enumerate(steps) if is_module(step.parent)), depth)
        path = name_of(steps[:depth]) if depth else ""
        group = groups.setdefault(path, StateDict(path))
        key = found.name[len(path) + 1 :] if depth else found.name
        group.members[key] = found
        if steps and not group.is_model:
            holder = steps[depth].parent
            is_dotted_key = steps[depth].via is Via.KEY and re.fullmatch(r"\w+(?:\.\w+)+", key) is not None
            group.is_model = is_dotted_key or is_module(holder) or "_metadata" in attributes_of(holder)
    return list(groups.values())


def unwrapped(key: str) -> str:
    """The key as the bare model would have it."""
    return _WRAPPERS.sub("", key)


def words_of(name: str) -> list[str]:
    """`netG_ema` has `net`, `g` and `ema`."""
    return [word.lower() for word in _WORD.findall(name)]


def own_words(name: str) -> set[str]:
    return set(words_of(name)) - _COMMON_WORDS


def names_an_average(name: str) -> bool:
    return not _AVERAGE_WORDS.isdisjoint(words_of(name))


def original_of(copy: StateDict, models: list[StateDict]) -> dict[str, str]:
    """The row that each row of `copy` mirrors. Empty unless one of the models has all its keys and shapes."""
    wanted = {key: found for key, found in copy.members.items() if key != AVERAGED_COUNT}
    words = own_words(copy.path)
    if not words.isdisjoint(_SECOND_MODEL_WORDS):
        return {}
    namesakes = [model for model in models if own_words(model.path) == words - _AVERAGE_WORDS]
    is_plain = AVERAGED_COUNT in copy.members or words <= _AVERAGE_WORDS or not words.isdisjoint(_PLAIN_AVERAGE_WORDS)
    fitting = []
    for model in models if is_plain else namesakes:
        if len(model.members) < len(wanted):
            continue
        bare = {unwrapped(key): found for key, found in model.members.items()}
        pairs = [(found, model.members.get(key) or bare.get(unwrapped(key))) for key, found in wanted.items()]
        rows = {found.name: other.name for found, other in pairs if other and other.tensor.shape == found.tensor.shape}
        if len(rows) == len(wanted):
            fitting.append((model, rows))
    if len(fitting) > 1:
        fitting = [(model, rows) for model, rows in fitting if own_words(model.path) == words - _AVERAGE_WORDS]
    return fitting[0][1] if len(fitting) == 1 else {}
