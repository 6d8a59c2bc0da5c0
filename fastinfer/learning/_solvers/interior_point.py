"""A primal-dual interior-point method, for the losses whose curvature jumps.

Such a loss is the maximum of u r - softness u^2 / 2 over 0 <= u <= cap (`Ramp`), on one side for a
class and on two for a regression. With multipliers a and b for the bounds on u, each step is
Newton's for

    r - softness u + a - b = 0,    a u = b (cap - u) = mu,

and mu falls toward zero. Eliminating u, a and b leaves a quadratic model in theta, like that of a
smooth loss (Aravkin, Burke and Pillonetto, 2013).
"""

from collections.abc import Iterator

import numpy as np

from fastinfer._checks import Array
from fastinfer._kernels.learning.losses import LOSSES, Ramp
from fastinfer._numerics.covariance import EPS
from fastinfer.learning._solvers.duality import duality_gap
from fastinfer.learning._solvers.hessian import Hessian
from fastinfer.learning._solvers.objective import Iterate, Objective
from fastinfer.learning._solvers.steps import StepFinder

_TO_BOUNDARY = 0.99
_FORCING = 1e-3


def interior_point(
    objective: Objective, ramp: Ramp, theta: Array, goal: float
) -> Iterator[Iterate]:
    """Yield the best model so far, like `newton`."""
    (margin, softness, cap), design, weights = ramp, objective.design, objective.weights
    if LOSSES[objective.loss].classifies:
        signs, offsets = 1 - 2 * objective.targets, margin
    else:
        signs = np.array([[1.0], [-1.0]])
        offsets = -signs * objective.targets - margin
    finder, best, bound = StepFinder(objective), objective.first_point(theta), 0.0
    yield Iterate(best, bound)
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
        step = finder.step(hessian, model, gap / best.value / 10, _FORCING)
        trial = objective(theta + step)  # unlike the shortened step, it has exact zeros
        best = trial if trial.value < best.value else best
        if gap <= 2 * max(goal, 1e-6) * best.value:
            slopes = (signs * u).sum(axis=0, keepdims=True)
            model = model._replace(gradient=design.sums(weights * slopes))
            correction = finder.step(hessian, model, goal / 10, 0)
            is_overdue = gap < goal * best.value / 100
            factor = finder.refiner(hessian, theta + correction) if is_overdue else finder.factor
            point = best._replace(gradient=model.gradient)
            left = duality_gap(hessian, factor, point, slopes, correction, 1)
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
