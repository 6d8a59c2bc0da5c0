"""The proof that ends every iterative fit: a duality gap.

Take any slopes u_i that the loss can have, and v = sum_i s_i u_i x_i. By the Fenchel-Young
inequality, the objective at theta exceeds its minimum by at most

    sum_i s_i [loss(z_i) + loss*(u_i) - u_i z_i]  +  [penalty(theta) + penalty*(-v) + v'theta],

where * is the convex conjugate. It is finite only if v is zero wherever nothing is penalised. The
slopes that Newton's step predicts achieve that, and make the bound tight on any scale of data.
Nothing here trusts the step or the Hessian: poor ones only give a poor bound.
"""

import numpy as np
from scipy.linalg import norm  # which, unlike NumPy's, does not overflow

from fastinfer._checks import Array
from fastinfer._kernels.learning.losses import LOSSES
from fastinfer._numerics.covariance import EPS
from fastinfer.learning._solvers.cholesky import Cholesky
from fastinfer.learning._solvers.direct import Factor
from fastinfer.learning._solvers.hessian import Hessian
from fastinfer.learning._solvers.objective import Objective, Point
from fastinfer.learning._solvers.steps import can_factor

_ROUNDING = 16 * EPS  # of the terms of a sum
_REFINEMENTS = 4
_LOST = 1e-3  # the share of a classifier's slope that counts as none, which the loss also allows


def duality_gap(
    hessian: Hessian, factor: Factor | None, point: Point, slopes: Array, step: Array, stride: int
) -> float:
    """Return the most that the objective can fall from `point`.

    The rows are those of `hessian`, each of which stands for `stride`; the others keep their own
    slopes, and so add nothing. `point.terms` and `slopes` are for these rows, and `point.gradient`
    is the v of `slopes`. They are moved as `step` predicts.
    """
    if factor and factor.hides_directions:
        return np.inf
    objective, design = hessian.objective, hessian.design
    loss, targets, weights = LOSSES[objective.loss], objective.targets, objective.weights / stride

    def conjugate(slopes: Array) -> tuple[Array, Array]:
        feasible, values = loss.conjugate(slopes.T, targets.T, objective.epsilon)
        return feasible.T, values.T

    # The loss itself is u z - loss*(u) at its own slope.
    scores, (own, at_own) = point.terms[0], conjugate(point.terms[1])
    moved = slopes + _change_in_slopes(hessian, factor, point, step) / weights
    # Any slopes give a bound, and zeros suit the columns whose rows are all fitted to rounding.
    least = _LOST * abs(slopes) if loss.classifies else _ROUNDING * abs(scores).max()
    drops = (abs(moved) <= least) & (loss.classifies or objective.positive)
    dual, at_dual = conjugate(moved * ~drops)
    argument = scores if loss.classifies else scores - targets
    gap = np.vdot(weights, at_dual - at_own + ((own - dual) * argument).sum(axis=0))
    v = point.gradient + (design.sums(weights * (dual - slopes)) if (dual != slopes).any() else 0)
    squares = design.sums((weights * np.maximum(abs(dual), abs(slopes))) ** 2, squared=True)
    if loss.classifies and (abs(dual) <= _LOST * abs(slopes))[slopes != 0].any():
        # Where the step has cancelled a column's large terms, only their rounding is left in v.
        kept = design.sums((weights * dual) ** 2, squared=True)
        if (lost := kept < _LOST**2 * squares).any():
            v = np.where(lost, design.sums(weights * dual) if stride == 1 else np.inf, v)
            squares = np.where(lost, kept, squares)

    # What rounding the entries of X could do to v is forgiven; its effect on the value is added.
    noise = np.sqrt(squares + squares[:, -1:] * np.append(design.centre, 0) ** 2)
    slack = _ROUNDING * stride * slopes.shape[1] ** 0.5 * noise
    if not factor and 0 < objective.penalty.l1 < slack.max() and _hides(hessian, point.theta):
        return np.inf  # the slack would forgive the whole penalty, and what the columns hide
    v = np.clip(objective.balanced_gradient(point.theta, v), v - slack, v + slack)
    gap += EPS * norm((np.sqrt(stride * squares) * point.theta).ravel(), check_finite=False)
    gap += _penalty_gap(objective, point, v)
    return max(float(gap), 0.0) if np.isfinite(gap) else np.inf


def _hides(hessian: Hessian, theta: Array) -> bool:
    """Return whether the columns in use differ in ways that are lost in their rounding."""
    support = np.flatnonzero(np.append(theta[:, :-1].any(axis=0), True))
    return can_factor(support, theta) and Factor(hessian, support).hides_directions


def _change_in_slopes(hessian: Hessian, factor: Factor | None, point: Point, step: Array) -> Array:
    """Return the change in the weighted slopes that `step` predicts, refined where it must be."""
    design, change = hessian.design, np.zeros_like(hessian.masses)
    for _ in range(_REFINEMENTS if factor and factor.condition > EPS**-0.5 else 1):
        if step.any():
            change += (more := hessian.change_in_slopes(design.scores(step)))
            gradient = point.gradient + design.sums(more)
            point = point._replace(theta=point.theta + step, gradient=gradient)
        step = factor.step(point) if factor else step
    if factor:
        return change + hessian.change_in_slopes(design.scores(step))
    intercepts = Cholesky(hessian.of_intercepts()).solve(point.gradient[:, -1:])
    return change - hessian.change_in_slopes(intercepts)


def _penalty_gap(objective: Objective, point: Point, v: Array) -> float:
    if v[:, -1].any():
        return np.inf
    (l1, l2), coef, v = objective.penalty, point.theta[:, :-1], v[:, :-1]
    excess = np.maximum((-v if objective.positive else np.abs(v)) - l1, 0)
    conjugate = np.inf if excess.any() else 0.0
    if l2:
        conjugate = np.vdot(excess, excess) / (2 * l2)
    if l1:  # at the optimum, l1 |w|_1 is at most the present value
        conjugate = min(conjugate, excess.max() * point.value / l1)
    return float(objective.penalty(coef) + np.vdot(v, coef) + conjugate)
