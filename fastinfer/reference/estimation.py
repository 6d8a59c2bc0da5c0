"""Sample moments and Wiener filters, as the textbook writes them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

_CACHED = 1 << 15  # entries in a block that stays in the cache


def row_blocks(X: Array) -> list[slice]:
    """Split the rows into blocks that stay in the cache."""
    rows = max(_CACHED // X.shape[1], 1024)
    return [slice(start, start + rows) for start in range(0, len(X), rows)]


def moments(X: Array) -> tuple[Array, Array]:
    """Return the mean of the rows and their covariance, divided by N - 1."""
    mean = np.ones(len(X), X.dtype) @ X / len(X)  # BLAS sums columns faster than `mean` does
    centred = (X[rows] - mean for rows in row_blocks(X))
    return mean, np.asarray(sum(block.T @ block.conj() for block in centred)) / (len(X) - 1)


def wiener(r: Array, p: Array) -> Array:
    """Solve R w = p, where R[k, l] = r[k - l] and r[-k] = conj(r[k])."""
    lags = np.arange(len(r))[:, None] - np.arange(len(r))
    return np.linalg.solve(np.where(lags >= 0, r[abs(lags)], r[abs(lags)].conj()), p)


def wiener_from_data(x: Array, d: Array, taps: int) -> Array:
    """Return the w that minimises |d - lfilter(w, 1, x)|^2, by its normal equations."""
    r = np.array([np.vdot(x[: len(x) - k], x[k:]) for k in range(taps)])
    p = np.array([np.vdot(x[: len(x) - k], d[k:]) for k in range(taps)])
    lags = np.arange(taps)[:, None] - np.arange(taps)
    # The correlations count the outputs that would follow the last sample, so take those out.
    after_end = np.where(lags < 0, x[np.minimum(lags, -1)], 0)
    toeplitz = np.where(lags >= 0, r[abs(lags)], r[abs(lags)].conj())
    return np.linalg.solve(toeplitz - after_end.conj().T @ after_end, p)


def steepest_descent(R: Array, r: Array, step: float, iterations: int) -> Array:
    """Return the weights before the first step and after each."""
    path = [np.zeros_like(r)]
    for _ in range(iterations):
        path.append(path[-1] + step * (r - R @ path[-1]))
    return np.array(path)
