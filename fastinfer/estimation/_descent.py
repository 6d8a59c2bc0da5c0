"""Steepest descent on the mean squared error."""

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import DivergenceError, _checks
from fastinfer._checks import Array
from fastinfer._numerics.covariance import Covariance, square, vector
from fastinfer._numerics.linalg import eigenvalues, product

MAX_PATH_NUMBERS = 1 << 28
_LONGEST_STRIDE = 4096


def steepest_descent(
    corr_x: ArrayLike,
    corr_xy: ArrayLike,
    step: float,
    *,
    iterations: int,
    start: ArrayLike | None = None,
) -> Array:
    """Return the path of w <- w + step (r - R w), with R = `corr_x` and r = `corr_xy`.

    Row 0 is `start` (zero unless given) and row k the weights after k steps. The path tends to
    the Wiener solution if step < 2 / the largest eigenvalue of R; any other step raises
    `DivergenceError`.

    >>> steepest_descent([[2, 0], [0, 1]], [2, 1], 0.25, iterations=2)
    array([[0.    , 0.    ],
           [0.5   , 0.25  ],
           [0.75  , 0.4375]])
    """
    matrix = Covariance(square(corr_x, "corr_x"), "corr_x").matrix
    size = len(matrix)
    cross = vector(np.atleast_1d(_checks.unmasked(corr_xy, "corr_xy")), "corr_xy", size)
    first = vector(start, "start", size)
    step = _checks.number(step, "step", above=0)
    iterations = _checks.integer(iterations, "iterations", 0, MAX_PATH_NUMBERS // size)
    # No eigenvalue exceeds the trace, which often settles the matter.
    largest = sum(matrix.diagonal().real.tolist())
    if step * largest >= 2 and step * (largest := float(eigenvalues(matrix)[-1])) >= 2:
        raise DivergenceError(
            f"steepest descent diverges from iteration 1 with step {step:g}: the error is "
            f"multiplied by {1 - step * largest:.6g} each time. A step of {1 / largest:.6g} is "
            f"stable, as is any below {2 / largest:.6g}"
        )
    path = np.empty((iterations + 1, size), np.result_type(matrix, cross, first))
    path[0] = first
    # Any number of steps together are w <- w + push - w pull, so the rows already known give as
    # many more at once. Doubling the stride costs about what `size` steps do.
    pull, push, stride, known = step * matrix.T, step * cross, 1, 1
    while known <= iterations:
        earlier = path[known - stride : min(known, len(path) - stride)]
        path[known : known + stride] = earlier + (push - product(earlier, pull))
        known += stride
        if stride < _LONGEST_STRIDE and 2 * stride <= known < iterations - 2 * size:
            pull, push, stride = 2 * pull - product(pull, pull), 2 * push - push @ pull, 2 * stride
    return path
