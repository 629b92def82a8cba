"""Finding the weights that a subtree mirrors. Optax's slots and averaged copies repeat the tree of the weights."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping

from ckptinspect.formats.key_paths import shared_start
from ckptinspect.formats.orbax.records import TreePath

PARAMS = "params"
# Words that do not distinguish the models of a checkpoint.
_COMMON_WORDS = {"", "opt", "optimizer", "state", PARAMS}


class Weights:
    """The tensors that could be owners, by each ending of their paths."""

    def __init__(self, paths: Mapping[str, TreePath]) -> None:
        self._by_ending: dict[TreePath, dict[TreePath, str]] = defaultdict(dict)
        for name, path in paths.items():
            for start in range(len(path)):
                self._by_ending[path[start:]][path[:start]] = name

    def has_ending(self, ending: TreePath) -> bool:
        return ending in self._by_ending

    def owners(
        self, place: TreePath, endings: Mapping[str, TreePath], fits: Callable[[str, str], bool]
    ) -> dict[str, str]:
        """The owner of each tensor in the subtree at `place`. Empty unless one subtree of weights is the best match.

        Args:
            endings: Each tensor's path below `place`.
            fits: Whether a tensor's shape suits a weight's.
        """
        # The rarest ending leaves the fewest roots to try.
        rarest = min(endings.values(), key=lambda ending: len(self._by_ending.get(ending, {})))
        roots = list(self._by_ending.get(rarest, {}))
        for name, ending in endings.items():
            candidates = self._by_ending.get(ending, {})
            roots = [root for root in roots if root in candidates and fits(name, candidates[root])]
        closeness = {root: _closeness(root, place) for root in roots}
        highest = max(closeness.values(), default=None)
        best = [root for root in roots if closeness[root] == highest]
        if len(best) != 1:
            return {}
        return {name: self._by_ending[ending][best[0]] for name, ending in endings.items()}


def _closeness(root: TreePath, place: TreePath) -> tuple[int, int, int]:
    """A shared parent counts most. Then `actor_opt` goes with `actor_params`, and `params` before `target_params`."""
    words = _words(root)
    return len(shared_start([root, place])), len(words & _words(place)), -len(words - _words(place))


def _words(path: TreePath) -> set[str]:
    return set(re.split(r"[\W_]+", " ".join(path).lower())) - _COMMON_WORDS
