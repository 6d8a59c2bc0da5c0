"""Log loss and mutual information, as the textbook writes them."""

import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def log_loss(y: Array, p: Array) -> float:
    """Return the mean of -ln P(label); `p` has a column for each class, or is P(1)."""
    p_true = np.where(y == 1, p, 1 - p) if p.ndim == 1 else p[np.arange(len(y)), y]
    return float(-np.log(p_true).mean())


def mutual_information(points: Array, priors: Array, sigma: float, nodes: int = 48) -> float:
    """Return E log2 p(z | sent) / p(z) for (M, D) points, by Gauss-Hermite quadrature."""
    x, w = np.polynomial.hermite_e.hermegauss(nodes)
    noise = np.array(list(itertools.product(x, repeat=points.shape[1])))
    weights = np.prod(list(itertools.product(w / w.sum(), repeat=points.shape[1])), axis=1)
    total = 0.0
    for point, prior in zip(points, priors, strict=True):
        differences = (points - point) / sigma
        likelihood_ratios = np.exp(noise @ differences.T - np.square(differences).sum(axis=1) / 2)
        total -= prior * weights @ np.log2(likelihood_ratios @ priors)
    return float(total)
