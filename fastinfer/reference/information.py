"""Log loss and mutual information, as the textbook writes them."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def log_loss(y: Array, p: Array) -> float:
    """Return the mean of -ln P(label); `p` has a column for each class, or is P(1)."""
    if p.ndim == 1:
        p_true = p - (y != 1)  # p or -(1 - p), without a branch
        np.abs(p_true, out=p_true)
    else:
        p_true = p.take(np.arange(0, p.size, p.shape[1]) + y)
    return float(-np.log(p_true, out=p_true).mean())


def mutual_information(points: Array, priors: Array, sigma: float, nodes: int = 48) -> float:
    """Return E log2 p(z | sent) / p(z) for (M, D) points, by Gauss-Hermite quadrature.

    A likelihood ratio is a product over the axes, so its sum over the points is a matrix product.
    """
    x, w = _quadrature(nodes)
    weights = functools.reduce(np.multiply.outer, [w] * points.shape[1]).ravel()
    total = 0.0
    for point, prior in zip(points, priors, strict=True):
        differences = ((points - point) / sigma).T[:, None]
        exponents = differences * (x[:, None] - differences / 2)
        *factors, last = np.exp(exponents.clip(-300))  # subnormal products would be slow
        terms = priors[None]
        for factor in factors:
            terms = (terms[:, None] * factor).reshape(-1, len(points))
        total -= prior * (weights @ np.log2(terms @ last.T).ravel())
    return float(total)


@functools.cache
def _quadrature(nodes: int) -> tuple[Array, Array]:
    x, w = np.polynomial.hermite_e.hermegauss(nodes)
    return x, w / w.sum()
