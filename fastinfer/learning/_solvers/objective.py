"""The objective that the iterative solvers share: a weighted mean loss plus a penalty."""

import dataclasses
import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from fastinfer._checks import Array
from fastinfer._kernels.core.workspace import padded
from fastinfer._kernels.learning.solvers import passes
from fastinfer.learning._losses import Penalty
from fastinfer.learning._samples import Samples, interruptible_spans


class Iterate(NamedTuple):
    """A model and what one pass over the data tells about it."""

    theta: Array  # (outputs, features + 1): the coefficients, then the score at the centre
    value: float
    gradient: Array  # of all but the L1 penalty
    importance: Array  # of each row: its weight times its curvature times its leverage


@dataclass(frozen=True)
class Objective:
    samples: Samples
    loss: str
    penalty: Penalty
    fit_intercept: bool
    frame: Array  # as `passes.gradient` takes it
    squares: Array  # the mean square of each column about the centre
    width: float = 1.0  # of the smooth hinge

    @classmethod
    def of(
        cls,
        samples: Samples,
        loss: str,
        penalty: Penalty,
        fit_intercept: bool,
        moments: tuple[Array, Array],
    ) -> Self:
        mean, variance = moments
        d = len(mean)
        frame = np.zeros((2, padded(d + 1)))
        frame[0, :d], frame[0, d], frame[1, d] = mean * fit_intercept, -1, 1
        squares = variance if fit_intercept else variance + mean**2
        squares = np.where(squares > 1e-300, squares, 0)
        np.divide(1 / d, squares, out=frame[1, :d], where=squares > 0)
        return cls(samples, loss, penalty, fit_intercept, frame, squares)

    def but(self, **changes: object) -> Self:
        return dataclasses.replace(self, **changes)  # type: ignore[arg-type]

    @property
    def centre(self) -> Array:
        return self.frame[0, : self.samples.X.shape[1]]

    def theta(self, coef: Array, intercept: Array) -> Array:
        return np.column_stack([coef, intercept + coef @ self.centre])

    def model(self, theta: Array) -> tuple[Array, Array]:
        """Return the coefficients and intercepts that `theta` stands for."""
        return theta[:, :-1], theta[:, -1] - theta[:, :-1] @ self.centre

    def __call__(self, theta: Array) -> Iterate:
        X, y, weights, rows = self.samples
        outputs, size = theta.shape
        shape = outputs, self.frame.shape[1]
        wide, total = np.zeros(shape), np.zeros(shape)
        wide[:, :size] = theta
        importance, value = np.empty(len(rows)), 0.0
        kernel = passes.gradient(X.dtype, self.loss, outputs == 1)
        model = self.frame.ravel(), wide.ravel(), self.width, total.ravel()
        for span in interruptible_spans(len(rows), size, outputs):
            value += kernel(X, y, rows[span], weights, *model, importance[span])
        return self.point(theta, value, total[:, :size], importance)

    def point(self, theta: Array, losses: float, slopes: Array, importance: Array) -> Iterate:
        """Turn sums over the rows into means, and add the penalty."""
        gradient, coef = slopes / len(importance), theta[:, :-1]
        if self.penalty.l2:
            gradient[:, :-1] += self.penalty.l2 * coef
        if not self.fit_intercept:
            gradient[:, -1] = 0
        return Iterate(theta, losses / len(importance) + self.penalty(coef), gradient, importance)

    def balanced(self, theta: Array) -> Array:
        """Shift each column to its least penalty: a softmax is blind to what all classes share."""
        if self.loss != "softmax":
            return theta
        (l1, l2), classes = self.penalty, len(theta)
        shift = theta.mean(axis=0)
        if l1:  # Li and Osher's median of the corners and of each piece's own minimum
            l1_weights = np.arange(-classes, classes + 1, 2)[:, None] * (l1 / max(l2, 1e-200 * l1))
            minima = (shift * bool(l2) + l1_weights / classes)[:, :-1]
            shift[:-1] = np.median(np.vstack([theta[:, :-1], minima]), axis=0)
        return np.asarray(theta - shift)

    def gap_bound(self, point: Iterate) -> float:
        """Return a gap that convexity guarantees, given the intercepts: infinite unpenalised."""
        (l1, l2), value = self.penalty, point.value
        coef, slope = point.theta[:, :-1], point.gradient[:, :-1]
        excess, bound = np.maximum(np.abs(slope) - l1, 0), math.inf
        if l2:
            least = np.where(coef == 0, excess, slope + l1 * np.sign(coef))
            bound = float(np.vdot(least, least)) / (2 * l2)
        if l1:  # at the optimum, l1 |w|_1 is at most the present value
            tangent = np.vdot(slope, coef) + l1 * np.abs(coef).sum()
            bound = min(bound, float(tangent) + float(excess.max()) * value / l1)
        return bound
