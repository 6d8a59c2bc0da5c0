"""Log loss, divergence and mutual information."""

import numpy as np

from bench.registry import Match, Rival, case
from fastinfer import constellations, information
from fastinfer.reference import information as reference


@case(
    "Log loss",
    unit="row",
    sizes=[
        {"rows": 10_000, "classes": 2},
        *({"rows": 1_000_000, "classes": classes} for classes in (2, 3, 10)),
    ],
)
def log_loss(rows, classes):
    """Two classes take a vector of probabilities. The reference checks nothing."""
    rng = np.random.default_rng(0)
    y = rng.integers(classes, size=rows)
    p = rng.random(rows) if classes == 2 else rng.dirichlet(np.ones(classes), rows)

    def sklearn():
        from sklearn import metrics

        return Rival(lambda: metrics.log_loss(y, p))

    return Match(
        rows,
        lambda: information.log_loss(y, p),
        Rival(lambda: reference.log_loss(y, p)),
        {"scikit-learn": sklearn},
        limit=("one read of the data", Rival(lambda: (y.max(), p.max()))),
    )


@case("Kullback-Leibler divergence", unit="outcome", sizes=[{"size": 100}, {"size": 1_000_000}])
def kl_divergence(size):
    p, q = np.random.default_rng(0).dirichlet(np.ones(size), 2)

    def scipy():
        from scipy import stats

        return Rival(lambda: stats.entropy(p, q, base=2))

    return Match(size, lambda: information.kl_divergence(p, q), peers={"SciPy": scipy})


@case(
    "Mutual information",
    unit="SNR",
    sizes=[{"family": "psk", "M": 8}, {"family": "apsk", "M": 32}, {"family": "qam", "M": 256}],
)
def mutual_information(family, M):
    """Es/N0 from 0 to 20 dB, to nine digits; the reference's quadrature gives about five."""
    c, snrs = getattr(constellations, family)(M), np.arange(0, 21, 4)
    sigmas = np.sqrt(c.energy / 2) * 10 ** (-snrs / 20)
    return Match(
        len(snrs),
        lambda: information.mutual_information(c, esn0_db=snrs),
        Rival(lambda: [reference.mutual_information(c.coordinates, c.priors, s) for s in sigmas]),
        agree=lambda ours, theirs: np.testing.assert_allclose(ours, theirs, atol=1e-4),
    )
