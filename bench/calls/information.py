"""The NumPy alternatives check nothing, and give NaN for a probability of zero."""

import functools

import numpy as np
from scipy import stats

from bench.survey import Call, imported, surveyed
from fastinfer import constellations, information
from fastinfer.reference import information as reference

_LOG_LOSS = imported("sklearn.metrics:log_loss")
_ENTROPY = functools.partial(stats.entropy, base=2, axis=-1)


def _distributions(*shape, seed=0):
    weights = np.random.default_rng(seed).random(shape)
    return weights / weights.sum(axis=-1, keepdims=True)


def _entropy(p):
    peers = {"SciPy": lambda: _ENTROPY}
    return Call(information.entropy, [p], lambda p: -(p * np.log2(p)).sum(axis=-1), peers)


@surveyed("entropy", tiny=7, large=1_000_003, unit="outcome")
def entropy(size):
    return _entropy(_distributions(size))


@surveyed("entropy of rows", tiny=7, large=100_003)
def entropy_of_rows(size):
    return _entropy(_distributions(size, 5))


@surveyed("cross_entropy", tiny=7, large=1_000_003, unit="outcome")
def cross_entropy(size):
    return Call(information.cross_entropy, _distributions(2, size), lambda p, q: -p @ np.log2(q))


@surveyed("kl_divergence", tiny=7, large=1_000_003, unit="outcome")
def kl_divergence(size):
    return Call(
        information.kl_divergence,
        _distributions(2, size),
        lambda p, q: p @ np.log2(p / q),
        {"SciPy": lambda: _ENTROPY},
    )


def _labels(size, classes):
    return np.random.default_rng(1).permutation(size) % classes


@surveyed("log_loss, two classes", tiny=11, large=300_007)
def binary_log_loss(size):
    arrays = [_labels(size, 2), _distributions(size, 2)[:, 1].copy()]
    return Call(information.log_loss, arrays, reference.log_loss, {"scikit-learn": _LOG_LOSS})


@surveyed("log_loss, five classes", tiny=11, large=200_003)
def log_loss(size):
    arrays = [_labels(size, 5), _distributions(size, 5)]
    return Call(information.log_loss, arrays, reference.log_loss, {"scikit-learn": _LOG_LOSS})


@surveyed("log_loss, weighted", tiny=11, large=200_003)
def weighted_log_loss(size):
    return Call(
        lambda y, p, weights: information.log_loss(y, p, sample_weight=weights),
        [_labels(size, 5), _distributions(size, 5), _distributions(size)],
        lambda y, p, weights: -np.log(p[np.arange(len(y)), y]) @ weights / weights.sum(),
    )


@surveyed("mutual_information", tiny=1, large=23, unit="SNR")
def mutual_information(size):
    c = constellations.psk(8)

    def by_quadrature(esn0_db):
        sigmas = np.sqrt(c.energy / 2) * 10 ** (-esn0_db / 20)
        return [reference.mutual_information(c.coordinates, c.priors, s) for s in sigmas]

    return Call(
        lambda esn0_db: information.mutual_information(c, esn0_db=esn0_db),
        [np.linspace(0, 20, size)],
        by_quadrature,
        agree=functools.partial(np.testing.assert_allclose, atol=1e-4),
    )
