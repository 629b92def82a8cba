"""How the bytes that inference needs changed between two releases."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

from ckptinspect.analysis.difference import Comparison
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.model.roles import INFERENCE_ROLES
from ckptinspect.model.serving import Serving
from ckptinspect.model.variable import Variable
from ckptinspect.text import natural_key, some_of

# Picks some variables of a checkpoint, by key.
Picker = Callable[[Checkpoint], Iterable[str]]


class Release(NamedTuple):
    """One side of the comparison."""

    checkpoint: Checkpoint
    serving: Serving


class SizeChange(NamedTuple):
    """The bytes of one scope, or of everything, on each side."""

    name: str
    before: int
    after: int

    @property
    def growth(self) -> int:
        return self.after - self.before


class Keys(NamedTuple):
    """Some variables on each side."""

    old: set[str]
    new: set[str]


class Growth:
    """What only one side records is left out of both, and `gaps` has a sentence for each such thing."""

    def __init__(self, old: Release, new: Release) -> None:
        self.old = old
        self.new = new
        self.difference = Comparison(old.checkpoint, new.checkpoint, None, (), values=False).of_structure()
        before, after = old.checkpoint.by_name, new.checkpoint.by_name
        self._pairs = [
            (before[pair.name], after[pair.other_name])
            for pair in (*self.difference.changed, *self.difference.unchanged)
            if pair.name in before and pair.other_name in after
        ]
        self._knows_sharing = old.serving.knows_sharing and new.serving.knows_sharing
        self.gaps: list[str] = []
        self._weights = self._sized(self._needed())
        self._note_gaps()

    def _needed(self) -> Keys:
        old, new = ({v.name for v in side.checkpoint.with_role(*INFERENCE_ROLES)} for side in (self.old, self.new))
        # Formats differ in how well they record roles. An unchanged tensor is not growth, whatever its role.
        for before, after in self._pairs:
            if (before.dtype, before.shape) == (after.dtype, after.shape):
                if after.name in new:
                    old.add(before.name)
                else:
                    old.discard(before.name)
        return Keys(old, new)

    def _sized(self, weights: Keys) -> Keys:
        def unsized(checkpoint: Checkpoint) -> list[str]:
            return [v.name for v in checkpoint.with_role(*INFERENCE_ROLES) if v.bytes is None]

        unknown = self.pick(unsized)
        if unknown.old or unknown.new:
            self.gaps.append(f"The size of {some_of(sorted(unknown.old | unknown.new))} is not known.")
        return Keys(weights.old - unknown.old, weights.new - unknown.new)

    def _note_gaps(self) -> None:
        for side, other in ((self.old, self.new), (self.new, self.old)):
            path = side.checkpoint.path
            source = other.checkpoint.source
            may_share = source.shares_storage or source.entries.same_as or source.entries.within
            if not side.serving.knows_sharing and (may_share or not other.serving.knows_sharing):
                self.gaps.append(f"{path} does not record which weights are tied, so each name was counted.")
            # What the new release does not have cannot have grown.
            may_have_grown = side is self.new or other.serving.constant_bytes != 0 or other.serving.asset_bytes != 0
            if None in (side.serving.constant_bytes, side.serving.asset_bytes) and may_have_grown:
                self.gaps.append(f"{path} does not record assets and graph constants, so they were left out.")
            if side.checkpoint.source.entries.assumed_dtypes:
                self.gaps.append(f"{path} does not record dtypes, so its sizes are those of float32.")
        if self.new.serving.is_complete is False:
            self.gaps.append(f"{self.new.checkpoint.path} may not contain every weight.")

    def pick(self, picker: Picker) -> Keys:
        """A weight that is picked on one side is picked on the other, whatever it is called there."""
        old, new = set(picker(self.old.checkpoint)), set(picker(self.new.checkpoint))
        pairs = [(before.name, after.name) for before, after in self._pairs if before.name in old or after.name in new]
        return Keys(old | {name for name, _ in pairs}, new | {name for _, name in pairs})

    def by_scope(self, only: Keys | None, without: Keys) -> list[SizeChange]:
        """The largest growth first. Without `only`, graph constants and assets have a row each."""
        old, new = self._weights.old - without.old, self._weights.new - without.new
        if only is not None:
            old, new = old & only.old, new & only.new
        partners = {before.name: after for before, after in self._pairs}
        before = self._bytes_by_scope(self.old.checkpoint, old, partners)
        after = self._bytes_by_scope(self.new.checkpoint, new, {})
        changes = [SizeChange(scope, before[scope], after[scope]) for scope in before.keys() | after.keys()]
        if only is None:
            for name, was, now in (
                ("(graph constants)", self.old.serving.constant_bytes, self.new.serving.constant_bytes),
                ("(assets)", self.old.serving.asset_bytes, self.new.serving.asset_bytes),
            ):
                if was is not None and now is not None:
                    changes.append(SizeChange(name, was, now))
        return sorted(changes, key=lambda change: (-change.growth, natural_key(change.name)))

    def _bytes_by_scope(self, checkpoint: Checkpoint, keys: set[str], partners: dict[str, Variable]) -> Counter[str]:
        """A weight with a partner counts in the partner's scope, so that both sides use the same names."""
        table = checkpoint.source.entries
        scopes = {}
        for key in keys:
            named = partners.get(key) or checkpoint.by_name[key]
            scopes[table.row_of[key]] = named.scope or named.label
        # Tied weights count in the first of their scopes by name, since a listing has its own order of rows.
        places = {row: place for place, row in enumerate(sorted(scopes, key=scopes.__getitem__))}
        repeats = table.repeats(scopes, places.__getitem__) if self._knows_sharing else set()
        sizes: Counter[str] = Counter()
        for row in scopes.keys() - repeats:
            sizes[scopes[row]] += table.sizes[row] or 0
        return sizes
