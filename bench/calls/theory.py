import numpy as np
from scipy import special, stats

from bench.survey import Call, surveyed
from fastinfer import theory


def _uniform(size):
    return np.random.default_rng(0).random(size)


@surveyed("q", tiny=11, large=300_007, unit="value")
def q(size):
    return Call(
        theory.q,
        [8 * _uniform(size) - 2],
        lambda x: special.ndtr(-x),
        {"SciPy": lambda: stats.norm.sf},
    )
