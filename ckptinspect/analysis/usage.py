"""What the checkpoints under some folders take on disk, and what in them is waste."""

import re
import time
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from ckptinspect.analysis.groups import Group, total
from ckptinspect.classify.inventory import classify
from ckptinspect.errors import CkptError, ForeignError
from ckptinspect.formats.bundle import SHARD_NAME
from ckptinspect.formats.state import STATE_NAME
from ckptinspect.model import INFERENCE_ROLES, OPTIMIZER_ROLES
from ckptinspect.progress import Meter, Progress
from ckptinspect.readers.folder import Target
from ckptinspect.readers.locate import follow_state, is_msgpack
from ckptinspect.readers.registry import open_target
from ckptinspect.readers.search import Folder, all_targets, is_unfinished_folder, search
from ckptinspect.readers.source import Source
from ckptinspect.rules import Rule
from ckptinspect.storage.location import Location, PathLike
from ckptinspect.text import format_bytes, natural_key, plural


class Stored(NamedTuple):
    checkpoint: str
    run: str
    step: int | None
    modified: str | None
    format: str | None
    disk_bytes: int
    weight_bytes: int | None
    optimizer_bytes: int | None
    error: str | None


class Run(NamedTuple):
    run: str
    checkpoints: int
    disk_bytes: int
    weight_bytes: int
    optimizer_bytes: int
    # What stripping all but the latest would free.
    reclaimable_bytes: int


class Notice(NamedTuple):
    kind: str
    path: str
    bytes: int | None
    message: str


class Usage(NamedTuple):
    disk_bytes: int
    reclaimable_bytes: int
    checkpoints: list[Stored]
    runs: list[Run]
    notices: list[Notice]


def du(*folders: PathLike, progress: Progress | None = None) -> Usage:
    """Every checkpoint under the folders, with totals by run. Nothing is deleted."""
    found = list(search(folders or ["."]))
    targets = all_targets(found)
    survey, meter = _Survey(found), Meter(progress, len(targets))
    by_run: dict[str, list[Stored]] = {}
    for target in targets:
        if row := survey.measure(target):
            by_run.setdefault(row.run, []).append(row)
        meter.add(1)
    rows, runs = [], []
    for name in sorted(by_run, key=natural_key):
        steps = sorted(by_run[name], key=lambda row: (row.step is None, row.step or 0, row.modified or ""))
        rows += steps
        whole = [row for row in steps if row.error is None]
        runs.append(
            Run(
                run=name,
                checkpoints=len(steps),
                disk_bytes=sum(row.disk_bytes for row in steps),
                weight_bytes=sum(row.weight_bytes or 0 for row in whole),
                optimizer_bytes=sum(row.optimizer_bytes or 0 for row in whole),
                reclaimable_bytes=sum(row.optimizer_bytes or 0 for row in whole[:-1]),
            )
        )
        survey.watch_graphs(name, steps)
    notices = survey.notices + [notice for folder in found for notice in survey.leftovers(folder)]
    return Usage(sum(r.disk_bytes for r in runs), sum(r.reclaimable_bytes for r in runs), rows, runs, notices)


class _Survey:
    def __init__(self, folders: Sequence[Folder]) -> None:
        self.members = {folder.location.path: folder.members for folder in folders}
        self.notices: list[Notice] = []
        self.claimed: set[str] = set()
        self.meta_bytes: dict[str, int] = {}
        self.last: tuple[object, Group] | None = None

    def measure(self, target: Target) -> Stored | None:
        place = target.location
        run = str(place.sibling(target.run)) if target.run else str(place.parent)
        try:
            source = open_target(target)
            sizes = self._sizes(run, source)
        except CkptError as error:
            if isinstance(error, ForeignError) and not error.framework:
                return None
            files = self._files_named_after(target)
            self.claimed.update(file.path for file in files)
            size = sum(file.size for file in files)
            return Stored(str(place), run, target.step, _date(files), None, size, None, None, str(error))
        files = [file.location for file in source.files]
        self.claimed.update(file.path for file in files)
        self.meta_bytes[str(place)] = sum(file.size for file in source.files if file.part == "graph (.meta)")
        if spare := [file for file in source.files if file.part == "leftover shards"]:
            size = sum(file.size for file in spare)
            message = f"{plural(len(spare), 'file')} in variables/ belong to no index ({format_bytes(size)})."
            self.notices.append(Notice("orphaned-shard", str(place), size, message))
        lost = next((p.message for p in source.problems if p.rule in (Rule.MISSING_SHARD, Rule.SHORT_SHARD)), None)
        weights, state = sizes.bytes_of(INFERENCE_ROLES), sizes.bytes_of(OPTIMIZER_ROLES)
        disk = sum(file.size for file in source.files)
        return Stored(str(place), run, target.step, _date(files), source.format, disk, weights, state, lost)

    def _sizes(self, run: str, source: Source) -> Group:
        """The steps of a run hold the same variables, so one reading of their graph serves them all."""
        layout = run, source.graph_file is None, [entry[:4] for entry in source.entries.values()]
        if self.last is None or self.last[0] != layout:
            self.last = layout, total(run, classify(source).variables)
        return self.last[1]

    def _files_named_after(self, target: Target) -> list[Location]:
        place = target.location
        if target.kind == "saved-model":
            return [at.child(n) for at, members in place.walk() for n, info in members.items() if not info.is_dir]
        names = self.members.get(place.parent.path) or [place.name]
        stem = target.prefix_name
        own = (f"{stem}.index", f"{stem}.meta", f"{stem}.data-", *([f"{stem}-0"] * (target.kind == "v1")))
        return [file for n in names if (n == stem or n.startswith(own)) and (file := place.sibling(n)).is_file()]

    def watch_graphs(self, run: str, steps: list[Stored]) -> None:
        sizes = [size for row in steps if (size := self.meta_bytes.get(row.checkpoint))]
        # Node names and timestamps move the size by a few bytes; added ops move it by hundreds.
        if sizes[1:] and all(b >= a for a, b in pairwise(sizes)) and sizes[-1] - sizes[0] > 256:
            message = (
                f"The .meta grows from {format_bytes(sizes[0])} to {format_bytes(sizes[-1])} over "
                f"{len(sizes)} steps: the training loop adds ops. Call graph.finalize() to find where."
            )
            self.notices.append(Notice("growing-meta", run, sum(sizes) - sizes[0] * len(sizes), message))

    def leftovers(self, folder: Folder) -> Iterator[Notice]:
        if folder.error:
            yield Notice("unreadable-folder", str(folder.location), None, str(folder.error))
        for name, info in sorted(folder.members.items()):
            place, size = folder.location.child(name), info.size
            if info.is_dir and is_unfinished_folder(place):
                size = sum(i.size for _, members in place.walk() for i in members.values() if not i.is_dir)
            elif info.is_dir or ".tempstate" not in name:
                if SHARD_NAME.fullmatch(name) and place.path not in self.claimed:
                    yield Notice(
                        "orphaned-shard", str(place), size, f"No index lists this shard ({format_bytes(size)})."
                    )
                elif re.search(r"-\d+\.meta$", name) and place.path not in self.claimed and folder.targets:
                    yield Notice("orphaned-meta", str(place), size, f"Its checkpoint is gone ({format_bytes(size)}).")
                continue
            yield Notice("unfinished-save", str(place), size, f"A save that has not finished ({format_bytes(size)}).")
        if STATE_NAME in folder.members and not any(t.location.name == STATE_NAME for t in folder.targets):
            state = folder.location.child(STATE_NAME)
            try:
                problems = [] if is_msgpack(state) else list(map(str, follow_state(state, folder.targets)[1]))
            except CkptError as error:
                problems = [str(error)]
            for problem in problems:
                yield Notice("stale-state", str(state), None, "It" + problem.removeprefix(str(state)).removeprefix(":"))


def _date(files: list[Location]) -> str | None:
    times = [info.modified for file in files if (info := file.info()) and info.modified is not None]
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(max(times))) if times else None
