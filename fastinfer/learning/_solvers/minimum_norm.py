"""Choose the shortest among classifiers that dependent columns make equally good."""

import numpy as np

from fastinfer._checks import Array
from fastinfer.learning import _inputs
from fastinfer.learning._losses import Penalty
from fastinfer.learning._samples import Samples
from fastinfer.learning._solvers.least_squares import LeastSquares

_MAX_CHECKED_RANK = 1000  # past which the check would cost more than the fit


def may_be_rank_deficient(samples: Samples, penalty: Penalty, mean_squares: Array) -> bool:
    """Tell whether some rows show dependent columns, with too small a penalty to settle them."""
    X, _, weights, _ = samples
    if min(X.shape) > _MAX_CHECKED_RANK or penalty.l2 > 1e-9 * mean_squares.max():
        return False
    some = X[:: max(len(X) // (4 * X.shape[1] + 100), 1)]
    problem = LeastSquares(some, np.zeros((len(some), 1)), _inputs.NO_WEIGHTS, True)
    problem.solve(0)
    return problem.rank < X.shape[1] or not weights.all()


def minimum_norm_model(
    X: Array, weights: Array, coef: Array, intercept: Array, fit_intercept: bool
) -> tuple[Array, Array]:
    """Return the shortest coefficients that give the same scores, if rounding lets them."""
    X = X.astype(np.float64, copy=False)
    scores = X @ coef.T + intercept
    short, offset = LeastSquares(X, scores, weights, fit_intercept).solve(0)
    moved = (X @ short.T + offset - scores)[weights > 0 if len(weights) else slice(None)]
    return (short, offset) if np.abs(moved).max() < 1e-6 else (coef, intercept)
