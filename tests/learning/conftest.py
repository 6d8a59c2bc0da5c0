import numpy as np
import pytest


@pytest.fixture
def problem():
    """Make (X, y, Y): data, targets or labels, and these as the reference takes them."""

    def make(rows, columns, classes=0, *, targets=1, unscaled=False, seed=0):
        rng = np.random.default_rng(seed)
        X = rng.standard_normal((rows, columns))
        scores = X @ rng.standard_normal((columns, classes or targets)) * 2 / columns**0.5
        if unscaled:  # correlated, in units far apart, and far from the origin
            mixing = np.eye(columns) * 0.05 + rng.standard_normal((1, columns))
            X = X @ (mixing + mixing.T if columns < 100 else np.eye(columns))
            X = X * 10 ** rng.uniform(-1, 3, columns) + rng.uniform(0, 1e4, columns)
        if classes:
            y = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
            return X, y, np.eye(classes)[y][:, int(classes == 2) :]
        Y = scores + rng.standard_normal(scores.shape) + 1e4 * unscaled
        return X, Y if targets > 1 else Y[:, 0], Y

    return make
