"""Random Keras models, saved in each format, and held to the live model. `make random-models` runs many more."""

import os
import shutil
from collections import Counter

import pytest

from tests.random_models.checks import Failure, check_file
from tests.random_models.live import Live
from tests.random_models.recipes import Recipe, recipe_for
from tests.random_models.saving import formats_for

MODELS = int(os.environ.get("RANDOM_MODELS", "4"))
FIRST_SEED = int(os.environ.get("RANDOM_MODELS_SEED", "0"))


@pytest.fixture(scope="module")
def counts():
    """What was checked. pytest shows it when it is run with `-s`."""
    counts = Counter()
    yield counts
    print(f"\n\nSeeds {FIRST_SEED} to {FIRST_SEED + MODELS - 1}")
    for name, count in sorted(counts.items()):
        print(f"{count:7}  {name}")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + MODELS))
def test_files_and_copies_agree_with_the_live_model(seed, counts, tmp_path):
    recipe = recipe_for(seed)
    live = Live(recipe)
    counts[f"models: {recipe.library}"] += 1
    failures = []
    for number, format in enumerate(formats_for(recipe)):
        failures += check_file(live, format, tmp_path / str(number), counts)
    counts.update(f"failed: {failure.check}" for failure in failures)
    if failures:
        pytest.fail(_report(recipe, failures), pytrace=False)
    # A long run would fill the disk.
    shutil.rmtree(tmp_path)


def _report(recipe: Recipe, failures: list[Failure]) -> str:
    lines = [f"Repeat with: make random-models SEED={recipe.seed} MODELS=1", str(recipe)]
    lines += [f"{failure.format}: {failure.check}: {failure.detail}" for failure in failures]
    return "\n".join(lines)
