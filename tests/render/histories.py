"""Runs for the tests of what `history` prints."""

import numpy as np

from ckptinspect.runs.results import Culprit, FirstBad, History, ScopeTrack, Status, Step, Track
from tests.support import noise


def write_run(folder, steps=6, name="fc1/kernel"):
    """`name` jumps at step 400 and holds NaN from step 600. `embedding` is frozen."""
    folder.mkdir(exist_ok=True)
    for number in range(1, steps + 1):
        kernel = (noise(16, 8) + 0.01 * number * noise(16, 8, seed=1)) * 300 ** max(0, number - 3)
        if number >= 6:
            kernel[0, 0] = np.nan
        head = noise(8, 4, seed=2) + 0.02 * number * noise(8, 4, seed=3)
        tensors = {"embedding/table": noise(32, 16, seed=4), name: kernel, "head/kernel": head}
        np.savez(folder / f"model-{number * 100}.npz", **tensors)
    return folder


def large_history(layers=500, count=200):
    """The last layer holds NaN at the last step."""
    moved = np.random.default_rng(0).lognormal(-5, 1, (layers, count)).tolist()
    steps = [
        Step(f"run/ckpt-{n * 1000}", n * 1000, Status.OK, 90 + n, moved[0][n], 10**9, 0, None) for n in range(count)
    ]
    steps[-1] = steps[-1]._replace(status=Status.NON_FINITE, weight_norm=None, moved=None, reason="NaN or Inf")
    names = [f"model.language_model.layers.{n}.self_attn.q_proj" for n in range(layers)]
    scopes = [ScopeTrack(name, 10**7, [1.0] * count, shares, True) for name, shares in zip(names, moved, strict=True)]
    track = Track("w", "w", names[-1], "trainable", 10**7, [1.0] * count, moved[-1], [0] * (count - 1) + [3])
    first_bad = FirstBad(steps[-1].step, [Culprit(f"w{n}", f"w{n}", "NaN") for n in range(9)], steps[-1].checkpoint)
    return History("run", [], steps, steps[-2].checkpoint, first_bad, scopes, [track])
