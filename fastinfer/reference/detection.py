"""Decisions from the N x M table of log-posteriors, and the short cuts that grids and PSK allow.

The table is a matrix product, laid out by columns so that NumPy reduces whole vectors of samples.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]

_CACHED = 1 << 16  # entries in a table that stays in the cache
_SHORT_ROW = 64  # up to this length, `argmax` loses to reductions over whole vectors of samples


def log_weights(
    points: Array, priors: Array, z: Array, n0: ArrayLike, gain: ArrayLike = 1
) -> Array:
    """Return ln p_m + (|z|^2 - |z - gain s_m|^2) / n0, as (N, M): unnormalised log-posteriors."""
    signals, gain, n0 = points.reshape(len(points), -1), np.ravel(gain), np.ravel(n0)
    matched = z.reshape(len(z), -1) * (2 * gain.conj() / n0)[:, None]
    if np.iscomplexobj(signals):
        signals, matched = (
            np.ascontiguousarray(x, complex).view(float) for x in (signals, matched)
        )
    logs = signals @ np.ascontiguousarray(matched.real).T
    logs += np.log(priors)[:, None] - np.square(signals).sum(axis=1)[:, None] * (
        abs(gain) ** 2 / n0
    )
    return np.asarray(logs.T)


def slicer(points: Array) -> Callable[[Array], Array]:
    """Return a function that finds the nearest of real (M, D) `points` to each row, in their dtype.

    It rounds each axis of an even grid, and the angle of PSK.
    """
    size, dimensions = points.shape
    low, extent = points.min(axis=0), np.ptp(points, axis=0)
    side = round(size ** (1 / dimensions))
    if side**dimensions == size > 1 and np.allclose(extent, extent[0]) and np.allclose(low, low[0]):
        scale, ends = (side - 1) / extent[0], np.array([0, side - 1], points.dtype)

        def cells(z: Array) -> Array:
            steps = z - low[0]
            steps *= scale
            np.rint(steps.clip(*ends, out=steps), out=steps)
            return np.asarray(functools.reduce(lambda a, b: a * side + b, steps.T), np.intp)

        steps = (points - low) * scale
        if np.allclose(steps, steps.round(), atol=1e-4) and len(set(cells(points))) == size:
            labels = cells(points).argsort()
            return lambda z: labels.take(cells(z))
    if dimensions == 2 and points[0].any():
        ratios = (points @ [1, 1j]) / (points[0] @ [1, 1j])
        sectors = np.rint(np.angle(ratios) * size / (2 * np.pi)).astype(int) % size
        if (
            np.allclose(ratios, np.exp(2j * np.pi * sectors / size), atol=1e-6)
            and len(set(sectors)) == size
        ):
            labels, first = np.tile(sectors.argsort(), 3), np.arctan2(points[0, 1], points[0, 0])

            def by_angle(z: Array) -> Array:
                turns = (np.arctan2(z[:, 1], z[:, 0]) - first) * (size / (2 * np.pi))
                return np.asarray(labels.take((turns + (size + 0.5)).astype(np.intp)))

            return by_angle
    # One product gives z . s - |s|^2 / 2.
    table = np.column_stack([points, np.square(points).sum(axis=1) / -2])

    def best(block: Array) -> Array:
        if size > _SHORT_ROW:
            return np.asarray((block.T @ table.T).argmax(axis=1))
        metrics, countdown = table @ block, np.arange(size, dtype=np.uint8)[::-1, None]
        return np.asarray(size - 1 - ((metrics == metrics.max(axis=0)) * countdown).max(axis=0))

    def by_correlation(z: Array) -> Array:
        extended = np.vstack([z.T, np.ones(len(z), z.dtype)])
        blocks = np.array_split(extended, 1 + len(z) * size // _CACHED, axis=1)
        return np.concatenate([best(block) for block in blocks], dtype=np.intp)

    return by_correlation


def posteriors(logs: Array) -> Array:
    """Return P(m | z), the softmax of each row of `log_weights`."""
    weights = _weights(logs)
    weights /= weights.sum(axis=1, keepdims=True)
    return weights


def decide(logs: Array, costs: Array | None = None) -> Array:
    """Return the MAP decision, or with `costs` the j that minimises sum_i costs[i, j] P(i | z)."""
    if costs is None:
        return np.asarray(logs.argmax(axis=1))
    return np.asarray((_weights(logs) @ costs).argmin(axis=1))


def llr(logs: Array, exact: bool = True, bits: Array | None = None) -> Array:
    """Return ln P(1 | z) / P(0 | z) for each of the labels' `bits`; by default, the indices'."""
    is_one = label_bits(logs.shape[1]) if bits is None else bits
    if not exact:  # the max-log approximation
        return np.array([logs.T[b].max(axis=0) - logs.T[~b].max(axis=0) for b in is_one.T]).T
    weights = _weights(logs).T
    ones, zeros = is_one.T.astype(float) @ weights, (~is_one.T).astype(float) @ weights
    with np.errstate(divide="ignore", over="ignore"):
        ratios = np.log(ones / zeros)
    for b, row in zip(is_one.T, ratios, strict=True):
        if len(lost := np.flatnonzero(abs(row) > 600)):  # a sum may have underflowed
            some = logs.T.take(lost, axis=1)
            row[lost] = _log_sum_exp(some[b]) - _log_sum_exp(some[~b])
    return np.asarray(ratios.T)


def qam_llr(points: Array, z: Array, n0: float, gain: ArrayLike = 1, exact: bool = True) -> Array:
    """Return `llr` for equally likely square QAM, each of whose bits rides on one axis."""
    bits = label_bits(len(points))
    ratios = np.empty((bits.shape[1], len(z)))
    equalised, noise = z / gain, n0 / np.abs(gain) ** 2
    for axis in np.real, np.imag:
        levels, first, level_of = np.unique(axis(points), return_index=True, return_inverse=True)
        on_axis = (bits == bits[first[level_of]]).all(axis=0)
        logs = log_weights(levels, np.ones(len(levels)), axis(equalised), noise)
        ratios[on_axis] = llr(logs, exact, bits[first][:, on_axis]).T
    return ratios.T


def label_bits(size: int) -> Array:
    """Return the bits of 0, ..., size - 1 in rows, most significant first."""
    return np.asarray(np.arange(size)[:, None] >> np.arange((size - 1).bit_length())[::-1] & 1 == 1)


def _weights(logs: Array) -> Array:
    shifted = logs - logs.max(axis=1, keepdims=True)
    return np.asarray(np.exp(shifted, out=shifted))


def _log_sum_exp(columns: Array) -> Array:
    greatest = columns.max(axis=0)
    # NumPy's `exp` is slow where it underflows.
    return np.asarray(greatest + np.log(np.exp((columns - greatest).clip(-700)).sum(axis=0)))
