"""Exact error rates.

No installable library computes them for any points. Points that form no grid or ring take time in
proportion to M².
"""

import komm
import numpy as np
from scipy import special

from bench.registry import Match, case
from fastinfer import constellations, theory


def _uniform(count):
    return np.random.default_rng(0).random(count)


@case(
    "QAM",
    "SNR",
    sizes=[(21, 16), (21, 4096), (21, 512)],
    survey=[(3, 64), (1001, 64)],
    family="qam",
)
@case("PSK", "SNR", sizes=[(21, 8)], survey=[(3, 8), (1001, 8)], family="psk")
@case("APSK", "SNR", sizes=[(21, 32)], survey=[(3, 16), (101, 16)], family="apsk")
@case("Orthogonal", "SNR", sizes=[(21, 64)], family="orthogonal")
def error_rates(points, M, family):
    """The SER and the BER, at Eb/N0 from 0 to 20 dB."""
    c = getattr(constellations, family)(M)
    return Match(lambda levels: theory.error_rates(c, ebn0_db=levels), [np.linspace(0, 20, points)])


@case("error_bounds, 32-APSK", "SNR", survey=(3, 301))
def error_bounds(points):
    c = constellations.apsk(32)

    def every_pair(levels):
        apart = abs(c.points[:, None] - c.points)[~np.eye(32, dtype=bool)].reshape(32, 31)
        chances = special.ndtr(-np.sqrt(2.5 * 10 ** (levels / 10))[:, None, None] * apart)
        return chances.max(axis=2).mean(axis=1), chances.sum(axis=2).mean(axis=1).clip(max=1)

    def ours(levels):
        bounds = theory.error_bounds(c, ebn0_db=levels)
        return bounds.lower, bounds.upper

    return Match(ours, [np.linspace(0, 20, points)], {"NumPy": every_pair})


@case("q", "value", survey=(11, 300_007))
def q(values):
    rivals = {"NumPy": lambda x: special.ndtr(-x), "komm": komm.gaussian_q}
    return Match(theory.q, [8 * _uniform(values) - 2], rivals)


@case("q_inverse", "value", survey=(11, 300_007))
def q_inverse(values):
    rivals = {"NumPy": lambda p: -special.ndtri(p), "komm": komm.gaussian_q_inv}
    return Match(theory.q_inverse, [_uniform(values)], rivals)


@case("detection_probability", "value", survey=(11, 100_003))
def detection_probability(values):
    return Match(
        lambda pfa, snr_db: theory.detection_probability(pfa, snr_db=snr_db),
        [_uniform(values), np.linspace(-5, 15, values)],
        {"NumPy": lambda pfa, snr_db: special.ndtr(10 ** (snr_db / 20) + special.ndtri(pfa))},
    )
