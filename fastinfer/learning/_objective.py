"""The objective that the iterative solvers share: a weighted mean loss plus a penalty."""

import dataclasses
import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from fastinfer import _checks, _parallel
from fastinfer._checks import Array
from fastinfer._kernels.core.workspace import padded
from fastinfer._kernels.learning import passes

_SLICE_PRODUCTS = 1 << 25  # in one call of a kernel, so that Ctrl-C is heard


class Penalty(NamedTuple):
    """l1 |w|_1 + l2 |w|^2 / 2."""

    l1: float = 0.0
    l2: float = 0.0

    @classmethod
    def elastic(cls, strength: float, l1_ratio: float) -> Self:
        return cls(strength * l1_ratio, strength * (1 - l1_ratio))

    def __call__(self, coef: Array) -> float:
        value = self.l2 / 2 * float(np.vdot(coef, coef)) if self.l2 else 0.0
        return value + self.l1 * float(np.abs(coef).sum()) if self.l1 else value


def slices(rows: int, columns: int, outputs: int) -> list[slice]:
    """Cut a pass into pieces of some tens of milliseconds."""
    return _parallel.spans(rows, max(_SLICE_PRODUCTS // ((columns + 32) * outputs), 1))


def unit_mean(weights: Array, rows: Array) -> Array:
    """Rescale weights so that those of `rows` average 1."""
    if not len(weights):
        return weights
    chosen = weights[rows]
    if not (peak := chosen.max()):
        raise ValueError("the weights of the training or of the validation rows are all zero")
    return np.asarray(weights / peak / (chosen / peak).mean())


class Samples(NamedTuple):
    """The listed `rows` of a data set, which is not copied."""

    X: Array
    y: Array  # flat float64: the targets, row by row, or the class indices
    weights: Array  # empty, or averaging 1 over `rows`
    rows: Array  # uint32

    @classmethod
    def of(cls, X: Array, y: Array, weights: Array, rows: Array | None = None) -> Self:
        rows = np.arange(len(X), dtype=np.uint32) if rows is None else rows.astype(np.uint32)
        return cls(X, np.ascontiguousarray(y, np.float64).ravel(), unit_mean(weights, rows), rows)

    def some(self, count: int, rng: np.random.Generator) -> Self:
        """Return one row from each of `count` stretches of the rows; weights may not average 1."""
        stride = len(self.rows) // count
        picked = np.arange(count) * stride + rng.integers(stride, size=count)
        return self._replace(rows=self.rows[picked])

    def moments(self) -> tuple[Array, Array]:
        """Return the weighted mean and variance of each column, or report a NaN."""
        X, d = self.X, self.X.shape[1]
        heaviest = self.weights[self.rows].argmax() if len(self.weights) else 0
        shift, sums = np.zeros(padded(d)), np.zeros(2 * padded(d))
        shift[:d] = X[self.rows[heaviest]]  # so that a constant column has no variance at all
        for span in slices(len(self.rows), d, 1):
            passes.moments(X.dtype)(X, self.rows[span], self.weights, shift, sums)
        if not np.isfinite(sums).all():
            self.refuse_values()
        offset, square = sums.reshape(2, -1)[:, :d] / len(self.rows)
        return shift[:d] + offset, np.maximum(square - offset**2, 0)

    def refuse_values(self) -> None:
        """Raise the error that explains a sum that is not finite."""
        _checks.finite(self.X, "X")
        raise ValueError("X or y has values whose squares overflow float64; rescale them")


class Point(NamedTuple):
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

    def __call__(self, theta: Array) -> Point:
        X, y, weights, rows = self.samples
        outputs, size = theta.shape
        shape = outputs, self.frame.shape[1]
        wide, total = np.zeros(shape), np.zeros(shape)
        wide[:, :size] = theta
        importance, value = np.empty(len(rows)), 0.0
        kernel = passes.gradient(X.dtype, self.loss, outputs == 1)
        model = self.frame.ravel(), wide.ravel(), self.width, total.ravel()
        for span in slices(len(rows), size, outputs):
            value += kernel(X, y, rows[span], weights, *model, importance[span])
        return self.point(theta, value, total[:, :size], importance)

    def point(self, theta: Array, losses: float, slopes: Array, importance: Array) -> Point:
        """Turn sums over the rows into means, and add the penalty."""
        gradient, coef = slopes / len(importance), theta[:, :-1]
        if self.penalty.l2:
            gradient[:, :-1] += self.penalty.l2 * coef
        if not self.fit_intercept:
            gradient[:, -1] = 0
        return Point(theta, losses / len(importance) + self.penalty(coef), gradient, importance)

    def balanced(self, theta: Array) -> Array:
        """Shift each column to its least penalty: a softmax is blind to what all classes share."""
        if self.loss != "softmax":
            return theta
        (l1, l2), classes = self.penalty, len(theta)
        shift = theta.mean(axis=0)
        if l1:  # Li and Osher's median of the corners and of each piece's own minimum
            pulls = np.arange(-classes, classes + 1, 2)[:, None] * (l1 / max(l2, 1e-200 * l1))
            minima = (shift * bool(l2) + pulls / classes)[:, :-1]
            shift[:-1] = np.median(np.vstack([theta[:, :-1], minima]), axis=0)
        return np.asarray(theta - shift)

    def gap_bound(self, point: Point) -> float:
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
