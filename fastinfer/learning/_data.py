"""Prepare data for a fit."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse

from fastinfer import _checks
from fastinfer._checks import Array, Rng
from fastinfer.learning import _inputs

MAX_DEGREE = 1000
MAX_TERMS = 10**6
MAX_ITEMS = 2**32


def polynomial_features(x: ArrayLike, degree: int, *, include_bias: bool = False) -> Array:
    """Return the columns x, x^2, ..., x^degree; for several columns, all their products.

    Parameters
    ----------
    x : array_like of shape (n_samples,) or (n_samples, n_features)
        The variables, real or complex.
    degree : int
        The highest total degree, up to 1,000.
    include_bias : bool, default False
        Begin with a column of ones. The estimators need none, as they fit an intercept.

    Returns
    -------
    ndarray of shape (n_samples, n_terms)
        The monomials, in the order of scikit-learn's `PolynomialFeatures`.

    Examples
    --------
    >>> from fastinfer.learning import polynomial_features
    >>> polynomial_features([2, 3], 3)
    array([[ 2.,  4.,  8.],
           [ 3.,  9., 27.]])
    >>> polynomial_features([[2, 3]], 2)
    array([[2., 3., 4., 6., 9.]])
    """
    values = _checks.array(x, "x", ndim=(1, 2), allow_complex=True)
    values = values[:, None] if values.ndim == 1 else values
    bias = int(_inputs.flag(include_bias, "include_bias"))
    degree = _checks.integer(degree, "degree", 1 - bias, MAX_DEGREE)
    rows, columns = values.shape
    terms = math.comb(columns + degree, degree) - 1 + bias
    if not columns or terms > MAX_TERMS or rows * terms > MAX_ITEMS:
        raise ValueError(
            f"degree {degree} on x of shape {values.shape} is not allowed: the result must have "
            f"from 1 to {MAX_TERMS:,} columns and at most {MAX_ITEMS:,} entries"
        )
    result = _monomials(np.ascontiguousarray(values.T), degree, terms + 1 - bias)
    if not np.isfinite(result).all():
        row = int(np.isfinite(result).all(axis=0).argmin())
        raise ValueError(f"degree {degree} overflows {values.dtype} in row {row}; rescale x")
    return result[1 - bias :].T


def _monomials(variables: Array, degree: int, terms: int) -> Array:
    """Return a row for each monomial, from the constant up."""
    result = np.empty((terms, variables.shape[1]), variables.dtype)
    result[0] = 1
    starts, filled = [0] * len(variables), 1  # where the last degree's terms in x_j, ... begin
    with np.errstate(over="ignore", invalid="ignore"):
        for _ in range(degree):
            end = filled
            for j, variable in enumerate(variables):
                lower = result[starts[j] : end]
                np.multiply(lower, variable, out=result[filled : filled + len(lower)])
                starts[j], filled = filled, filled + len(lower)
    return result


def split(
    X: ArrayLike, y: ArrayLike, *, fractions: ArrayLike = (0.7, 0.15, 0.15), rng: Rng = None
) -> tuple[tuple[Any, Any], ...]:
    """Shuffle the rows and split them, by default into training, validation and test sets.

    Parameters
    ----------
    X, y : array_like
        The data and its targets or labels, with a row for each sample. `X` may be sparse.
    fractions : array_like, default (0.7, 0.15, 0.15)
        The share of the rows in each part. They sum to 1.
    rng : int or Generator, optional
        The source of the shuffle.

    Returns
    -------
    tuple of (X, y) pairs
        One for each fraction. Every row is in exactly one. Values keep their dtype, and pandas
        objects their type. A sparse `X` becomes a `csr_array` of floats.

    Examples
    --------
    >>> import numpy as np
    >>> from fastinfer.learning import split
    >>> [len(y) for X, y in split(np.ones((20, 2)), np.arange(20), rng=0)]
    [14, 3, 3]
    """
    shares = _checks.probabilities(fractions, "fractions")
    data = _inputs.features(X, sparse=True) if issparse(X) else _rows_of(X, "X")
    targets = _rows_of(y, "y")
    count = data.shape[0]
    _checks.same_length(X=np.arange(count), y=targets)
    exact = shares * count
    sizes = np.floor(exact + 1e-9).astype(int)
    sizes[np.argsort(sizes - exact, kind="stable")[: count - sizes.sum()]] += 1
    if ((sizes == 0) & (shares > 0)).any():
        raise ValueError(f"{count} rows are too few for the fractions {shares.tolist()}")
    parts = np.split(_checks.generator(rng).permutation(count), np.cumsum(sizes)[:-1])
    return tuple((_take(data, rows), _take(targets, rows)) for rows in parts)


def _take(values: Any, rows: Array) -> Any:
    return values[rows] if issparse(values) else values.take(rows, axis=0)


def _rows_of(values: ArrayLike, name: str) -> Any:
    array = _checks.unmasked(values, name)
    if not array.ndim:
        raise ValueError(f"{name} must have a row for each sample, not be the scalar {values!r}")
    if array.dtype.kind in "fc":
        _checks.finite(array, name)
    return values if hasattr(values, "iloc") else np.ascontiguousarray(array)
