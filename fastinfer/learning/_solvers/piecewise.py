"""The solvers for the losses whose curvature jumps.

Such a loss is the maximum of u r - softness u^2 / 2 over 0 <= u <= cap (`Ramp`), on one side for a
class and on two for a regression; r = signs score + offsets has a row for each side.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fastinfer._checks import Array
from fastinfer._kernels.learning.losses import LOSSES, Ramp
from fastinfer._numerics.covariance import EPS
from fastinfer.learning._solvers.duality import duality_gap
from fastinfer.learning._solvers.hessian import Hessian
from fastinfer.learning._solvers.objective import Goal, Iterate, Objective, Point
from fastinfer.learning._solvers.steps import StepFinder

_TO_BOUNDARY = 0.99
_FORCING = 1e-3
_TALL = 50  # rows for each column, from which enough of them lie near a corner
_SMOOTHED_STEPS, _LEAST_SMOOTHED_GOAL = 30, 1e-6


def piecewise(objective: Objective, ramp: Ramp, theta: Array, goal: float) -> Iterator[Iterate]:
    """Yield the best model so far, like `newton`: by the quick method, and then by the sure one."""
    if LOSSES[objective.loss].classifies:
        signs, offsets = 1 - 2 * objective.targets, ramp.margin
    else:
        signs = np.array([[1.0], [-1.0]])
        offsets = -signs * objective.targets - ramp.margin
    yield (last := Iterate(objective.first_point(theta), 0.0))
    is_tall = len(objective.design.rows) >= _TALL * objective.design.size
    if is_tall and goal >= _LEAST_SMOOTHED_GOAL:
        for last in _smoothed_newton(objective, ramp, signs, offsets, last.point, goal):  # noqa: B020
            yield last
    yield from _interior_point(objective, ramp, signs, offsets, last.point, goal)


def _smoothed_newton(
    objective: Objective, ramp: Ramp, signs: Array, offsets: Any, point: Point, goal: float
) -> Iterator[Iterate]:
    """Take Newton's steps with each corner rounded over a `width`, which narrows as they settle.

    Only the rows within that width have curvature. While they are many, a few steps suffice.
    """
    (_, softness, cap), design, weights = ramp, objective.design, objective.weights
    finder, best, bound, theta = StepFinder(objective), point, 0.0, point.theta
    r, inner = signs * point.terms[0] + offsets, Goal(goal / 10, goal / 10)
    width = 0.0 if softness else float((weights * np.abs(r)).sum()) / 4 or 1.0
    middle = 0.0 if softness else cap / 2

    def slopes_at(r: Array) -> Array:
        return np.asarray(np.clip(r / (softness + width) + middle, 0, cap))

    def hessian_of(masses: Array) -> Hessian:
        return Hessian(objective, weights / (softness + width) * masses.sum(axis=0))

    for _ in range(_SMOOTHED_STEPS):
        u = slopes_at(r)
        slopes, room = (signs * u).sum(axis=0, keepdims=True), np.minimum(u, cap - u)
        if not (bent := room > 0).any():
            return
        model = best._replace(theta=theta, gradient=design.sums(weights * slopes))
        step = finder.step(hessian_of(bent), model, inner, 0.1)
        fall = objective.descent(model, step)
        excess = float((weights * room * np.abs(r)).sum()) if width else 0.0  # in the gap
        if fall + excess <= goal * best.value:
            hessian = hessian_of(room * (bent.sum() / room.sum()))  # which keeps u within bounds
            gap = _gap(finder, hessian, best, model, slopes, inner, False)
            yield Iterate(best, bound := max(bound, best.value - gap))
            inner = Goal(inner.proved / 4, inner.proved / 4)
        trial = objective(theta + step)
        best = trial if trial.value < best.value else best
        yield Iterate(best, bound)
        dr, length = signs * trial.terms[0] + offsets - r, 1.0
        bend = objective.penalty.l2 * np.vdot(step[:, :-1], step[:, :-1])
        # Shorten the step until the slope at its end is well under that at its start.
        while (
            rise := np.vdot(slopes_at(r + length * dr) - u, weights * dr) + length * bend
        ) > 1.5 * fall:
            if not (length := length * max(fall / rise, 0.2)) > 1e-3:
                return
        theta, r = theta + length * step, r + length * dr
        if fall < 4 * excess and excess > goal * best.value / 2:
            width *= max((goal * best.value / 3 / excess) ** 0.5, 0.25)


def _gap(
    finder: StepFinder,
    hessian: Hessian,
    best: Point,
    model: Point,
    slopes: Array,
    goal: Goal,
    refine: bool,
) -> float:
    """Return the duality gap of `best`, from `slopes` whose gradient is that of `model`."""
    step = finder.step(hessian, model, goal, 0)
    factor = finder.refiner(hessian, model.theta + step) if refine else finder.factor
    return duality_gap(hessian, factor, best._replace(gradient=model.gradient), slopes, step, 1)


def _interior_point(
    objective: Objective, ramp: Ramp, signs: Array, offsets: Any, best: Point, goal: float
) -> Iterator[Iterate]:
    """Follow the primal-dual central path (Aravkin, Burke and Pillonetto, 2013).

    With multipliers a and b for the bounds on u, each step is Newton's for

        r - softness u + a - b = 0,    a u = b (cap - u) = mu,

    and mu falls toward zero. Eliminating u, a and b leaves a quadratic model in theta.
    """
    (_, softness, cap), design, weights = ramp, objective.design, objective.weights
    finder, theta, bound = StepFinder(objective), best.theta, 0.0
    r = signs * best.terms[0] + offsets
    spread = float((weights * np.abs(r)).sum()) or 1.0
    a, b = spread + np.maximum(-r, 0), spread + np.maximum(r, 0)
    if cap == np.inf:  # no row's loss at the optimum exceeds the present value
        cap = 4 * (b / softness + np.sqrt(best.value / softness / weights))
    u = np.minimum(cap * b / (a + b), b / softness if softness else np.inf)
    room = cap - u
    b, length = a * u / room, 1.0
    while (gap := float((weights * (a * u + b * room)).sum())) > EPS * best.value and length > EPS:
        mu = gap / (2 * len(u)) * max(0.1, (1 - length) ** 2)
        curvatures = 1 / (softness + a / u + b / room)
        pull = curvatures * (r - softness * u + mu / u - mu / room)  # the change in u if r stays
        hessian = Hessian(objective, weights * curvatures.sum(axis=0))
        gradient = design.sums(weights * (signs * (u + pull)).sum(axis=0))
        model = best._replace(theta=theta, gradient=gradient)
        step = finder.step(hessian, model, Goal(*[gap / best.value / 10] * 2), _FORCING)
        trial = objective(theta + step)  # unlike the shortened step, it has exact zeros
        best = trial if trial.value < best.value else best
        if gap <= 2 * max(goal, 1e-6) * best.value:
            slopes = (signs * u).sum(axis=0, keepdims=True)
            model = model._replace(gradient=design.sums(weights * slopes))
            is_overdue = gap < goal * best.value / 100
            left = _gap(
                finder, hessian, best, model, slopes, Goal(goal / 10, goal / 10), is_overdue
            )
            bound = max(bound, best.value - left)
        yield Iterate(best, bound)
        if finder.fell_short and gap < goal * best.value / 10:  # later steps are harder still
            return
        dr = signs * trial.terms[0] + offsets - r
        du = pull + curvatures * dr
        da, db = (mu - a * du) / u - a, (mu + b * du) / room - b
        primal, dual = _longest(da / a, db / b), _longest(du / u, -du / room)
        theta, r, a, b = theta + primal * step, r + primal * dr, a + primal * da, b + primal * db
        u, room, length = u + dual * du, room - dual * du, min(primal, dual)


def _longest(*changes: Array) -> float:
    """Return the share of a step that keeps values above zero, given their relative changes."""
    return float(_TO_BOUNDARY / max(-min(map(np.min, changes)), _TO_BOUNDARY))
