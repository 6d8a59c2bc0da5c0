"""Entropy and divergence. Each takes one distribution, or one in each row and gives an array."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks
from fastinfer._checks import Array


def entropy(p: ArrayLike, *, base: float = 2) -> Any:
    """Return H(p) = -sum p log p, in bits unless `base` says otherwise. 0 log 0 is 0.

    >>> entropy([0.5, 0.25, 0.25, 0])
    1.5
    """
    p = _checks.probabilities(p, "p", ndim=(1, 2))
    return _in_base(expected_surprise(p, p), base)


def cross_entropy(p: ArrayLike, q: ArrayLike, *, base: float = 2) -> Any:
    """Return -sum p log q: infinite if q rules out what p allows.

    >>> cross_entropy([1, 0], [0.25, 0.75])
    2.0
    """
    return _in_base(expected_surprise(*_pair(p, q)), base)


def kl_divergence(p: ArrayLike, q: ArrayLike, *, base: float = 2) -> Any:
    """Return sum p log(p / q), the cross-entropy less the entropy of p. It is never negative.

    >>> round(kl_divergence([0.5, 0.5, 0], [0.25, 0.25, 0.5]), 12)
    1.0
    """
    p, q = np.broadcast_arrays(*_pair(p, q))
    # The gaps sum to zero. With them taken off, no term is negative and none cancels another.
    gaps = p - q
    with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
        logs = gaps / q
        np.log1p(np.fmax(logs, 2.0**-53 - 1, out=logs), out=logs)
        if (overflowed := logs == np.inf).any():
            logs[overflowed] = np.log(p[overflowed]) - np.log(q[overflowed])
    logs *= p
    logs -= gaps
    return _in_base(np.maximum(logs.sum(axis=-1), 0), base)


def expected_surprise(p: Array, q: Array) -> Array:
    """Return -sum p ln q along the last axis, leaving out the terms where p is 0."""
    logs = q + (p == 0)
    with np.errstate(divide="ignore"):
        np.log(logs, out=logs)
    return np.asarray(0 - np.einsum("...k,...k", p, logs))


def _pair(p: ArrayLike, q: ArrayLike) -> tuple[Array, Array]:
    p, q = _checks.probabilities(p, "p", ndim=(1, 2)), _checks.probabilities(q, "q", ndim=(1, 2))
    if p.shape[-1] != q.shape[-1] or (p.ndim == q.ndim and p.shape != q.shape):
        raise ValueError(f"p and q must have the same length, not shapes {p.shape} and {q.shape}")
    return p, q


def _in_base(nats: Array, base: float) -> Any:
    values = nats / math.log(_checks.number(base, "base", above=1))
    return values if values.ndim else float(values)
