"""The objective on a float32 copy of many columns, where a pass takes a quarter of the time."""

import math

import numpy as np

from fastinfer import _parallel
from fastinfer._checks import Array
from fastinfer._kernels.core.workspace import aligned_zeros, padded
from fastinfer._kernels.learning.solvers import passes
from fastinfer.learning._samples import interruptible_spans
from fastinfer.learning._solvers.objective import Iterate, Objective

_LEAST_COLUMNS, _LEAST_ITEMS, _MOST_ITEMS = 200, 1 << 16, 1 << 27
_LEAST_L1 = 1e-5  # of the steepest slope: rounding must not outweigh it in an empty direction


class Float32Objective:
    """Evaluates `objective` to about seven digits of the gradient.

    The scores are those of the best point so far plus those of the step from it, so the rounding
    of the value shrinks with the steps, and a line search can go on to the end.
    """

    def __init__(self, objective: Objective, outputs: int) -> None:
        X, _, _, rows = objective.samples
        self._objective, width, height = objective, objective.frame.shape[1], padded(len(rows))
        self._spreads = np.sqrt(np.append(objective.squares * X.shape[1], 1))
        self._Z = aligned_zeros(height * width, np.float32).reshape(height, width)
        self._leverages = np.empty(len(rows))
        self._spans = _parallel.spans(
            len(rows), padded(interruptible_spans(len(rows), width, outputs)[0].stop)
        )
        for span in self._spans:
            out = self._Z[span], self._leverages[span]
            passes.standardise(X.dtype)(X, rows[span], objective.frame.ravel(), *out)
        self._best = math.inf, np.zeros((outputs, X.shape[1] + 1)), np.zeros((height, outputs))
        self._step, self._total = aligned_zeros(2 * outputs * width, np.float32).reshape(
            2, -1, width
        )
        self._slope_unit = float(np.abs(objective.samples.y).max()) or 1.0

    @staticmethod
    def suits(objective: Objective, outputs: int) -> bool:
        """Tell whether a Hessian is so dear that many passes will be made, and a copy will do."""
        X, y, _, _ = objective.samples
        rows, columns = X.shape
        if columns < _LEAST_COLUMNS or 5 * rows > columns**2:
            return False
        steepest = np.abs(y).max() * objective.squares.max() ** 0.5
        drowned = 0 < objective.penalty.l1 < _LEAST_L1 * steepest
        return _LEAST_ITEMS <= X.size <= _MOST_ITEMS / outputs and not drowned

    def __call__(self, theta: Array) -> Iterate:
        objective, (best, start, scores) = self._objective, self._best
        _, y, weights, rows = objective.samples
        step, size = (theta - start) * self._spreads, theta.shape[1]
        units = float(np.abs(step).max()) or 1.0, self._slope_unit  # for float32's range
        self._step[:, :size], self._total[:] = step / units[0], 0
        scores, curvatures, losses = scores.copy(), np.empty(len(rows)), 0.0
        kernel = passes.float32_gradient(objective.loss)
        for span in self._spans:
            given = self._Z[span.start :], y, rows[span], weights, self._step, units
            losses += kernel(*given, scores[span.start :].ravel(), self._total, curvatures[span])
        slopes = self._total[:, :size] * (self._spreads * units[1])
        point = objective.point(theta, losses, slopes, curvatures * self._leverages)
        if point.value < best:
            self._best = point.value, theta, scores
        return point
