import numpy as np
from scipy import special

from bench.survey import Call, imported, surveyed
from fastinfer import theory
from fastinfer.constellations import apsk, psk, qam


def _uniform(size):
    return np.random.default_rng(0).random(size)


@surveyed("q", tiny=11, large=300_007, unit="value")
def q(size):
    peers = {"komm": imported("komm:gaussian_q")}
    return Call(theory.q, [8 * _uniform(size) - 2], lambda x: special.ndtr(-x), peers)


@surveyed("q_inverse", tiny=11, large=300_007, unit="value")
def q_inverse(size):
    peers = {"komm": imported("komm:gaussian_q_inv")}
    return Call(theory.q_inverse, [_uniform(size)], lambda p: -special.ndtri(p), peers)


@surveyed("detection_probability", tiny=11, large=100_003, unit="value")
def detection_probability(size):
    return Call(
        lambda pfa, snr_db: theory.detection_probability(pfa, snr_db=snr_db),
        [_uniform(size), np.linspace(-5, 15, size)],
        lambda pfa, snr_db: special.ndtr(10 ** (snr_db / 20) + special.ndtri(pfa)),
    )


def _curve(call, c, size):
    return Call(lambda levels: call(c, ebn0_db=levels), [np.linspace(0, 20, size)])


@surveyed("error_rates, 64-QAM", tiny=3, large=1001, unit="SNR")
def error_rates_grid(size):
    return _curve(theory.error_rates, qam(64), size)


@surveyed("error_rates, 8-PSK", tiny=3, large=1001, unit="SNR")
def error_rates_ring(size):
    return _curve(theory.error_rates, psk(8), size)


@surveyed("error_rates, 16-APSK", tiny=3, large=101, unit="SNR")
def error_rates_plane(size):
    return _curve(theory.error_rates, apsk(16), size)


@surveyed("error_bounds, 32-APSK", tiny=3, large=301, unit="SNR")
def error_bounds(size):
    c = apsk(32)

    def every_pair(levels):
        apart = abs(c.points[:, None] - c.points)[~np.eye(32, dtype=bool)].reshape(32, 31)
        chances = special.ndtr(-np.sqrt(2.5 * 10 ** (levels / 10))[:, None, None] * apart)
        return chances.max(axis=2).mean(axis=1), chances.sum(axis=2).mean(axis=1).clip(max=1)

    def ours(levels):
        bounds = theory.error_bounds(c, ebn0_db=levels)
        return bounds.lower, bounds.upper

    return Call(ours, [np.linspace(0, 20, size)], every_pair)
