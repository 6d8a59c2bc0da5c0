"""Information.

The NumPy formulas check nothing, and give NaN for a probability of zero. Mutual information is
found to nine digits, where NumPy's quadrature gives about five.
"""

from functools import partial

import numpy as np
from scipy import stats
from sklearn import metrics

from bench.registry import Match, Rival, case, close
from fastinfer import constellations, information
from fastinfer.reference import information as reference

scipy_entropy = partial(stats.entropy, base=2, axis=-1)


def _distributions(*shape):
    return np.random.default_rng(0).dirichlet(np.ones(shape[-1]), shape[:-1])


def _labels(rows, classes):
    return np.random.default_rng(1).permutation(rows) % classes


@case(
    "Log loss",
    "row",
    sizes=[(10_000, 2), (10**6, 2), (10**6, 3), (10**6, 10)],
    survey=(11, 300_007),
)
@case("log_loss, five classes", "row", survey=(11, 200_003), classes=5)
def log_loss(rows, classes=2):
    """Two classes take a vector of probabilities."""
    y, p = _labels(rows, classes), _distributions(rows, classes)
    p = p[:, 1].copy() if classes == 2 else p
    rivals = {"NumPy": reference.log_loss, "scikit-learn": metrics.log_loss}
    read = "one read of the data", Rival(lambda: (y.max(), p.max()))
    return Match(information.log_loss, [y, p], rivals, limit=read)


@case("log_loss, weighted", "row", survey=(11, 200_003))
def weighted_log_loss(rows):
    return Match(
        lambda y, p, weights: information.log_loss(y, p, sample_weight=weights),
        [_labels(rows, 5), _distributions(rows, 5), _distributions(rows)],
        {"NumPy": lambda y, p, w: -(np.log(p.take(np.arange(0, p.size, 5) + y)) @ w) / w.sum()},
    )


@case("entropy", "outcome", survey=(7, 1_000_003))
@case("entropy of rows", "row", survey=(7, 100_003), columns=5)
def entropy(size, columns=None):
    p = _distributions(size, columns) if columns else _distributions(size)
    rivals = {"NumPy": lambda p: -np.einsum("...k,...k", p, np.log2(p)), "SciPy": scipy_entropy}
    return Match(information.entropy, [p], rivals)


@case("cross_entropy", "outcome", survey=(7, 1_000_003))
def cross_entropy(size):
    rivals = {"NumPy": lambda p, q: -(p @ np.log2(q))}
    return Match(information.cross_entropy, [*_distributions(2, size)], rivals)


@case("KL divergence", "outcome", sizes=[7, 1_000_003], survey=(7, 1_000_003))
def kl_divergence(size):
    rivals = {"NumPy": lambda p, q: p @ np.log2(p / q), "SciPy": scipy_entropy}
    return Match(information.kl_divergence, [*_distributions(2, size)], rivals)


@case(
    "Mutual information",
    "SNR",
    sizes=[(6, "psk", 8), (6, "apsk", 32), (6, "qam", 256)],
    survey=(1, 23),
)
def mutual_information(points, family="psk", M=8):
    """Es/N0 from 0 to 20 dB."""
    c = getattr(constellations, family)(M)

    def by_quadrature(esn0_db):
        sigmas = np.sqrt(c.energy / 2) * 10 ** (-esn0_db / 20)
        if family != "qam":
            return [reference.mutual_information(c.coordinates, c.priors, s) for s in sigmas]
        levels = np.unique(c.points.real)[:, None]  # square QAM is two PAMs
        priors = np.full(len(levels), 1 / len(levels))
        return [2 * reference.mutual_information(levels, priors, s) for s in sigmas]

    return Match(
        lambda esn0_db: information.mutual_information(c, esn0_db=esn0_db),
        [np.linspace(0, 20, points)],
        {"NumPy": by_quadrature},
        close(rtol=1e-7, atol=1e-4),
    )
