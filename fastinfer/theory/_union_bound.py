"""The union bound on the symbol error rate, and the lower bound from the likeliest rival."""

from collections.abc import Iterator

import numpy as np
from scipy import special

from fastinfer._checks import Array
from fastinfer.constellations.constellation import (
    Constellation,
    decided_rows,
    distance_blocks,
    has_coincident_points,
)
from fastinfer.constellations.geometry import EXACT_FIT_ERROR, geometry

# A rival hypot(a, 10) sigmas away is e^-50 times as likely as one a sigmas away, and is left out.
_NEGLIGIBLE_SIGMAS = 10


def bounds(c: Constellation, sigmas: Array) -> tuple[Array, Array]:
    """Return the lower and the union bound for each sigma. The union's sum stops once past 1."""
    if c.equiprobable and not has_coincident_points(c):
        return _by_spectrum(c, sigmas)
    return _by_pairs(c, sigmas)


def _by_spectrum(c: Constellation, sigmas: Array) -> tuple[Array, Array]:
    """Sum Q(d / (2 sigma)) over the distance spectrum."""
    lower, upper = np.zeros((2, len(sigmas)))
    for nearest, spectrum, multiplicities in _distance_spectra(c):
        for i, sigma in enumerate(sigmas):
            lower[i] += special.ndtr(nearest / (-2 * sigma)).sum() / len(c)
            if upper[i] < 1:
                cutoff = np.hypot(spectrum[0], 2 * sigma * _NEGLIGIBLE_SIGMAS)
                terms = spectrum.searchsorted(cutoff, "right")
                pairwise = special.ndtr(spectrum[:terms] / (-2 * sigma))
                upper[i] += pairwise @ multiplicities[:terms] / len(c)
    return lower, upper


def _distance_spectra(c: Constellation) -> Iterator[tuple[Array, Array, Array]]:
    """Yield the distance spectrum of each group of signals.

    That is each signal's distance to its nearest rival, the rising distances to all rivals, and
    the number of pairs at each. A grid or a ring is one group, and takes O(M) work, not O(M^2).
    """
    size = len(c)
    space = geometry(c) if c.coordinates.shape[1] <= 2 else None
    if space and space.grid and space.grid.error < EXACT_FIT_ERROR:
        rows, columns = space.grid.labels.shape
        row_shifts, column_shifts = np.mgrid[1 - rows : rows, 1 - columns : columns].reshape(2, -1)
        displacements = np.column_stack([column_shifts, row_shifts]) @ space.grid.steps
        lengths = np.hypot(*displacements.T)
        multiplicities = (rows - abs(row_shifts)) * (columns - abs(column_shifts))
        order = lengths.argsort()[1:]  # without the shift of zero
        yield np.full(size, lengths[order[0]]), lengths[order], multiplicities[order]
    elif space and space.ring and space.ring.error < EXACT_FIT_ERROR:
        turns = np.arange(2, size + 1) // 2 / size  # 1, 1, 2, 2, ... positions either way
        chords = 2 * abs(space.ring.first) * np.sin(np.pi * turns)
        yield np.full(size, chords[0]), chords, np.full(size - 1, size)
    else:
        for _, block in distance_blocks(c.coordinates):
            nearest = block.min(axis=1, where=block > 0, initial=np.inf)
            spectrum, multiplicities = np.unique(block, return_counts=True)
            yield nearest, spectrum[1:], multiplicities[1:]  # without the diagonal's zeros


def _by_pairs(c: Constellation, sigmas: Array) -> tuple[Array, Array]:
    """Sum Q(margin) over pairs, where margin = d / (2 sigma) + (sigma / d) ln(p_i / p_j)."""
    lower, upper = np.zeros((2, len(sigmas)))
    log_priors = np.log(c.priors)
    is_never_decided = decided_rows(c, use_priors=True) != np.arange(len(c))
    for sent, block in distance_blocks(c.coordinates):
        priors = c.priors[sent]
        block[block == 0] = np.inf  # a signal is not its own rival
        half_distances = block / 2
        half_distances[is_never_decided[sent], 0] = -np.inf  # a rival at its point always wins
        prior_shifts = (log_priors[sent, None] - log_priors) / block
        for i, sigma in enumerate(sigmas):
            margins = half_distances / sigma + prior_shifts * sigma
            least = margins.min(axis=1)
            lower[i] += priors @ special.ndtr(-least)
            if upper[i] < 1:
                kept = margins <= np.hypot(least.clip(min=0), _NEGLIGIBLE_SIGMAS)[:, None]
                upper[i] += priors.repeat(kept.sum(axis=1)) @ special.ndtr(-margins[kept])
    return lower, upper
