"""The solvers for the losses whose curvature jumps.

Such a loss is the maximum of u r - softness u^2 / 2 over 0 <= u <= cap (`Ramp`), on one side for a
class and on two for a regression; r = signs score + offsets has a row for each side.
"""

from collections.abc import Iterator
from itertools import chain, islice

import numpy as np

from fastinfer._checks import Array
from fastinfer._kernels.learning.losses import LOSSES, Ramp
from fastinfer._numerics.covariance import EPS
from fastinfer.learning._solvers.conjugate_gradients import conjugate_gradients
from fastinfer.learning._solvers.coordinate_descent import coordinate_descent
from fastinfer.learning._solvers.duality import duality_gap
from fastinfer.learning._solvers.hessian import Hessian
from fastinfer.learning._solvers.objective import Goal, Iterate, Objective, Point
from fastinfer.learning._solvers.steps import StepFinder

_TO_BOUNDARY = 0.99
_FORCING, _ADMM_FORCING = 1e-3, 0.03
_LEAST_SHARE = 64 * EPS  # of the objective: under it, rounding jams the central path
_MAX_WORKING_SETS = 10
_TALL = 50  # rows for each column, from which enough of them lie near a corner
_SMOOTHED_STEPS, _LEAST_SMOOTHED_GOAL = 30, 1e-6
# ADMM's constants, tuned on the hinge under L1 with tf-idf, hashed and one-hot columns.
_WIDTH, _RELAXATION, _SWEEPS, _ROUND, _MAX_ROUNDS = 10, 1.6, 3, 20, 500
_ADMM_GOAL = 1e-4  # past `tol`, further digits would take it long


class _Search:
    """What the methods share: the sides of the loss, and the best point and lower bound so far."""

    def __init__(self, objective: Objective, ramp: Ramp, theta: Array) -> None:
        self.objective, self.ramp, self.finder = objective, ramp, StepFinder(objective)
        self.best, self.bound = objective.first_point(theta), 0.0
        self.signs, self.offsets = 1 - 2 * objective.targets, np.array(ramp.margin)
        if not LOSSES[objective.loss].classifies:
            self.signs = np.array([[1.0], [-1.0]])
            self.offsets = -self.signs * objective.targets - ramp.margin

    def start(self) -> tuple[Array, Array, float]:
        """Return the best theta, its r, and the typical size of r."""
        r = self.signs * self.best.terms[0] + self.offsets
        return self.best.theta, r, float((self.objective.weights * np.abs(r)).sum()) or 1.0

    def visit(self, theta: Array) -> Array:
        """Keep `theta` if it is the best yet, and return its r."""
        trial = self.objective(theta)
        self.best = trial if trial.value < self.best.value else self.best
        return np.asarray(self.signs * trial.terms[0] + self.offsets)

    def hessian(self, curvatures: Array) -> Hessian:
        return Hessian(self.objective, self.objective.weights * curvatures.sum(axis=0))

    def model(self, theta: Array, u: Array) -> Point:
        """Return a point at `theta` that has the gradient of the slopes `u`."""
        slopes = self.objective.weights * (self.signs * u).sum(axis=0)
        return self.best._replace(theta=theta, gradient=self.objective.design.sums(slopes))

    def prove(self, hessian: Hessian, theta: Array, u: Array, goal: float, refine: bool) -> None:
        """Raise the bound by the duality gap of `u`, moved by a step to meet `goal`, unless 0."""
        model = self.model(theta, u)
        step = self.finder.step(hessian, model, Goal(goal, goal), 0) if goal else 0 * theta
        factor = self.finder.refiner(hessian, theta + step) if refine else self.finder.factor
        point, slopes = self.best._replace(gradient=model.gradient), (self.signs * u).sum(axis=0)
        gap = duality_gap(hessian, factor if goal else None, point, slopes[None], step, 1)
        self.bound = max(self.bound, self.best.value - gap)


def piecewise(
    objective: Objective, ramp: Ramp, theta: Array, goal: float, tol: float
) -> Iterator[Iterate]:
    """Yield the best model so far, like `newton`: by the quick methods, and then the sure one."""
    search, design = _Search(objective, ramp, theta), objective.design
    is_tall = len(design.rows) >= _TALL * design.size and goal >= _LEAST_SMOOTHED_GOAL
    smoothed = _smoothed_newton(search, goal) if is_tall else ()
    # ADMM gets about as long as the interior-point method would take. Its proof needs a penalty.
    size = design.size if all(objective.penalty) else min(len(design.rows), design.size)
    cost = search.finder.direct_cost(Hessian(objective, objective.weights), size)
    admm = islice(_admm(search), int(min(cost / 8, _MAX_ROUNDS)) * any(objective.penalty))
    for _ in chain([None], smoothed, admm):
        yield Iterate(search.best, search.bound)
        if search.best.value <= (1 + min(tol, _ADMM_GOAL)) * search.bound:
            return
    yield from (Iterate(search.best, search.bound) for _ in _interior_point(search, goal))


def _smoothed_newton(search: _Search, goal: float) -> Iterator[None]:
    """Take Newton's steps with each corner rounded over a `width`, which narrows as they settle.

    Only the rows within that width have curvature. While they are many, a few steps suffice.
    """
    (_, softness, cap), (theta, r, spread) = search.ramp, search.start()
    width, middle = (0.0, 0.0) if softness else (spread / 4, cap / 2)
    objective, weights, inner = search.objective, search.objective.weights, goal / 10

    def slopes_at(r: Array) -> Array:
        return np.asarray(np.clip(r / (softness + width) + middle, 0, cap))

    for _ in range(_SMOOTHED_STEPS):
        u, enough = slopes_at(r), goal * search.best.value
        if not (bent := (room := np.minimum(u, cap - u)) > 0).any():
            return
        model, curvatures = search.model(theta, u), bent / (softness + width)
        step = search.finder.step(search.hessian(curvatures), model, Goal(inner, inner), 0.1)
        fall = objective.descent(model, step)
        excess = float((weights * room * np.abs(r)).sum()) if width else 0.0  # in the gap
        if fall + excess <= enough:
            hessian = search.hessian(room * (curvatures.sum() / room.sum()))  # keeps u in bounds
            search.prove(hessian, theta, u, inner, False)
            yield
            inner /= 4
        dr, length = search.visit(theta + step) - r, 1.0
        yield
        bend = objective.penalty.l2 * np.vdot(step[:, :-1], step[:, :-1])
        # Shorten the step until the slope at its end is well under that at its start.
        while (
            rise := np.vdot(slopes_at(r + length * dr) - u, weights * dr) + length * bend
        ) > 1.5 * fall:
            if not (length := length * max(fall / rise, 0.2)) > 1e-3:
                return
        theta, r = theta + length * step, r + length * dr
        if fall < 4 * excess and excess > enough / 2:
            width *= max((enough / 3 / excess) ** 0.5, 0.25)


def _admm(search: _Search) -> Iterator[None]:
    """Alternate a few sweeps of least squares in theta with a step in u (Boyd et al., 2011).

    Nothing is factored and the Hessian never changes, so it suits many rows and many columns.
    """
    (margin, softness, cap), (theta, r, spread) = search.ramp, search.start()
    size = margin if LOSSES[search.objective.loss].classifies else spread
    width = softness + _WIDTH * size / cap
    hessian, z = search.hessian(np.full(r.shape, 1 / width)), r / width
    solver = coordinate_descent if search.objective.has_corners else conjugate_gradients
    while True:
        for _ in range(_ROUND):
            u, step = np.clip(z * (width / (width + softness)), 0, cap), np.zeros_like(theta)
            model = search.model(theta, 2 * u - z + r / width)
            sum(islice(solver(hessian, model, step, Goal(0, 0), _ADMM_FORCING), _SWEEPS))
            theta = theta + step
            r = search.signs * search.objective.design.scores(theta) + search.offsets
            z += _RELAXATION * (u + r / width - z)
        search.visit(theta)
        search.prove(search.hessian(np.minimum(u, cap - u) + EPS), theta, u, 0, False)
        yield


def _interior_point(search: _Search, goal: float) -> Iterator[None]:
    """Follow the primal-dual central path (Aravkin, Burke and Pillonetto, 2013).

    With multipliers a and b for the bounds on u, each step is Newton's for

        r - softness u + a - b = 0,    a u = b (cap - u) = mu,

    and mu falls toward zero. Eliminating u, a and b leaves a quadratic model in theta.
    """
    (_, softness, cap), (theta, r, spread) = search.ramp, search.start()
    objective, weights, finder = search.objective, search.objective.weights, search.finder
    a, b = spread + np.maximum(-r, 0), spread + np.maximum(r, 0)
    # No row's loss at the optimum exceeds the present value, which bounds an unbounded u.
    reach = b + np.sqrt(search.best.value * softness / weights)
    top = cap if cap < np.inf else 4 * reach / softness
    u = np.minimum(top * b / (a + b), b / softness if softness else np.inf)
    room = top - u
    b, length = a * u / room, 1.0
    while length > EPS:
        gap = float((weights * (a * u + b * room)).sum())
        if not (share := gap / search.best.value) > _LEAST_SHARE:
            return
        mu = gap / (2 * len(u)) * max(0.1, (1 - length) ** 2)
        curvatures = 1 / (softness + a / u + b / room)
        du = curvatures * (r - softness * u + mu / u - mu / room)  # so far, as if r stayed
        hessian, reached, r_reached = search.hessian(curvatures), theta, r
        for count in range(_MAX_WORKING_SETS if objective.has_corners else 1):
            model = search.model(reached, u + du)
            violation = np.abs(objective.violation(reached, model.gradient)[reached == 0])
            if count and violation.max(initial=0) <= min(share, 1) * objective.penalty.l1 / 10:
                break  # no column was left out
            reached = reached + finder.step(hessian, model, Goal(share / 10, share / 10), _FORCING)
            before, r_reached = r_reached, search.visit(reached)  # which has exact zeros
            du += curvatures * (r_reached - before)
        if share <= 2 * max(goal, 1e-6):
            search.prove(hessian, theta, u, goal / 10, share < max(goal / 100, 100 * _LEAST_SHARE))
        yield
        if finder.fell_short and share < goal / 10:  # later steps are harder still
            return
        da, db = (mu - a * du) / u - a, (mu + b * du) / room - b
        primal, dual = _longest(da / a, db / b), _longest(du / u, -du / room)
        theta, r = theta + primal * (reached - theta), r + primal * (r_reached - r)
        a, b = a + primal * da, b + primal * db
        u, room, length = u + dual * du, room - dual * du, min(primal, dual)


def _longest(*changes: Array) -> float:
    """Return the share of a step that keeps values above zero, given their relative changes."""
    return float(_TO_BOUNDARY / max(-min(map(np.min, changes)), _TO_BOUNDARY))
