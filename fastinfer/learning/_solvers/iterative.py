"""The way into the iterative solvers, and the one test that stops them."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from fastinfer._checks import Array
from fastinfer._kernels.learning.losses import LOSSES
from fastinfer._numerics.covariance import EPS
from fastinfer.learning import _inputs
from fastinfer.learning._losses import Penalty
from fastinfer.learning._samples import Samples
from fastinfer.learning._solvers.design import DenseDesign, SparseDesign
from fastinfer.learning._solvers.duality import duality_gap
from fastinfer.learning._solvers.hessian import Hessian
from fastinfer.learning._solvers.newton import first_guess, newton
from fastinfer.learning._solvers.objective import Goal, Iterate, Objective, Point
from fastinfer.learning._solvers.piecewise import piecewise
from fastinfer.learning._solvers.steps import StepFinder

_LEAST_GOAL, _LEAST_TOL = 1e-14, 1e-12
_SLACK = 100  # the most that the proved share may be, as a multiple of the estimated one
_MAX_SPARE_STEPS = 100  # toward the aim once `tol` is proved; rounding may put it out of reach
_FAINT = 1e-12  # of the targets' variance: a lasso's objective whose gradient is near rounding
_NEGLIGIBLE = 1e-12  # a classifier's objective, or a share of the targets' size, that counts as 0
_SEPARATED = (
    "the classes are separated, or quasi-separated: the objective has no minimum, and the size of "
    "the coefficients is arbitrary; add a penalty to end the separation"
)
_UNPROVED = (
    "the fit may have stopped short of its optimum, as the columns are too nearly dependent for a "
    "proof; centre a variable before taking powers, raise the penalty or tol, or add an L2 penalty"
)


class Problem(NamedTuple):
    """Minimise the weighted mean of `loss` over `samples`, plus `penalty`.

    `samples.X` is a C-ordered array or a CSR matrix with no repeated entries.
    """

    samples: Samples
    loss: str
    penalty: Penalty
    fit_intercept: bool
    epsilon: float = 0.1  # of the losses that have one
    positive: bool = False


class Estimate(NamedTuple):
    """The model after a step or an epoch."""

    coef: Array  # (outputs, features)
    intercept: Array  # (outputs,)
    objective: float
    converged: bool = False  # there are no more steps to take
    warning: str = ""  # why the last model is not proved to be within `tol` of an optimum


def _starts(problem: Problem, coef: Array, intercept: Array) -> list[tuple[Objective, Array]]:
    """Return an objective and its theta for each output, or one for all those of a softmax."""
    (X, y, weights, rows), loss = problem.samples, problem.loss
    if not weights.all():  # rows of no weight are dropped, and no pass would meet their NaN
        _inputs.require_finite(X)
        rows = rows[weights[rows] > 0]
    kept = rows if len(rows) < X.shape[0] else slice(None)
    rows = np.arange(X.shape[0], dtype=np.uint32)[kept]
    weights = weights[kept] if len(weights) else np.ones(len(rows))
    targets = y.reshape(X.shape[0], -1)[kept].T
    if LOSSES[loss].classifies and len(coef) > 1:
        targets = targets == np.arange(len(coef))[:, None]
    targets = np.ascontiguousarray(targets, np.float64)
    kind = DenseDesign if isinstance(X, np.ndarray) else SparseDesign
    design, shares = kind(X, rows, problem.fit_intercept), weights[None] / weights.sum()
    options = shares, loss, float(problem.epsilon), problem.penalty, problem.positive
    coef = coef[:, design.used].astype(np.float64)
    theta = np.column_stack([coef, intercept + coef @ design.centre])
    parts = [slice(None)] if loss == "softmax" else [slice(c, c + 1) for c in range(len(coef))]
    return [(Objective(design, targets[part], *options), theta[part]) for part in parts]


def mean_loss(
    samples: Samples, loss: str, coef: Array, intercept: Array, epsilon: float = 0.1
) -> float:
    """Return the weighted mean loss of a model, without a penalty."""
    starts = _starts(Problem(samples, loss, Penalty(), True, epsilon), coef, intercept)
    value = sum(objective(theta, with_terms=False).value for objective, theta in starts)
    if not np.isfinite(value):
        samples.raise_not_finite()
    return value


def descend(
    problem: Problem, coef: Array, intercept: Array, tol: float, goal: float, rng: Generator
) -> Iterator[Estimate]:
    """Yield the model after each full-batch step from the given one, and the last without end.

    The steps end once the objective is estimated to be within a share `goal` of its optimum, and
    proved to be within `tol`. If rounding ends them with no such proof, the last has a warning.
    Each step overwrites the array of coefficients that the last one gave.
    """
    starts, tol = _starts(problem, coef, intercept), max(tol, _LEAST_TOL)
    runs = [_run(*start, tol, max(goal, _LEAST_GOAL), rng) for start in starts]
    design, coef = starts[0][0].design, np.zeros(coef.shape)
    while True:
        try:
            with np.errstate(all="ignore"):
                points, ended, warnings = zip(*map(next, runs), strict=True)
        except FloatingPointError:
            problem.samples.raise_not_finite()
        theta = np.vstack([point.theta for point in points])
        coef[:, design.used], value = theta[:, :-1], sum(point.value for point in points)
        intercept = theta[:, -1] - theta[:, :-1] @ design.centre
        yield Estimate(coef, intercept, value, all(ended), max(warnings))


def _run(
    objective: Objective, theta: Array, tol: float, aim: float, rng: Generator
) -> Iterator[tuple[Point, bool, str]]:
    """Yield each point of one solver, whether it is the last, and its warning."""
    loss, is_penalised = LOSSES[objective.loss], any(objective.penalty)
    ramp = loss.ramp and loss.ramp.given(objective.epsilon)
    goal = Goal(aim, max(aim, min(_SLACK * aim, tol)))
    if ramp and ramp.cap:
        iterates = piecewise(objective, ramp, theta, aim, tol)
    else:
        iterates = _smooth(objective, theta, goal, rng)
    may_separate = loss.classifies and not (ramp or is_penalised)
    zero, last, warning = _negligible(objective, 0 if is_penalised else _NEGLIGIBLE), np.inf, ""
    spare_steps = _MAX_SPARE_STEPS
    for iterate in iterates:
        value, receding = iterate.point.value, may_separate and iterate.receding
        share = goal.proved if iterate.settled else aim
        if (may_separate and value <= zero) or (receding and last <= (1 + _NEGLIGIBLE) * value):
            warning = _SEPARATED
            break
        spare_steps -= value <= (1 + tol) * iterate.bound
        is_close = spare_steps <= 0 or value <= (1 + share) * iterate.bound
        if value <= zero or (is_close and not receding):
            break
        last = value
        yield iterate.point, False, ""
    else:  # rounding has ended the steps
        exact_fit = 0 if is_penalised else _NEGLIGIBLE * objective.targets.var()
        if value > max((1 + tol) * iterate.bound, _negligible(objective, _NEGLIGIBLE), exact_fit):
            # A row on the wrong side would cost ln 2 or more.
            is_separated = may_separate and value < np.log(2) * objective.weights.min()
            warning = _SEPARATED if is_separated else _UNPROVED
    yield from itertools.repeat((_shortest(objective, iterate), True, warning))


def _smooth(objective: Objective, theta: Array, goal: Goal, rng: Generator) -> Iterator[Iterate]:
    """Run `newton`. Rounding hides a faint lasso's best columns, so a stronger one picks them."""
    (l1, l2), is_squared = objective.penalty, objective.loss == "squared_error"
    faint = _FAINT * objective.targets.var() if is_squared and l1 and not l2 else 0
    for last in newton(objective, theta if theta.any() else first_guess(objective, rng), goal, rng):
        yield last
        if last.point.value < faint and (cost := objective.penalty(last.point.theta[:, :-1])):
            stronger = objective._replace(penalty=Penalty(l1 * 100 * faint / cost))
            *_, found = itertools.islice(newton(stronger, last.point.theta, goal, rng), 100)
            point, hessian = objective(found.point.theta), Hessian(objective, objective.weights)
            if factor := StepFinder(objective).refiner(hessian, point.theta):  # on those alone
                point = objective(point.theta + factor.step(point))
                gap = duality_gap(hessian, factor, point, point.terms[1], factor.step(point), 1)
                yield Iterate(point, point.value - gap)
            yield from newton(objective, point.theta, goal, rng)
            return


def _shortest(objective: Objective, iterate: Iterate) -> Point:
    """Return the shortest of the models that dependent columns make equal, if rounding lets it."""
    point, null_space = iterate.point, iterate.null_space
    if null_space is None or not null_space.size:
        return point
    along = np.linalg.lstsq(null_space[:-1], point.theta[:, :-1].T)[0]
    shortest = objective(point.theta - (null_space @ along).T, with_terms=False)
    return shortest if shortest.value <= (1 + _NEGLIGIBLE) * point.value else point


def _negligible(objective: Objective, share: float) -> float:
    """Return the objective that is left by errors of a `share` of the targets, and by rounding."""
    loss, targets = LOSSES[objective.loss], objective.targets
    if loss.classifies:
        return share
    error = float(share * targets.std() + 4 * EPS * abs(targets.mean()))
    return error if loss.ramp and not loss.ramp.softness else error * error
