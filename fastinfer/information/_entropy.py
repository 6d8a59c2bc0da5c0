"""Entropy and divergence. Each takes one distribution, or one in each row and gives an array."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks, _parallel
from fastinfer._checks import Array
from fastinfer._kernels.information import log_loss as kernels
from fastinfer._numerics.rows import as_float_array

_LONG_ROW = 32  # outcomes; shorter rows are quicker with one in each lane


def entropy(p: ArrayLike, *, base: float = 2) -> Any:
    """Return H(p) = -sum p log p, in bits unless `base` says otherwise. 0 log 0 is 0.

    >>> entropy([0.5, 0.25, 0.25, 0])
    1.5
    """
    return _measure("entropy", p, p, base)


def cross_entropy(p: ArrayLike, q: ArrayLike, *, base: float = 2) -> Any:
    """Return -sum p log q: infinite if q rules out what p allows.

    >>> cross_entropy([1, 0], [0.25, 0.75])
    2.0
    """
    return _measure("cross", p, q, base)


def kl_divergence(p: ArrayLike, q: ArrayLike, *, base: float = 2) -> Any:
    """Return sum p log(p / q), the cross-entropy less the entropy of p. It is never negative.

    >>> round(kl_divergence([0.5, 0.5, 0], [0.25, 0.25, 0.5]), 12)
    1.0
    """
    return _measure("divergence", p, q, base)


def _measure(kind: str, first: ArrayLike, second: ArrayLike, base: float) -> Any:
    p = real_rows(first, "p").astype(float, copy=False)
    q = p if second is first else real_rows(second, "q").astype(float, copy=False)
    if p.shape[-1] != q.shape[-1] or (p.ndim == q.ndim and p.shape != q.shape):
        raise ValueError(f"p and q must have the same length, not shapes {p.shape} and {q.shape}")
    unit = math.log(_checks.number(base, "base", above=1))
    values = _by_rows(kind, p, q, unit)
    if values is None:
        _checks.probabilities(p, "p", ndim=(1, 2))
        _checks.probabilities(q, "q", ndim=(1, 2))
        raise ValueError("each distribution must sum to 1, within 1e-6")
    return values if p.ndim + q.ndim > 2 else values.item()


def real_rows(value: ArrayLike, name: str) -> Array:
    """Return a real vector or table, unscanned, in the order that it came in."""
    values = as_float_array(value, name)
    if values.dtype.kind == "c" or values.ndim not in (1, 2):
        _checks.array(values, name, ndim=(1, 2))  # which raises the usual error
    return values


def _by_rows(kind: str, p: Array, q: Array, unit: float) -> Array | None:
    """Run `kernels.entropies` on rows of doubles, or return None if they are not distributions."""
    result = np.empty(len(p) if p.ndim == 2 else len(q) if q.ndim == 2 else 1)
    p, q = p if p.ndim == 2 else p[None], q if q.ndim == 2 else q[None]
    transposed = len(result) >= 8 and p.flags.f_contiguous and q.flags.f_contiguous
    long = not transposed and (p.shape[1] >= _LONG_ROW or len(result) == 1)
    p, q = (p.T, q.T) if transposed else (np.ascontiguousarray(p), np.ascontiguousarray(q))
    kernel, operations = kernels.entropies(kind, transposed, long), 20 * max(p.size, q.size)
    return (
        result if _parallel.interruptibly(lambda: kernel(p, q, unit, result), operations) else None
    )
