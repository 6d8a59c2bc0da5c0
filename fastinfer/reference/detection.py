"""Decisions from the whole N x M table of log-posteriors."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]


def log_weights(
    points: Array, priors: Array, z: Array, n0: ArrayLike, gain: ArrayLike = 1
) -> Array:
    """Return ln p_m - |z - gain s_m|^2 / n0, as (N, M): the log-posteriors, up to a constant."""
    samples = z.reshape(len(z), 1, -1)
    signals = np.reshape(gain, (-1, 1, 1)) * points.reshape(len(points), -1)
    squared_distances = (np.abs(samples - signals) ** 2).sum(axis=2)
    return np.asarray(np.log(priors) - squared_distances / np.reshape(n0, (-1, 1)))


def posteriors(logs: Array) -> Array:
    """Return P(m | z), the softmax of each row of `log_weights`."""
    weights = np.exp(logs - logs.max(axis=1, keepdims=True))
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def decide(logs: Array, costs: Array | None = None) -> Array:
    """Return the MAP decision, or with `costs` the j that minimises sum_i costs[i, j] P(i | z)."""
    if costs is None:
        return np.asarray(logs.argmax(axis=1))
    return np.asarray((posteriors(logs) @ costs).argmin(axis=1))


def llr(logs: Array, exact: bool = True) -> Array:
    """Return ln P(1 | z) / P(0 | z) for each bit of the label, most significant first."""

    def log_sum_exp(values: Array) -> Array:
        greatest: Array = values.max(axis=1)
        if not exact:  # the max-log approximation
            return greatest
        return np.asarray(greatest + np.log(np.exp(values - greatest[:, None]).sum(axis=1)))

    labels = np.arange(logs.shape[1])
    columns = []
    for bit in reversed(range(int(labels[-1]).bit_length())):
        is_one = labels >> bit & 1 == 1
        columns.append(log_sum_exp(logs[:, is_one]) - log_sum_exp(logs[:, ~is_one]))
    return np.column_stack(columns)
