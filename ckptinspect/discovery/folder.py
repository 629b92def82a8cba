"""Find the checkpoints in one folder."""

from collections.abc import Iterator
from typing import NamedTuple

from ckptinspect.discovery.steps import is_chosen_copy, split_step, step_of
from ckptinspect.errors import CkptError, DamagedError, ForeignError
from ckptinspect.formats.base import Rank, Target
from ckptinspect.formats.finder import Members, Remains
from ckptinspect.formats.probe import Probe
from ckptinspect.formats.registry import FORMATS, RUN_INDEXES, identify, promises_a_checkpoint, suffix_of
from ckptinspect.model.patterns import lazy_pattern
from ckptinspect.rules import Rule
from ckptinspect.storage.location import Info, Location

# Files that are never worth opening. A run's folder can hold a great many of them.
_NEVER_A_MODEL = lazy_pattern(
    r"(?i)tfevents|\.(?:json|jsonl|txt|md|log|csv|tsv|ya?ml|toml|config|gin|xml|html|pyc?|ipynb|sh|js|so|[ch]"
    r"|png|jpe?g|gif|svg|pdf|wav|mp[34]|tfrecords?|record|parquet|gz|tgz|tar|pkl)$"
)


class Claimed(NamedTuple):
    """The checkpoints that the formats found by their names, and the members that none of them wanted."""

    targets: list[Target]
    rest: dict[str, Info]


def claim(folder: Location, members: Members) -> Claimed:
    targets = []
    rest = dict(members)
    for format in FORMATS:
        claimed = format.finder.claim(folder, rest)
        targets += [Target(format, location) for location in claimed.checkpoints]
        for name in claimed.names:
            rest.pop(name, None)
    return Claimed(targets, rest)


def single_files(folder: Location, members: Members) -> list[Target]:
    """Told by their content. A model that will not open is included, so that opening it can say why."""
    index_names = [index.file_name for index in RUN_INDEXES]
    targets = []
    for name, info in sorted(members.items()):
        if info.is_dir or name.startswith(".") or name in index_names:
            continue
        if _NEVER_A_MODEL.search(name) and not suffix_of(name):
            continue
        target = _single_file(folder.child(name))
        if target is not None:
            targets.append(target)
    return targets


def _single_file(file: Location) -> Target | None:
    has_model_suffix = bool(suffix_of(file.name))
    try:
        format = identify(Probe(file))
    except ForeignError as error:
        is_a_model = error.framework is not None or promises_a_checkpoint(file.name)
    except DamagedError as error:
        # A Git LFS pointer can replace a file of any format.
        is_a_model = has_model_suffix or error.rule is not Rule.LFS_POINTER
    except CkptError:
        is_a_model = has_model_suffix
    else:
        if format.rank is not None:
            return Target(format, file)
        is_a_model = has_model_suffix and file.size == 0
    return Target(None, file) if is_a_model else None


def checkpoints_in(folder: Location, members: Members) -> list[Target]:
    """Without the folder itself, if it is a checkpoint too."""
    claimed = claim(folder, members)
    return [target for target in claimed.targets if target.location is not folder] + single_files(folder, claimed.rest)


def likeliest_in(folder: Location, members: Members) -> list[Target]:
    """The checkpoints of the kind that the user most likely means by this folder."""
    claimed = claim(folder, members)
    targets = [target for target in claimed.targets if target.location is not folder]
    # Nothing outranks a training checkpoint, so beside one no other file need be opened.
    if not any(rank_of(target) is Rank.TRAINING for target in targets):
        targets += single_files(folder, claimed.rest)
    best = min(map(rank_of, targets), default=None)
    return [target for target in targets if rank_of(target) is best]


def rank_of(target: Target) -> Rank:
    if target.format is not None and target.format.rank is not None:
        return target.format.rank
    # It cannot be opened, so only its name shows the format.
    is_arrays = any(
        target.location.name.endswith(format.suffixes + format.weak_suffixes)
        for format in FORMATS
        if format.rank is Rank.ARRAYS
    )
    return Rank.ARRAYS if is_arrays else Rank.MODEL


def as_folder_checkpoint(folder: Location, members: Members) -> Target | None:
    """The folder itself, if it is a checkpoint."""
    return next((target for target in claim(folder, members).targets if target.location is folder), None)


def everything_in(folder: Location, members: Members) -> list[Target]:
    """The checkpoints in the folder, with those that are subfolders and could belong to a run."""
    return checkpoints_in(folder, members) + run_folders(folder, members)


def run_folders(folder: Location, members: Members) -> list[Target]:
    """The subfolders that are checkpoints and have a step, or a name such as `best`."""
    targets = []
    for inner in (folder.child(name) for name, info in sorted(members.items()) if info.is_dir):
        if _may_have_a_step(inner) or is_chosen_copy(Target(None, inner)):
            target = _in_run_folder(inner)
            if target is not None and (step_of(target) is not None or is_chosen_copy(target)):
                targets.append(target)
    return targets


def _in_run_folder(folder: Location) -> Target | None:
    if any(format.finder.is_scratch(folder) for format in FORMATS):
        return None
    try:
        members = folder.listing()
    except CkptError:
        # Opening it will say why.
        return Target(None, folder) if is_step_folder(folder) else None
    target = as_folder_checkpoint(folder, members)
    if target is None and is_step_folder(folder):
        inside = with_step_folder(folder, checkpoints_in(folder, members))
        return next((target for target in inside if target.step_folder), None)
    return target


def is_step_folder(folder: Location) -> bool:
    _, step, is_guess = split_step(folder.name, dash_means_step=False)
    return step is not None and not is_guess


def with_step_folder(folder: Location, targets: list[Target]) -> list[Target]:
    """A checkpoint that is alone in a folder such as `step_100` takes its step from the folder."""
    # A plain number is as likely to count experiments.
    if len(targets) != 1 or folder.name.isdecimal() or not is_step_folder(folder):
        return targets
    target = targets[0]
    names_its_own_steps = target.format is not None and target.format.finder.dash_means_step
    if target.location is folder or names_its_own_steps or step_of(target) is not None:
        return targets
    return [target._replace(step_folder=folder)]


def in_its_step_folder(target: Target) -> Target:
    folder = target.location.parent
    if not is_step_folder(folder):
        return target
    found = _in_run_folder(folder)
    is_the_same = found is not None and found.location.path == target.location.path
    return target._replace(step_folder=found.step_folder) if found and is_the_same else target


def _may_have_a_step(folder: Location) -> bool:
    names = {format.finder.base_name(folder) for format in FORMATS}
    return any(split_step(name, dash_means_step=False).step is not None for name in names)


def remains_in(folder: Location, members: Members) -> Iterator[Remains]:
    for format in FORMATS:
        yield from format.finder.remains(folder, members)


def listing_or_nothing(folder: Location) -> dict[str, Info]:
    """For a folder that was not asked for, and may be forbidden."""
    try:
        return folder.listing()
    except CkptError:
        return {}
