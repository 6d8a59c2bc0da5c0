"""Exact error rates in one or two dimensions, as sums over the edges of the decision regions.

Each term is Craig's integral over an edge. It measures a part of the region of errors, so no term
is much greater than the sum, and the digits survive at any SNR. Each function returns a row of
(symbol errors, bit errors) per symbol for each sigma.
"""

import numpy as np
from scipy import special

from fastinfer._checks import Array
from fastinfer._parallel import spans
from fastinfer.constellations.cells import Cells, cells
from fastinfer.constellations.geometry import Grid, Ring
from fastinfer.theory import _craig

_TERMS_PER_BATCH = 1 << 14  # enough to repay NumPy's calls, and few enough to stay in the cache


def polygon_rates(points: Array, priors: Array, labels: Array, sigmas: Array) -> Array:
    """Return the rates of any (M, 2) points under the MAP rule."""
    from fastinfer._kernels.theory import transition_probabilities as kernel  # imports Numba

    size = len(points)
    order = _neighbours_together(points)
    points, priors, labels = points[order], priors[order], labels[order].astype(np.int64)
    penalties = np.log(priors.max()) - np.log(priors)
    padding = 0, -size % kernel.LANES
    padded = [np.pad(column, padding) for column in (*points.T, penalties, priors, labels)]
    pair_count = size * len(padded[0]) // kernel.LANES

    # With equal priors, the regions do not depend on the noise.
    fixed_regions = None if penalties.any() else _regions(cells(points, penalties))
    deferred = np.empty((_TERMS_PER_BATCH + kernel.LANES * size, kernel.DEFERRED_COLUMNS))
    rates = np.zeros((len(sigmas), 2))
    for sums, sigma in zip(rates, sigmas, strict=True):
        margins, starts, edges = fixed_regions or _regions(cells(points, sigma**2 * penalties))
        margins = np.pad(margins / sigma, padding, constant_values=np.nan)
        edges = edges / [1, 1, sigma, sigma, sigma]
        regions = kernel.Regions._make([1 / sigma, *padded, margins, starts, edges])
        pairs_done = 0
        while pairs_done < pair_count:
            pairs_done, count = kernel.add_errors()(regions, pairs_done, sums, deferred)
            heights, lows, highs, signed_priors, wrong_bits = deferred[:count].T
            errors = signed_priors * _craig.over_segment(heights, lows, highs)
            sums += errors.sum(), errors @ wrong_bits
    return rates


def _neighbours_together(points: Array) -> Array:
    """Order points up each vertical strip in turn, so the kernel can skip whole vectors of them."""
    points_per_strip = int(3 * len(points) ** 0.5)
    # Equal points share a strip, and so keep their order, which settles their tie.
    strips = np.sort(points[:, 0]).searchsorted(points[:, 0]) // points_per_strip
    return np.lexsort((points[:, 0], points[:, 1], strips))


def _regions(diagram: Cells) -> tuple[Array, Array, Array]:
    """Return `margins`, `starts` and `edges` of the kernel's `Regions`, in the points' units."""
    has_length = diagram.lows < diagram.highs
    starts = np.append(0, has_length.cumsum())[diagram.starts]
    margins = np.minimum.reduceat(diagram.heights, diagram.starts[:-1]).clip(min=0)
    edges = np.column_stack([diagram.normals, diagram.heights, diagram.lows, diagram.highs])
    return margins, starts, np.ascontiguousarray(edges[has_length])


def grid_rates(grid: Grid, priors: Array, sigmas: Array) -> Array | None:
    """Return the rates of a grid as two independent PAMs, or None if priors or labels tie them."""
    labels = grid.labels ^ grid.labels[0, 0]
    x_labels, y_labels = labels[0], labels[:, 0]
    is_sum = labels == x_labels + y_labels[:, None]
    share_no_bit = x_labels & y_labels[:, None] == 0
    carries_bits = labels.size.bit_count() == 1
    if carries_bits and not (is_sum & share_no_bit).all():
        return None
    joint_priors = priors[grid.labels]
    x_priors, y_priors = joint_priors.sum(axis=0), joint_priors.sum(axis=1)
    if not np.allclose(np.outer(y_priors, x_priors), joint_priors, rtol=1e-12, atol=0):
        return None
    x_spacing, y_spacing = np.hypot(*grid.steps.T)
    x_rates = _pam_rates(x_spacing, x_priors, x_labels, sigmas)
    y_rates = _pam_rates(y_spacing, y_priors, y_labels, sigmas)
    rates: Array = x_rates + y_rates
    rates[:, 0] -= x_rates[:, 0] * y_rates[:, 0]  # errors on both axes are one symbol error
    return rates


def _pam_rates(spacing: float, priors: Array, labels: Array, sigmas: Array) -> Array:
    """Return the rates of evenly spaced levels, as sum_k weight_k Q((k - 1/2) spacing / sigma)."""
    size = len(priors)
    if np.ptp(priors) > 1e-14 * priors[0]:
        return polygon_rates(np.outer(np.arange(size), [spacing, 0]), priors, labels, sigmas)
    # Noise that passes k - 1/2 spacings moves the decision from k - 1 levels away to k, which adds
    # the difference of those lags' Hamming distances, in both directions. A signal k - 1 levels
    # from an end is counted at lag k - 1 alone, but keeps its wrong bits: add them back.
    to_first = np.bitwise_count(labels ^ labels[0])
    to_last = np.bitwise_count(labels ^ labels[-1])[::-1]
    weights = np.zeros((size - 1, 2))
    weights[:1, 0] = 2 * (size - 1)  # only the first boundary adds a symbol error
    weights[:, 1] = 2 * np.diff(_hamming_by_lag(labels)) + (to_first + to_last)[:-1]
    boundaries = spacing * (np.arange(size - 1) + 0.5)
    rates = [special.ndtr(-boundaries / batch) @ weights / size for batch in _batches(sigmas, size)]
    return np.concatenate(rates)


def ring_rates(ring: Ring, sigmas: Array) -> Array:
    """Return the rates of equally likely PSK, from the probability that the phase passes each ray.

    The rays that bound the sectors lie at odd multiples of pi / M, on both sides of the signal.
    """
    size = len(ring.labels)
    by_lag = np.append(_hamming_by_lag(ring.labels), 0)
    by_circular_lag = (by_lag + by_lag[::-1])[: size // 2 + 1]
    added_bits = np.diff(by_circular_lag) / size  # the mean wrong bits that passing each ray adds
    angles = np.pi * np.arange(1, size, 2) / size
    rates = []
    for batch in _batches(sigmas, size):
        radii = abs(ring.first) / batch
        heights, lows = radii * np.sin(angles), -radii * np.cos(angles)
        passes = 2 * _craig.over_segment(heights, lows, np.full_like(heights, np.inf))
        rates.append(np.column_stack([passes[:, 0], passes @ added_bits]))
    return np.concatenate(rates)


def _batches(sigmas: Array, terms: int) -> list[Array]:
    """Cut `sigmas` into column vectors, for work that takes so many `terms` for each sigma."""
    return [sigmas[rows, None] for rows in spans(len(sigmas), _TERMS_PER_BATCH // terms + 1)]


def _hamming_by_lag(labels: Array) -> Array:
    """Return sum_i d_H(labels[i], labels[i + k]) for each lag k.

    With bits as signs, the autocorrelation counts the bits that agree less those that differ.
    """
    size, bits = len(labels), int(labels.max()).bit_length()
    signs = 1 - 2 * (labels >> np.arange(bits)[:, None] & 1)
    power_spectrum = np.square(np.abs(np.fft.rfft(signs, 2 * size))).sum(axis=0)
    autocorrelation = np.rint(np.fft.irfft(power_spectrum)[:size])
    compared_bits = bits * (size - np.arange(size))
    return np.asarray(compared_bits - autocorrelation) / 2
