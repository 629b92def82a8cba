"""The `checkpoint` state file of a training folder."""

import re
from collections.abc import Callable, Collection, Iterator
from typing import Any

from ckptinspect.errors import DamagedError
from ckptinspect.formats.base import Format, Target
from ckptinspect.formats.foreign import is_msgpack
from ckptinspect.formats.probe import Probe
from ckptinspect.formats.run_index import Followed, RunIndex
from ckptinspect.formats.tensorflow.file_names import MEMBER_ENDING, STATE_NAME
from ckptinspect.model.problem import Problem
from ckptinspect.rules import Caveat, Rule
from ckptinspect.storage.lfs import is_lfs_pointer
from ckptinspect.storage.location import Location
from ckptinspect.storage.paths import location_of
from ckptinspect.text import decode_name, decode_text, encode_name

_LARGEST_BYTES = 16 << 20
_MOST_FOLDERS_TRIED = 8
# The line exactly as TensorFlow writes it, which needs neither decoding nor the text parser.
_AS_WRITTEN = re.compile(rb'^model_checkpoint_path: "([ !#-\[\]-~]+)"$', re.MULTILINE)
_LINE_WITH_PATH = re.compile(r"^(?!\s*#).*\bmodel_checkpoint_path\b.*$", re.MULTILINE)
_TYPED_PATH = re.compile(r'^\s*model_checkpoint_path: "([^"\\\n]+)"\s*$', re.MULTILINE)
# A path pasted in with single backslashes, where the parser would take `\n` or `\t` for an escape.
_TYPED_WINDOWS_PATH = re.compile(r'^\s*model_checkpoint_path\s*:\s*"((?:[A-Za-z]:|\.+)\\[^\\"\n][^"\n]*)"', re.M)
_LISTED_NAME = re.compile(r'model_checkpoint_paths?\s*:\s*"(?:[^"]*[/\\])?([^"/\\]+)"')
_ABSOLUTE = re.compile(r"[/\\]|[A-Za-z]:|\w+://")


def latest_path(raw: bytes) -> str:
    """The checkpoint that the file names. Of several, TensorFlow takes the last."""
    as_written = _AS_WRITTEN.search(raw)
    if as_written and raw.count(b"model_checkpoint_path") == raw.count(b"all_model_checkpoint_paths") + 1:
        return as_written[1].decode()
    last_line = "".join(_LINE_WITH_PATH.findall(decode_text(raw))[-1:])
    typed = _TYPED_PATH.search(last_line) or _TYPED_WINDOWS_PATH.search(last_line)
    if typed:
        return typed[1]
    from ckptinspect.protos.messages import parse_text
    from ckptinspect.protos.tensorflow_pb2 import CheckpointState

    path = parse_text(CheckpointState, raw).model_checkpoint_path
    if not path:
        raise DamagedError("it does not name a checkpoint")
    return decode_name(path)


def state_text(name: str) -> str:
    """A state file that names one checkpoint."""
    return f"model_checkpoint_path: {_quoted(name)}\nall_model_checkpoint_paths: {_quoted(name)}\n"


def _quoted(name: str) -> str:
    from google.protobuf import text_encoding

    return f'"{text_encoding.CEscape(encode_name(name), False)}"'


class StateFile(RunIndex):
    """`listed` gives checkpoints of the format `bundle`."""

    file_name = STATE_NAME

    def __init__(self, bundle: Format[Any]) -> None:
        self._bundle = bundle

    def recognises(self, probe: Probe) -> bool:
        # The first test spares decoding the head of every other file. UTF-16 has a zero in each character.
        has_its_word = b"model_checkpoint_path" in probe.head.replace(b"\0", b"")
        return has_its_word and probe.text_has(r"(?m)^\s*(all_)?model_checkpoint_paths?\s*:")

    def listed(self, file: Location) -> list[Target]:
        targets = []
        for name in dict.fromkeys(_LISTED_NAME.findall(decode_text(file.read(0, _LARGEST_BYTES)))):
            index = file.sibling(f"{name}.index")
            # One that is forbidden stays, so that opening it can say so.
            if index.is_file() or index.is_forbidden():
                targets.append(Target(self._bundle, file.sibling(name)))
        return targets

    def current_name(self, file: Location) -> str:
        return _folder_and_name(latest_path(file.read(0, _LARGEST_BYTES)))[1]

    def without(self, file: Location, names: Collection[str]) -> bytes | None:
        from google.protobuf import text_format

        from ckptinspect.protos.messages import parse_text
        from ckptinspect.protos.tensorflow_pb2 import CheckpointState

        raw = file.read()
        state = parse_text(CheckpointState, raw)
        if decode_name(state.model_checkpoint_path) != latest_path(raw):
            raise DamagedError("its backslashes are not escaped")
        # In a folder that was moved or copied, every path still starts with the folder's old place.
        old_place = _folder_and_name(latest_path(raw))[0]
        gone = []
        for row, path in enumerate(map(decode_name, state.all_model_checkpoint_paths)):
            folder, name = _folder_and_name(path)
            place = _literal_place(file, path)
            if name in names and (folder == old_place or (place is not None and place.parent.is_same(file.parent))):
                gone.append(row)
        for row in reversed(gone):
            # `CheckpointManager` pairs the two lists by position.
            del state.all_model_checkpoint_paths[row]
            del state.all_model_checkpoint_timestamps[row : row + 1]
        return text_format.MessageToString(state).encode() if gone else None

    def named_place(self, file: Location) -> Location | None:
        try:
            return _literal_place(file, latest_path(file.read(0, _LARGEST_BYTES)))
        except DamagedError:
            return None

    def follow(self, file: Location, newest: Location | None, find: Callable[[Location], Target | None]) -> Followed:
        if is_lfs_pointer(file):
            return Followed(None, (_problem(file, "is a Git LFS pointer", "Run `git lfs pull`."),))
        newest_name = (newest.name or "./") if newest else None
        try:
            written = latest_path(file.read(0, _LARGEST_BYTES))
        except DamagedError:
            if is_msgpack(file):
                return Followed()
            return Followed(None, (_stale(file, "is not a valid checkpoint state file", newest_name),))

        literal = _literal_place(file, written)
        unnamed = find(file.sibling(".index")) if written.endswith(("/", "\\")) else None
        if unnamed is not None:
            if written == "./" or (literal is not None and literal.is_same(file.parent)):
                return Followed(unnamed)
            return Followed(unnamed, (_stale(file, f"points to {written}; using the copy in the same folder", "./"),))

        # Unless the path leads here as it is, its shortest tail that does wins. A copied folder so reports on itself.
        parts = [part for part in re.split(r"[/\\]", MEMBER_ENDING.sub("", written)) if part not in ("", ".")]
        copy = None
        for tail in _tails(parts):
            place = file.parent
            for part in tail:
                place = place.child(part)
            target = find(place)
            if target is None:
                continue
            is_whole_path = tail == parts and not _ABSOLUTE.match(written)
            leads_here = is_whole_path or (literal is not None and literal.parent.is_same(place.parent))
            if leads_here and not MEMBER_ENDING.search(written):
                return Followed(target)
            found_in = "a subfolder" if len(tail) > 1 else "the same folder"
            own_path = "/".join([*tail[:-1], target.location.name])
            copy = Followed(target, (_stale(file, f"points to {written}; using the copy in {found_in}", own_path),))
        if copy is not None:
            return copy

        outside = find(literal) if newest is None and literal is not None else None
        if outside is not None:
            problem = _problem(file, f"points outside its folder, to {outside.location}", "")
            return Followed(outside, (problem._replace(rule=Caveat.STATE_ELSEWHERE),))
        return Followed(None, (_stale(file, f"points to {written}, which was not found", newest_name),))


def _folder_and_name(written: str) -> tuple[str, str]:
    folder, _, name = MEMBER_ENDING.sub("", written).replace("\\", "/").rpartition("/")
    return folder, name


def _literal_place(file: Location, written: str) -> Location | None:
    """Where the path leads as it is. A file never sends us to a server, or from a server to this machine."""
    if file.remote or "://" in written:
        return None
    return location_of(written) if _ABSOLUTE.match(written) else file.parent.child(written)


def _tails(parts: list[str]) -> Iterator[list[str]]:
    """The endings of a path that stay inside the folder, the longest first."""
    for start in range(max(len(parts) - _MOST_FOLDERS_TRIED, 0), len(parts)):
        tail = parts[start:]
        if ".." not in tail and not any(":" in folder for folder in tail[:-1]):
            yield tail


def _stale(file: Location, cause: str, right_path: str | None) -> Problem:
    if right_path is None:
        return _problem(file, cause, "Fix or delete it.")
    return _problem(file, cause, f"Change its last line to: model_checkpoint_path: {_quoted(right_path)}")


def _problem(file: Location, cause: str, fix: str) -> Problem:
    return Problem(Rule.STALE_STATE, f"{file} {cause}.", fix=fix, cause=cause)
