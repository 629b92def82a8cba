"""From whatever path a user has at hand to the one checkpoint that it means."""

import re
from collections.abc import Mapping, Sequence

from ckptinspect.errors import CkptError, DamagedError, NotFoundError
from ckptinspect.formats.bundle import MEMBER_ENDING, SHARD_NAME, V1_SHARD_NAME
from ckptinspect.formats.state import STATE_NAME, latest_path, state_line
from ckptinspect.model import Problem
from ckptinspect.readers.detect import detect, foreign
from ckptinspect.readers.folder import (
    SAVED_MODEL_FILES,
    UNFINISHED,
    Target,
    bundles_in,
    is_saved_model,
    other_files_in,
    shard_index_name,
    v1_target,
    without_an_index,
)
from ckptinspect.readers.source import refuse_lfs_pointer
from ckptinspect.rules import Caveat, Rule
from ckptinspect.storage.location import Info, Location
from ckptinspect.storage.paths import location_of
from ckptinspect.text import decode_text, natural_key, some_of, suggestion

_STATE_LIMIT = 16 << 20
_OTHER_MODELS = (".keras", ".h5", ".hdf5", ".safetensors")
_ORBAX_MARKS = ("_METADATA", "_CHECKPOINT_METADATA", "manifest.ocdbt", ".zarray")


def locate(path: Location, step: int | None = None) -> Target:
    target = _as_prefix(path)
    if target is None and (path.is_dir() or (path.remote and not path.is_file() and _has_landmarks(path))):
        return _in_folder(path, step)
    target = target or (_as_file(path) if path.is_file() else None)
    if target is None:
        return _as_run(path, step)
    if target.kind == "state":
        return _in_folder(path.parent, step, path)
    if step is not None and target.step != step:
        return _choose([t for t in all_in(path.parent) if t.run == target.run], path.parent, step)
    return target


def _has_landmarks(folder: Location) -> bool:
    """HTTP has no folders, only the files that a folder would hold."""
    return any(folder.child(name).is_file() for name in (STATE_NAME, *SAVED_MODEL_FILES))


def _as_prefix(prefix: Location) -> Target | None:
    if not prefix.name or not prefix.with_suffix(".index").is_file():
        return None
    if prefix.name == "variables" == prefix.parent.name and (model := _saved_model_at(prefix.parent.parent)):
        return model
    return Target("bundle", prefix)


def _saved_model_at(folder: Location) -> Target | None:
    return Target("saved-model", folder) if any(folder.child(n).is_file() for n in SAVED_MODEL_FILES) else None


def _as_file(file: Location) -> Target | None:
    name = file.name
    member = SHARD_NAME.fullmatch(name) or re.fullmatch(r"(?s)(.+)\.(?:index|meta)", name)
    if member := member or (UNFINISHED.fullmatch(name) if ".tempstate" in name else None):
        prefix = file.sibling(member[1])
        if target := _checkpoint_at(prefix):
            return target
        raise _why_absent(prefix)
    if name in (*SAVED_MODEL_FILES, "fingerprint.pb", "keras_metadata.pb") and (model := _saved_model_at(file.parent)):
        return model
    if (index := shard_index_name(name)) and file.sibling(index).is_file():
        return Target("file", file.sibling(index))
    # Even a state file that is damaged stands for its folder. Only a V1 checkpoint starts with two zeros.
    if name == STATE_NAME and file.read(0, 2) != b"\0\0":
        return Target("state", file)
    kind = detect(file)
    if kind == "v1":
        return v1_target(file)
    return Target("state" if kind == "state" else "file", file)


def _checkpoint_at(prefix: Location) -> Target | None:
    """The bundle or V1 checkpoint that a Saver would have written for this prefix or shard pattern."""
    if target := _as_prefix(prefix):
        return target
    if prefix.is_file():
        return v1_target(prefix)
    pattern = V1_SHARD_NAME.fullmatch(prefix.name)
    if pattern and prefix.sibling(f"{pattern[1]}-00000-of-{pattern[2]}").is_file():
        return v1_target(prefix.sibling(f"{pattern[1]}-00000-of-{pattern[2]}"))
    for name in sorted(prefix.parent.listing()):
        match = V1_SHARD_NAME.fullmatch(name)
        if (
            match
            and not SHARD_NAME.fullmatch(name)
            and match[1] == (pattern[1] if pattern else prefix.name.rstrip("-*"))
        ):
            return v1_target(prefix.sibling(name))
    return None


def _as_run(path: Location, step: int | None) -> Target:
    """A path that is not there can still be a V1 prefix, a glob, or a run's prefix without its step."""
    stem = re.sub(r"\.(data-)?[-?*of0-9]*\*$|\.data-\?{5}-of-[?0-9]{5}$", "", path.name)
    if stem != path.name and (target := _as_prefix(path.sibling(stem))):
        return target
    if step is None and (target := _checkpoint_at(path)):
        return target
    if steps := [target for target in all_in(path.parent) if target.run == stem.rstrip("-*")]:
        return _choose(steps, path.parent, step)
    raise _why_absent(path)


def _why_absent(prefix: Location) -> CkptError:
    for place in (prefix, prefix.with_suffix(".index"), prefix.child(STATE_NAME)):
        place.confirm_absent()
    members = prefix.parent.listing()
    for name in members:
        if (match := UNFINISHED.fullmatch(name)) and match[1] == prefix.name:
            message = f"{prefix}: the save never finished, and left only {name}. Use an earlier step."
            return DamagedError(message, Rule.UNFINISHED_SAVE)
    if any((match := SHARD_NAME.fullmatch(name)) and match[1] == prefix.name for name in members):
        message = (
            f"{prefix}.index is missing: the save never finished, or it was not copied. Data alone cannot be read."
        )
        return DamagedError(message, Rule.UNFINISHED_SAVE)
    if f"{prefix.name}.meta" in members:
        return NotFoundError(f"{prefix}: only its .meta is here, with no values. `ckptinspect graph` reads that.")
    names = [name.removesuffix(".index") for name in members if not SHARD_NAME.fullmatch(name)]
    hint = suggestion(prefix.name, [name for name in names if not name.endswith(".meta")])
    return NotFoundError(f"{prefix}: no such file, folder or checkpoint prefix.{hint or ' Check the path.'}")


def all_in(folder: Location) -> list[Target]:
    members = folder.listing()
    return bundles_in(folder, members) + other_files_in(folder, members)


def _in_folder(folder: Location, step: int | None, state: Location | None = None) -> Target:
    if state is None and step is None and (model := _saved_model_at(folder)):
        return model._replace(
            problems=_passed_over(folder, [t.location.name for t in bundles_in(folder, folder.listing())])
        )
    members = folder.listing()
    found = bundles_in(folder, members) or _likeliest(other_files_in(folder, members))
    if step is not None and not members:
        found = listed_in_state(state or folder.child(STATE_NAME))
    if folder.name == "variables" and (model := _saved_model_at(folder.parent)):
        return model
    named, problems = follow_state(state or folder.child(STATE_NAME), found)
    if step is not None:
        same_run = [target for target in found if named and target.run == named.run and target.step == step]
        return _choose(same_run or found or ([named] if named else _versions(folder, members)), folder, step)
    if named is None and not found:
        return _below(folder, members, problems)
    chosen = named or _choose(found, folder, None)
    later = [t for t in found if t.run == chosen.run and (t.step or 0) > (chosen.step or 0) and chosen.step is not None]
    if later:
        newest = _choose(later, folder, None)
        message = f"The state file names {chosen.location.name}, but {newest.location.name} lies beside it."
        problems += (Problem(Caveat.LATER_STEP, message, fix=f"Pass --step {newest.step} for that one."),)
    if named is None and chosen.kind == "bundle":
        problems += _passed_over(folder, [name for name in sorted(members) if name.endswith(_OTHER_MODELS)])
    for lone in without_an_index(folder, members):
        if lone.run == chosen.run and (lone.step or 0) > (chosen.step or 0):
            problems += (
                Problem(Caveat.LATER_STEP, f"{lone.location} has data and no index: its save never finished."),
            )
    return chosen._replace(problems=problems)


def _passed_over(folder: Location, names: list[str]) -> tuple[Problem, ...]:
    message = f"{folder}: also holds {some_of(names)}."
    return (Problem(Caveat.OTHER_CHECKPOINTS, message, fix="Name one to read it instead."),) if names else ()


def listed_in_state(state: Location) -> list[Target]:
    """Where a folder cannot be listed, its state file still names the steps that are kept."""
    text = decode_text(state.read(0, _STATE_LIMIT)) if state.is_file() else ""
    names = dict.fromkeys(re.findall(r'model_checkpoint_paths?\s*:\s*"(?:[^"]*[/\\])?([^"/\\]+)"', text))
    # One that is forbidden stays, so that opening it can say so.
    indexes = {prefix: prefix.with_suffix(".index") for prefix in map(state.sibling, names)}
    return [Target("bundle", prefix) for prefix, index in indexes.items() if index.is_file() or index.is_forbidden()]


def _likeliest(found: list[Target]) -> list[Target]:
    """A training checkpoint before an exported model, and that before loose arrays, which may be data."""

    def rank(target: Target) -> int:
        return 0 if target.kind == "v1" else 2 if target.location.name.endswith((".npy", ".npz")) else 1

    return [target for target in found if rank(target) == min(map(rank, found))]


def follow_state(state: Location, beside: Sequence[Target]) -> tuple[Target | None, tuple[Problem, ...]]:
    """The checkpoint that a state file names, and what is wrong with the file. `beside` is what lies there."""
    if not state.is_file():
        return None, ()
    newest = max(beside, key=lambda target: target.step or 0).location.name if beside else None

    def stale(cause: str, name: str | None) -> tuple[Problem, ...]:
        fix = f"Make its first line: {state_line(name)}" if name else "Mend or delete it."
        return (Problem(Rule.STALE_STATE, f"{state} {cause}.", fix=fix),)

    try:
        refuse_lfs_pointer(state)
        written = latest_path(state.read(0, _STATE_LIMIT))
    except DamagedError as error:
        if error.rule == Rule.LFS_POINTER:
            return None, (Problem(Rule.STALE_STATE, f"{state} is a Git LFS pointer.", fix="Run `git lfs pull`."),)
        return None, stale("does not parse as a state file", newest)
    prefix = MEMBER_ENDING.sub("", written)
    parts = [part for part in re.split(r"[/\\]", prefix) if part not in ("", ".")]
    absolute = re.match(r"[/\\]|[A-Za-z]:|\w+://", written)
    literal = (
        None if state.remote or "://" in written else location_of(written) if absolute else state.parent.child(written)
    )
    # Unless the path leads here as it is, its shortest tail that does wins, so that a copied folder reports on itself.
    copy = None
    for start in range(max(len(parts) - 8, 0), len(parts)):
        if not any(part == ".." or ":" in part for part in parts[start:-1]) and parts[-1] != "..":
            place = state.parent
            for part in parts[start:]:
                place = place.child(part)
            if target := _checkpoint_at(place):
                exact = (not absolute and start == 0) or (literal is not None and literal.parent.is_same(place.parent))
                if exact and prefix == written:
                    return target, ()
                copy = target, "/".join([*parts[start:-1], target.location.name])
    if copy:
        return copy[0], stale(f"names {written}; using the copy {'below' if '/' in copy[1] else 'beside'} it", copy[1])
    if not beside and literal is not None and (target := _checkpoint_at(literal)):
        return target, (Problem(Caveat.STATE_ELSEWHERE, f"{state} leads out of its folder, to {target.location}."),)
    return None, stale(f"names {written}, which is not here", newest)


def _choose(found: Sequence[Target], folder: Location, step: int | None) -> Target:
    if step is not None:
        steps = sorted({target.step for target in found if target.step is not None})
        found = [target for target in found if target.step == step]
        if not found:
            there = f"The steps there are {some_of(map(str, steps), 12)}." if steps else "No name there has a step."
            raise NotFoundError(f"{folder}: has no checkpoint at step {step}. {there}")
    runs = {(t.run, t.step is None): t for t in sorted(found, key=lambda target: target.step or 0)}
    if len(runs) > 1:
        names = sorted((target.location.name for target in runs.values()), key=natural_key)
        what = "arrays, which are read one at a time" if names[0].endswith(".npy") else "several unrelated checkpoints"
        raise CkptError(f"{folder}: holds {what}: {some_of(names, 10)}. Name one.")
    return next(iter(runs.values()))


def _versions(folder: Location, members: Mapping[str, Info]) -> list[Target]:
    """SavedModels in numbered folders, as TensorFlow Serving and Keras callbacks lay them out."""
    folders = [Target("saved-model", folder.child(name)) for name, info in members.items() if info.is_dir]
    return [t for t in folders if t.step is not None and is_saved_model(t.location.listing())]


def _below(folder: Location, members: Mapping[str, Info], problems: tuple[Problem, ...]) -> Target:
    if versions := _versions(folder, members):
        return _choose(versions, folder, None)
    for name in sorted(members):
        if match := UNFINISHED.fullmatch(name) or SHARD_NAME.fullmatch(name):
            raise _why_absent(folder.child(match[1]))
    inner = {name: _peek(folder.child(name)) for name in sorted(members)[:200] if members[name].is_dir}
    if any(mark in listing for listing in (members, *inner.values()) for mark in _ORBAX_MARKS) or (
        problems and is_msgpack(folder.child(STATE_NAME))
    ):
        raise foreign(folder, "Orbax")
    if problems:
        raise NotFoundError(f"{problems[0].message} No checkpoint lies beside it; copy one here.")
    holding = [n for n, found in inner.items() if is_saved_model(found) or bundles_in(folder.child(n), found)]
    hint = f"There are some in {some_of(holding, 6)}." if holding else "`ckptinspect du` searches below a folder."
    raise NotFoundError(f"{folder}: no checkpoint lies in this folder. {hint}")


def is_msgpack(file: Location) -> bool:
    """Orbax and Flax call such a file `checkpoint` too."""
    return bool(re.match(rb"[\x80-\x8f\xde]", file.read(0, 1)))


def _peek(folder: Location) -> dict[str, Info]:
    try:
        return folder.listing()
    except CkptError:
        return {}
