"""The objective that the iterative solvers share: a weighted mean loss plus a penalty."""

from typing import Any, NamedTuple

import numpy as np

from fastinfer._checks import Array
from fastinfer.learning._losses import Penalty
from fastinfer.learning._solvers.design import DenseDesign, Design


class Point(NamedTuple):
    """A model, and what one pass over the rows tells about it."""

    theta: Array
    value: float
    gradient: Array  # of the mean loss alone
    terms: Array  # (3, outputs, rows): scores, slopes and curvatures; empty unless asked for


class Goal(NamedTuple):
    """How far above its optimum the objective may end, as shares of it."""

    estimated: float  # by the quadratic model, which is sharp but may be misled
    proved: float  # by the duality gap, which is sure but may be far too high


class Iterate(NamedTuple):
    """What a solver yields after each step."""

    point: Point
    bound: float  # the optimum is proved to be no lower
    settled: bool = True  # whether the estimated part of the goal is met
    receding: bool = False  # the steps do not shrink, as when the optimum is at infinity
    null_space: Any = None  # columns that change no score, if the solver has found them


class Objective(NamedTuple):
    """It has one output, or those of a softmax."""

    design: Design
    targets: Array  # (outputs, rows)
    weights: Array  # (1, rows): above zero, with a sum of 1
    loss: str
    epsilon: float
    penalty: Penalty
    positive: bool  # whether the coefficients must be at least zero

    @property
    def has_corners(self) -> bool:
        """Whether the penalty or a constraint holds some coefficients at exactly zero."""
        return bool(self.penalty.l1 or self.positive)

    def __call__(self, theta: Array, with_terms: bool = True) -> Point:
        rule = self.targets, self.weights, self.epsilon, False
        value, gradient, terms = self.design.evaluate(self.loss, rule, theta, with_terms)
        return Point(theta, value + self.penalty(theta[:, :-1]), gradient, terms)

    def first_point(self, theta: Array, with_terms: bool = True) -> Point:
        """Like a call, but raise `FloatingPointError` on a NaN in X or a sum that overflows."""
        point = self(theta, with_terms)
        if not np.isfinite(point.value + np.vdot(point.gradient, point.gradient)):
            raise FloatingPointError
        return point

    def gradient(self, point: Point) -> Array:
        """Return the gradient of the loss and the L2 penalty."""
        gradient = point.gradient + self.penalty.l2 * point.theta
        gradient[:, -1] = point.gradient[:, -1]
        return gradient

    def descent(self, point: Point, step: Array) -> float:
        """Return the fall that the tangent predicts for `step`: twice the gain of Newton's."""
        fall = -float(np.vdot(self.gradient(point), step))
        if l1 := self.penalty.l1:
            fall -= l1 * (np.abs(point.theta + step) - np.abs(point.theta))[:, :-1].sum()
        return float(fall)

    def balanced_gradient(self, theta: Array, gradient: Array) -> Array:
        """Return the gradient of the loss, nearest to `gradient`, that makes `theta` optimal."""
        result = -self.penalty.l2 * theta
        if self.has_corners:
            l1 = self.penalty.l1
            at_zero = np.clip(gradient, -l1, np.inf if self.positive else l1)
            result = np.where(theta == 0, at_zero, result - l1 * np.sign(theta))
        result[:, -1] = 0
        return result

    def violation(self, theta: Array, gradient: Array) -> Array:
        """Return the objective's least subgradient, given the loss's: zero at the optimum."""
        return np.asarray(gradient - self.balanced_gradient(theta, gradient))

    def sample(self, stride: int, rng: np.random.Generator) -> "Objective":
        """Draw one dense row from each `stride`, to stand for them all."""
        design, count = self.design, len(self.design.rows) // stride
        picked = np.arange(count) * stride + rng.integers(stride, size=count)
        return self._replace(
            design=DenseDesign(design.X, design.rows[picked], design.fit_intercept, design.centre),
            targets=self.targets.take(picked, axis=1),
            weights=self.weights.take(picked, axis=1) * stride,
        )
