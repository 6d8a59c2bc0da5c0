"""Entropy and divergence. Each takes one distribution, or one in each row and gives an array."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks, _parallel
from fastinfer._checks import Array
from fastinfer._kernels.information import entropy as kernels
from fastinfer._numerics.rows import as_float_array

_LONG_ROW = 32  # outcomes; shorter rows are quicker with one in each lane
_MIN_TRANSPOSED_ROWS = 8  # fewer would leave lanes empty
_OPERATIONS_PER_TERM = 20


def entropy(p: ArrayLike, *, base: float = 2) -> Any:
    """Return the entropy H(p) = -sum p log p, where 0 log 0 is 0.

    Parameters
    ----------
    p : array_like, shape (K,) or (N, K)
        A distribution, or one in each row. Each must sum to 1 within 1e-6.
    base : float, default 2
        Of the logarithm: 2 gives bits, and ``math.e`` nats.

    Returns
    -------
    float or ndarray of shape (N,)
        The entropy, or that of each row.

    References
    ----------
    .. [1] T. M. Cover and J. A. Thomas, "Elements of Information Theory", 2nd ed., Wiley, 2006,
       chapter 2.

    Examples
    --------
    >>> from fastinfer.information import entropy
    >>> entropy([0.5, 0.25, 0.25, 0])
    1.5
    """
    return _measure("entropy", p, p, base)


def cross_entropy(p: ArrayLike, q: ArrayLike, *, base: float = 2) -> Any:
    """Return the cross-entropy H(p, q) = -sum p log q.

    Parameters
    ----------
    p, q : array_like, shape (K,) or (N, K)
        The true and the assumed distribution, or one in each row. A single one goes with every row
        of the other. Each must sum to 1 within 1e-6.
    base : float, default 2
        Of the logarithm: 2 gives bits, and ``math.e`` nats.

    Returns
    -------
    float or ndarray of shape (N,)
        The cross-entropy, or that of each row. It is infinite if q rules out what p allows.

    References
    ----------
    .. [1] T. M. Cover and J. A. Thomas, "Elements of Information Theory", 2nd ed., Wiley, 2006,
       chapter 2.

    Examples
    --------
    >>> from fastinfer.information import cross_entropy
    >>> cross_entropy([1, 0], [0.25, 0.75])
    2.0
    """
    return _measure("cross_entropy", p, q, base)


def kl_divergence(p: ArrayLike, q: ArrayLike, *, base: float = 2) -> Any:
    """Return the Kullback-Leibler divergence D(p || q) = sum p log(p / q) = H(p, q) - H(p).

    Parameters
    ----------
    p, q : array_like, shape (K,) or (N, K)
        The true and the assumed distribution, or one in each row. A single one goes with every row
        of the other. Each must sum to 1 within 1e-6.
    base : float, default 2
        Of the logarithm: 2 gives bits, and ``math.e`` nats.

    Returns
    -------
    float or ndarray of shape (N,)
        The divergence, or that of each row. It is never negative, and is infinite if q rules out
        what p allows.

    References
    ----------
    .. [1] T. M. Cover and J. A. Thomas, "Elements of Information Theory", 2nd ed., Wiley, 2006,
       chapter 2.

    Examples
    --------
    >>> from fastinfer.information import kl_divergence
    >>> round(kl_divergence([0.5, 0.5, 0], [0.25, 0.25, 0.5]), 12)
    1.0
    """
    return _measure("kl_divergence", p, q, base)


def _measure(measure: kernels.Measure, first: ArrayLike, second: ArrayLike, base: float) -> Any:
    p = real_rows(first, "p").astype(float, copy=False)
    q = p if second is first else real_rows(second, "q").astype(float, copy=False)
    if p.shape[-1] != q.shape[-1] or (p.ndim == q.ndim and p.shape != q.shape):
        raise ValueError(f"p and q must have the same length, not shapes {p.shape} and {q.shape}")
    nats_per_unit = math.log(_checks.number(base, "base", above=1))
    values = _run_kernel(measure, p, q, nats_per_unit)
    if values is None:  # find the cause
        _checks.probabilities(p, "p", ndim=(1, 2))
        _checks.probabilities(q, "q", ndim=(1, 2))
        raise ValueError("each distribution must sum to 1, within 1e-6")
    return values.item() if p.ndim == q.ndim == 1 else values


def real_rows(value: ArrayLike, name: str) -> Array:
    """Return a real vector or table in its own memory order, without looking for NaN."""
    values = as_float_array(value, name)
    if values.dtype.kind == "c" or values.ndim not in (1, 2):
        _checks.array(values, name, ndim=(1, 2))  # which raises the usual error
    return values


def _run_kernel(measure: kernels.Measure, p: Array, q: Array, nats_per_unit: float) -> Array | None:
    """Return the measure of each row, or None if a row is not a distribution."""
    count = len(p) if p.ndim == 2 else len(np.atleast_2d(q))
    p, q = np.atleast_2d(p, q)
    transposed = count >= _MIN_TRANSPOSED_ROWS and p.flags.f_contiguous and q.flags.f_contiguous
    long_rows = not transposed and (p.shape[1] >= _LONG_ROW or count == 1)
    if transposed:
        p, q = p.T, q.T
    else:
        p, q = np.ascontiguousarray(p), np.ascontiguousarray(q)
    kernel, result = kernels.measure_kernel(measure, transposed, long_rows), np.empty(count)
    operations = _OPERATIONS_PER_TERM * max(p.size, q.size)
    valid = _parallel.interruptibly(lambda: kernel(p, q, nats_per_unit, result), operations)
    return result if valid else None
