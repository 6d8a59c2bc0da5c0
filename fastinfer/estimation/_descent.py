"""Steepest descent on the mean squared error."""

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import DivergenceError, _checks
from fastinfer._checks import Array
from fastinfer._numerics.covariance import Covariance, as_square_matrix, as_vector
from fastinfer._numerics.linalg import (
    eigenvalues,
    product,
)

MAX_PATH_NUMBERS = 1 << 28
_MAX_STRIDE = 4096  # steps taken at once: more save Python's time, but leave the cache


def steepest_descent(
    corr_x: ArrayLike,
    corr_xy: ArrayLike,
    step: float,
    *,
    iterations: int,
    start: ArrayLike | None = None,
) -> Array:
    """Return the path of steepest descent on the mean squared error, w <- w + step (p - R w).

    Parameters
    ----------
    corr_x : array_like, shape (n, n)
        R, the correlation matrix of the input.
    corr_xy : array_like, shape (n,)
        p, the correlation of the input with the target.
    step : float
        The step size, above 0.
    iterations : int
        The number of steps.
    start : array_like, shape (n,), optional
        The first weights, zero by default.

    Returns
    -------
    ndarray, shape (iterations + 1, n)
        Row k holds the weights after k steps. They tend to the Wiener solution R^-1 p.

    Raises
    ------
    DivergenceError
        If `step` is 2 / (the largest eigenvalue of R) or more.

    References
    ----------
    Haykin, "Adaptive Filter Theory", 4th ed., 2002, chapter 4.

    Examples
    --------
    >>> from fastinfer.estimation import steepest_descent
    >>> steepest_descent([[2, 0], [0, 1]], [2, 1], 0.25, iterations=2)
    array([[0.    , 0.    ],
           [0.5   , 0.25  ],
           [0.75  , 0.4375]])
    """
    matrix = Covariance(as_square_matrix(corr_x, "corr_x"), "corr_x").matrix
    size = len(matrix)
    cross = as_vector(np.atleast_1d(_checks.unmasked(corr_xy, "corr_xy")), "corr_xy", size)
    first = as_vector(start, "start", size)
    step = _checks.number(step, "step", above=0)
    iterations = _checks.integer(iterations, "iterations", 0, MAX_PATH_NUMBERS // size)
    _require_stable(matrix, step)
    return _path(matrix, cross, first, step, iterations)


def _require_stable(matrix: Array, step: float) -> None:
    if step * sum(matrix.diagonal().real.tolist()) < 2:  # no eigenvalue exceeds the trace
        return
    largest = float(eigenvalues(matrix)[-1])
    if step * largest >= 2:
        raise DivergenceError(
            f"steepest descent diverges from iteration 1 with step {step:g}: the error is "
            f"multiplied by {1 - step * largest:.6g} each time. A step of {1 / largest:.6g} is "
            f"stable, as is any below {2 / largest:.6g}"
        )


def _path(matrix: Array, cross: Array, first: Array, step: float, iterations: int) -> Array:
    """Fill the path many rows at a time, by repeated squaring.

    With w as a row, s steps are w <- w + b - w D, so the last s rows give the next s in one
    product. Twice as many steps have D <- 2 D - D D and b <- 2 b - b D.
    """
    size = len(matrix)
    path = np.empty((iterations + 1, size), np.result_type(matrix, cross, first))
    path[0] = first
    decay, drive = step * matrix.T, step * cross  # D and b
    stride = filled = 1
    while filled <= iterations:
        earlier = path[filled - stride : min(filled, len(path) - stride)]
        path[filled : filled + stride] = earlier + (drive - product(earlier, decay))
        filled += stride
        squaring_pays = iterations - filled > 2 * size  # it costs about what `size` steps do
        if squaring_pays and stride < _MAX_STRIDE and 2 * stride <= filled:
            drive = 2 * drive - drive @ decay
            decay = 2 * decay - product(decay, decay)
            stride *= 2
    return path
