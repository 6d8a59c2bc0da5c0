"""Decisions from the whole N x M table of log-posteriors."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]


def log_weights(
    points: Array, priors: Array, z: Array, n0: ArrayLike, gain: ArrayLike = 1
) -> Array:
    """ln p_m - |z - gain s_m|^2 / n0."""
    gaps = z.reshape(len(z), 1, -1) - np.reshape(gain, (-1, 1, 1)) * points.reshape(len(points), -1)
    return np.asarray(np.log(priors) - (np.abs(gaps) ** 2).sum(axis=2) / np.reshape(n0, (-1, 1)))


def posteriors(logs: Array) -> Array:
    weights = np.exp(logs - logs.max(axis=1, keepdims=True))
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def decide(logs: Array, costs: Array | None = None) -> Array:
    return np.asarray(logs.argmax(1) if costs is None else (posteriors(logs) @ costs).argmin(1))


def llr(logs: Array, exact: bool = True) -> Array:
    def side(values: Array) -> Array:
        top = values.max(axis=1)
        return np.asarray(top + np.log(np.exp(values - top[:, None]).sum(axis=1)) if exact else top)

    labels = np.arange(logs.shape[1])
    ones = [labels >> shift & 1 == 1 for shift in reversed(range(int(labels[-1]).bit_length()))]
    return np.column_stack([side(logs[:, chosen]) - side(logs[:, ~chosen]) for chosen in ones])
