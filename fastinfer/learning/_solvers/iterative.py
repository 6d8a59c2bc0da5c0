"""The way into the iterative solvers, in terms of rows, a loss, a penalty and coefficients."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from fastinfer._checks import Array
from fastinfer.learning._losses import Penalty
from fastinfer.learning._samples import Samples
from fastinfer.learning._solvers.descent import Descent
from fastinfer.learning._solvers.float32 import Float32Objective
from fastinfer.learning._solvers.objective import Iterate, Objective

_SMALL = 1 << 15  # items of X, up to which further digits cost next to nothing
_LARGE = 1 << 21  # from which a first fit to a share of the rows pays
_PILOT_SHARE, _PILOT_ROWS, _PILOT_STEPS = 16, 40, 12  # the rows are for each coefficient
_FIRST_WIDTH, _NARROWING = 0.25, 4  # of the smoothed hinge's corner
_NO_LOSS = 1e-12


class Problem(NamedTuple):
    """Minimise the weighted mean of `loss` over `samples`, plus `penalty`."""

    samples: Samples
    loss: str
    penalty: Penalty
    fit_intercept: bool
    epsilon: float = 0.1  # of the losses that have one


class Estimate(NamedTuple):
    """The model after a step or an epoch."""

    coef: Array  # (outputs, features)
    intercept: Array  # (outputs,)
    objective: float
    converged: bool = False
    ill_conditioned: bool = False  # rounding may hide a better model


class Solution(NamedTuple):
    """The end of `minimise`."""

    coef: Array  # (outputs, features)
    intercept: Array  # (outputs,)
    steps: int
    converged: bool
    ill_conditioned: bool
    centre: Array  # (features,): near the mean of the rows, or zero without an intercept
    mean_squares: Array  # (features,): about `centre`


def mean_loss(
    samples: Samples, loss: str, coef: Array, intercept: Array, epsilon: float = 0.1
) -> float:
    """Return the weighted mean loss of a model, without a penalty."""
    blank = np.zeros(coef.shape[1])
    objective = Objective.of(samples, loss, Penalty(), True, (blank, blank)).but(width=epsilon)
    value = objective(objective.theta(coef.astype(np.float64), intercept)).value
    if not math.isfinite(value):
        samples.raise_not_finite()
    return value


def minimise(
    problem: Problem,
    outputs: int,
    start: tuple[Array, Array] | None,
    tol: float,
    max_iter: int,
    rng: np.random.Generator,
    progress: Callable[[float, float], None],
) -> Solution:
    """Go from `start`, or from zero, to within a share `tol`^2 of a smooth loss's optimum."""
    samples = problem.samples
    rows, d = samples.X.shape
    pilot, moments = None, None
    if rows > _PILOT_SHARE * _PILOT_ROWS * (d + 1) and samples.X.size > _LARGE:
        pilot = samples.subsample(rows // _PILOT_SHARE, rng)
        moments = pilot.moments()
    if moments is None or not moments[1].all():  # the pilot may have missed a rare feature
        moments = samples.moments()
    objective = Objective.of(*problem[:4], moments)
    theta = np.zeros((outputs, d + 1))
    if start is not None:
        theta = objective.theta(*start)
    elif pilot is not None:
        theta = _pilot_fit(objective.but(samples=pilot), theta, rng)
    # Draw as many rows for the Hessian as one pass over all of them pays for.
    drawn = rows * (d + 16) // (d * d // 12 + 400)
    float32 = (
        Float32Objective(objective, outputs) if Float32Objective.suits(objective, outputs) else None
    )
    descent = Descent(objective, theta, rng, max_iter, drawn, float32)
    # The gap is the square of the error in the coefficients.
    tolerance = min(tol**2, 1e-4) * (1 if samples.X.size > _SMALL else 1e-6)
    steps = 0
    while not (done := descent.is_within(tolerance)) and steps < max_iter:
        descent.step()
        steps += 1
        progress(steps, max_iter)
    ill_conditioned = done and descent.is_ill_conditioned()
    coef, intercept = objective.model(descent.final() if done else descent.theta)
    return Solution(
        coef, intercept, max(steps, 1), done, ill_conditioned, objective.centre, objective.squares
    )


def _pilot_fit(objective: Objective, theta: Array, rng: np.random.Generator) -> Array:
    """Fit a share of the rows to within their own noise; if that is slow, they mislead."""
    descent = Descent(objective, theta, rng, 4 * _PILOT_STEPS)
    for _ in range(_PILOT_STEPS):
        if descent.is_near(theta.size / len(objective.samples.rows) / 4):
            return descent.final()
        descent.step()
    return theta


def descend(
    problem: Problem,
    moments: tuple[Array, Array],
    coef: Array,
    intercept: Array,
    tol: float,
    max_iter: int,
    rng: np.random.Generator,
) -> Iterator[Estimate]:
    """Yield the given model and then that of each full-batch step, without end.

    `moments` are each column's mean and variance, roughly. A model has converged once its
    objective is within a share `tol` of the optimum.
    """
    objective = Objective.of(*problem[:4], moments)
    theta = objective.theta(coef, intercept)
    if problem.loss == "hinge":
        runs = [
            _hinge_steps(part, row[None], tol, max_iter, rng)
            for part, row in zip(_one_against_rest(objective, len(theta)), theta, strict=True)
        ]
    else:
        runs = [_smooth_steps(objective, theta, tol, max_iter, rng)]
    for parts in zip(*runs, strict=False):
        thetas, values, converged, ill_conditioned = zip(*parts, strict=True)
        coef, intercept = objective.model(np.vstack(thetas))
        yield Estimate(coef, intercept, sum(values), all(converged), any(ill_conditioned))


def _one_against_rest(objective: Objective, outputs: int) -> list[Objective]:
    if outputs == 1:
        return [objective]
    samples = objective.samples
    return [
        objective.but(samples=samples._replace(y=(samples.y == c) * 1.0)) for c in range(outputs)
    ]


def _smooth_steps(
    objective: Objective, theta: Array, tol: float, max_iter: int, rng: np.random.Generator
) -> Iterator[tuple[Array, float, bool, bool]]:
    descent = Descent(objective, theta, rng, max_iter)
    done = not objective.penalty.l1 and descent.is_within(tol)  # only a step makes zeros exact
    while True:
        yield descent.theta, descent.point.value, done, done and descent.is_ill_conditioned()
        if not done:
            descent.step()
            done = descent.is_within(tol) and descent.has_its_zeros()


def _hinge_steps(
    objective: Objective, theta: Array, tol: float, max_iter: int, rng: np.random.Generator
) -> Iterator[tuple[Array, float, bool, bool]]:
    """Descend on a rounded hinge, sharpened until it differs too little from the true one."""
    smooth = objective.but(loss="smooth_hinge", width=_FIRST_WIDTH)
    descent = Descent(smooth, theta, rng, max_iter)
    best, done, tol = objective(theta), False, max(tol, 1e-8)
    while True:
        yield best.theta, best.value, done, done and descent.is_ill_conditioned()
        if done:
            continue
        descent.step()
        exact = objective(descent.theta)
        best = exact if exact.value < best.value else best
        rounding = 1 - exact.value / descent.point.value if descent.point.value else 0
        if descent.is_within(max(tol, min(rounding, 0.1)) / 4):
            if exact.value > _NO_LOSS and (rounding > tol or _hinge_gap(smooth, exact) > 2 * tol):
                smooth = smooth.but(width=smooth.width / _NARROWING)
                descent.restart(smooth, exact.theta)
            elif descent.is_within(tol / 30) and descent.has_its_zeros():
                best, done = exact, True


def _hinge_gap(smooth: Objective, exact: Iterate) -> float:
    """Return the hinge's duality gap, as a share, where `exact` is at the optimum of `smooth`.

    The dual value is where the tangent to the rounded loss, as a function of the width, meets 0.
    """
    value, wider = (smooth.but(width=smooth.width * k)(exact.theta).value for k in (1, 1.1))
    return 1 - (value - 10 * (wider - value) + _NO_LOSS) / exact.value
