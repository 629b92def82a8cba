"""Holds what ckptinspect says of a file, and the copies that it writes, to the live model."""

import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

import ckptinspect
from ckptinspect import CkptError
from tests.random_models.live import Live, State, Training, Weight, values_of
from tests.random_models.saving import Format, Loader


class Failure(NamedTuple):
    """One check that failed on one file."""

    format: str
    check: str
    detail: str


def check_file(live: Live, format: Format, folder: Path, counts: Counter) -> list[Failure]:
    """Saves the model in one format, and runs every check on it."""
    path = folder / "saved" / format.file_name
    path.parent.mkdir(parents=True)
    name = f"{live.recipe.library} {format.name}"
    try:
        format.save(live, path)
    except Exception:
        counts[f"skipped, Keras cannot save it: {name}"] += 1
        return []
    state = live.state(live.model, format.merges_adapters)
    loader = _working_loader(live, format, path, state)
    if loader is None:
        counts[f"skipped, Keras does not restore the untouched file: {name}"] += 1
        return []

    counts[f"files: {name}"] += 1
    file = SavedFile(live, format, path, state, loader, counts)
    failures = []
    for check in (
        file.strip_keeps_the_model,
        file.export_keeps_the_weights,
        file.strip_uses_the_averages,
        file.export_uses_the_averages,
        file.recorded_sets_are_right,
        file.trained_parameters_are_right,
    ):
        try:
            check()
        except Exception as error:
            failures.append(Failure(format.name, check.__name__, f"{type(error).__name__}: {error}"))
    return failures


def _working_loader(live: Live, format: Format, path: Path, state: State) -> Loader | None:
    """What Keras gets wrong with its own file says nothing about our copy."""
    for loader in format.loaders:
        with suppress(Exception):
            _require_same(loader(live, path, format.merges_adapters), state)
            return loader
    return None


class SavedFile:
    """A file that its library restores correctly, and the checks on it."""

    def __init__(self, live: Live, format: Format, path: Path, state: State, loader: Loader, counts: Counter) -> None:
        self.live = live
        self.format = format
        self.path = path
        self.state = state
        self.loader = loader
        self.counts = counts

    def strip_keeps_the_model(self) -> None:
        copy = self._strip("stripped")
        self.counts["copies checked: strip"] += 1
        _require_same(self._load(copy), self.state)
        for training in self._stored_averaging:
            lost = _missing(training.averages(), _tensors(copy).values())
            _require(not lost, f"the copy lacks the averages {lost}")

    def export_keeps_the_weights(self) -> None:
        exported = self._export("exported")
        self.counts["copies checked: export"] += 1
        lost = _missing(self.state.weights, exported.values())
        _require(not lost, f"the export lacks {lost}")

    def strip_uses_the_averages(self) -> None:
        try:
            copy = self._strip("averaged", ema="use")
        except CkptError as error:
            self._count_refusal("strip", error)
            return
        _require_same(self._load(copy), self._finalized)
        self.counts["averaged copies equal: strip"] += 1

    def export_uses_the_averages(self) -> None:
        try:
            exported = self._export("exported-averages", ema="use")
        except CkptError as error:
            self._count_refusal("export", error)
            return
        pairs = list(zip(self.state.weights, self._finalized.weights, strict=True))
        # A key is known by its values before averaging. Several weights can have the same, such as frozen norms.
        for key, values in exported.items():
            original = _identity(self._stored[key])
            allowed = [after for before, after in pairs if _identity(before.values) == original]
            if allowed:
                is_right = any(_are_close(values, weight.values) for weight in allowed)
                _require(is_right, f"{key} is not the finalized {allowed[0].name}")
        for _, after in pairs:
            is_there = any(_are_close(values, after.values) for values in exported.values())
            _require(is_there, f"the export lacks the finalized {after.name}")
        self.counts["averaged copies equal: export"] += 1

    def recorded_sets_are_right(self) -> None:
        truths = {"trainable": values_of(self.live.trainable), "model": self.state.weights}
        with ckptinspect.scan(self.path) as checkpoint:
            for name, size in ckptinspect.size(checkpoint).sets.items():
                if size.source != "recorded":
                    continue
                self.counts["recorded sets checked"] += 1
                members = [Weight(v.name, checkpoint.get_tensor(v.name)) for v in checkpoint.select(sets=name)]
                lacking = _missing(truths[name], (member.values for member in members))
                extra = _missing(members, (weight.values for weight in truths[name]))
                _require(not lacking and not extra, f"the recorded set {name} lacks {lacking}, and adds {extra}")
                elements = sum(weight.values.size for weight in truths[name])
                _require(size.elements == elements, f"{name} has {size.elements} elements, and Keras {elements}")

    def trained_parameters_are_right(self) -> None:
        ours = getattr(ckptinspect.size(self.path), "trained_parameters", None)
        if ours is None:
            self.counts["trained_parameters null"] += 1
            return
        self.counts["trained_parameters known"] += 1
        _require(ours == self.live.trained_parameters, f"we say {ours}, and Keras {self.live.trained_parameters}")

    def _out(self, folder_name: str, file_name: str) -> Path:
        folder = self.path.parent.parent / folder_name
        folder.mkdir()
        return folder / file_name

    def _strip(self, folder_name: str, **options) -> Path:
        out = self._out(folder_name, self.format.file_name)
        ckptinspect.strip(self.path, out, **options)
        return out

    def _load(self, copy: Path) -> State:
        return self.loader(self.live, copy, self.format.merges_adapters)

    def _export(self, folder_name: str, **options) -> dict[str, np.ndarray]:
        """The exported arrays, by their keys in the saved file."""
        exported = ckptinspect.export(self.path, self._out(folder_name, "weights.npz"), **options)
        with np.load(exported.out) as arrays:
            return {key: arrays[name] for key, name in exported.names.items()}

    @cached_property
    def _stored(self) -> dict[str, np.ndarray]:
        return _tensors(self.path)

    @cached_property
    def _stored_averaging(self) -> list[Training]:
        """The optimizers whose averages are in the file. Some formats save one optimizer, or none."""
        return [training for training in self.live.averaging if self._holds_averages(training)]

    def _holds_averages(self, training: Training) -> bool:
        # An average can equal a weight that never moved, so the weights' own tensors do not count.
        return not _missing([*self.state.weights, *training.averages()], self._stored.values())

    @cached_property
    def _finalized(self) -> State:
        _require(bool(self._stored_averaging), "the file holds no averages, and ema='use' was not refused")
        return self.live.finalized(self._stored_averaging, self.format.merges_adapters)

    def _count_refusal(self, command: str, error: CkptError) -> None:
        if not self._stored_averaging:
            self.counts[f"averaged copies refused, as the file has no averages: {command}"] += 1
            return
        # Without its keys, labels and numbers, a cause is the same for every model.
        cause = re.sub(r"\S*[/_\d]\S*", "_", error.cause)
        self.counts[f"averaged copies refused: {command}: {cause}"] += 1


def _tensors(path: Path) -> dict[str, np.ndarray]:
    with ckptinspect.scan(path) as checkpoint:
        return {v.name: checkpoint.get_tensor(v.name) for v in checkpoint.variables if v.dtype != "string"}


def _identity(values: np.ndarray) -> tuple:
    return values.dtype.name, values.shape, values.tobytes()


def _missing(weights: Iterable[Weight], arrays: Iterable[np.ndarray]) -> list[str]:
    """The weights that have no equal among the arrays. Each array stands for one weight only."""
    available = Counter(_identity(values) for values in arrays)
    missing = []
    for weight in weights:
        available[_identity(weight.values)] -= 1
        if available[_identity(weight.values)] < 0:
            missing.append(weight.name)
    return missing


def _are_close(one: np.ndarray, other: np.ndarray) -> bool:
    """Equal but for the rounding of a merged LoRA kernel."""
    return one.shape == other.shape and np.allclose(one, other, rtol=3e-7, atol=1e-8)


def _require_same(found: State, expected: State) -> None:
    if found.weights is not None:
        pairs = zip(found.weights, expected.weights, strict=True)
        wrong = [right.name for loaded, right in pairs if not _are_close(loaded.values, right.values)]
        _require(not wrong, f"wrong values in {wrong}")
    _require(np.allclose(found.outputs, expected.outputs, rtol=1e-4, atol=1e-5), "the outputs differ")


def _require(condition: bool, message: str) -> None:
    if not condition:
        raise AssertionError(message)
