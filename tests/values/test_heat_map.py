import numpy as np
import pytest

from ckptinspect.values.heat_map import MOST_COLUMNS, MOST_ROWS, HeatMapReducer


@pytest.mark.parametrize("seed", range(30))
def test_each_cell_is_the_mean_magnitude_of_its_patch(seed):
    chance = np.random.default_rng(seed)
    values = chance.standard_normal(chance.choice([1, 2, 5, 17, 61], chance.integers(1, 4)))
    values.flat[chance.integers(values.size)] = chance.choice([np.nan, np.inf, 0])
    reducer = HeatMapReducer(values.shape)
    for block in np.split(values.ravel(), np.sort(chance.integers(0, values.size, 3))):
        reducer.update(block)

    matrix = np.atleast_2d(np.abs(values).squeeze())
    matrix = matrix.reshape(-1, matrix.shape[-1])

    def cuts(length, most):
        count = min(length, most)
        return [-(-n * length // count) for n in range(1, count)]

    bands = np.split(matrix, cuts(matrix.shape[0], MOST_ROWS))
    means = np.array([[p.mean() for p in np.split(band, cuts(matrix.shape[1], MOST_COLUMNS), 1)] for band in bands])
    found = reducer.result()
    assert (found.rows, found.columns) == matrix.shape
    np.testing.assert_allclose(found.cells, np.where(np.isfinite(means), means, np.nan))
