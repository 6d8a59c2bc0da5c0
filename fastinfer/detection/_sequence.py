"""Decisions on a sequence that has passed through a known channel with memory."""

import functools
import math

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks
from fastinfer._checks import Array
from fastinfer.constellations import Constellation
from fastinfer.constellations.constellation import settle_ties
from fastinfer.detection import multipath

_MAX_SIGMA = 1e100  # beside the signal; the priors alone decide long before


def detect_sequence(
    c: Constellation, z: ArrayLike, taps: ArrayLike, n0: float, *, rule: str = "map"
) -> Array:
    """Decide which signals were sent through a known multipath channel.

    The samples are ``z = scipy.signal.lfilter(taps, 1, s) + w``, so the channel is empty before the
    first symbol. The MAP rule finds, by the Viterbi algorithm, the sequence s that minimises ::

        |z - lfilter(taps, 1, s)|^2 / n0 - sum_n ln p(s[n])

    Parameters
    ----------
    c : Constellation
        The signals, on a line or in a plane, and their priors p.
    z : array_like, shape (N,)
        One sample for each symbol. Where the points are rows of two reals, (N, 2) will do too.
    taps : array_like, shape (L,)
        The channel's impulse response, real or complex.
    n0 : float
        The noise level: the variance is ``n0 / 2`` in each real dimension.
    rule : {"map", "ml", "zf", "mmse", "dfe"}, default "map"
        ``"ml"`` takes the priors as equal. Both take at most 16,384 states, M^(L - 1), and 262,144
        branches, M^L. ``"zf"`` inverts the channel, which must have no null. ``"mmse"`` is the
        unbiased linear MMSE equaliser, and ``"dfe"`` the one that feeds back its own decisions.

    Returns
    -------
    ndarray of int64, shape (N,)
        The index of each decision, with no delay. The last L - 1 are less sure than the others,
        since z holds only part of their energy.

    References
    ----------
    .. [1] G. D. Forney, "Maximum-likelihood sequence estimation of digital sequences in the
       presence of intersymbol interference", IEEE Trans. Information Theory 18(3), 1972.
    .. [2] J. G. Proakis and M. Salehi, *Digital Communications*, 5th ed., 2008, chapter 9.

    Examples
    --------
    >>> from fastinfer.constellations import Constellation
    >>> from fastinfer.detection import detect_sequence
    >>> c = Constellation([-1, 1])
    >>> detect_sequence(c, [0.6, 0.4, -0.9, -1.1], [0.5, 1, 0.5], 0.1)
    array([1, 0, 0, 1])
    """
    _checks.instance(c, "c", Constellation)
    _checks.choice(rule, "rule", multipath.RULES)
    n0 = _checks.number(n0, "n0", above=0)
    samples = _checks.array(z, "z", ndim={1, c.points.ndim}, allow_complex=True)
    if samples.ndim == 2:
        if samples.shape[1] != c.points.shape[1]:
            raise ValueError(f"z must have rows like those of c.points, not shape {samples.shape}")
        in_plane = samples.dtype.kind == "f" and samples.shape[1] == 2
        samples = (samples.view(np.result_type(samples, 1j)) if in_plane else samples).reshape(-1)
    receiver, delay = _receiver(c, tuple(multipath.checked_taps(taps).tolist()), n0, rule)

    out = np.empty(len(samples), np.int64)
    heard = max(len(samples) - delay, 0)  # leading zeros keep the last symbols out of z
    out[heard:] = c.priors.argmax() if rule == "map" else 0
    if heard:
        receiver.decide_sequence(samples[delay:], out[:heard])
    return settle_ties(c, out, use_priors=rule == "map")


@functools.lru_cache(4)  # frame after frame comes through one channel
def _receiver(
    c: Constellation, taps: tuple[complex, ...], n0: float, rule: str
) -> tuple[multipath.ViterbiDetector | multipath.WienerEqualizer, int]:
    channel = multipath.Channel(c, np.array(taps))
    sigma = min(math.sqrt(n0 / 2) / channel.unit, _MAX_SIGMA)
    if rule in ("map", "ml") and channel.memory:
        multipath.require_small_trellis(channel)
        return multipath.ViterbiDetector(channel, channel.penalties(rule, sigma)), channel.delay
    return multipath.WienerEqualizer(channel, rule, sigma), channel.delay
