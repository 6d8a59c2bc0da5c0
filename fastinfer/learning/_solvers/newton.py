"""Newton's method with a line search, for smooth losses; proximal under an L1 penalty."""

import itertools
from collections.abc import Iterator

import numpy as np

from fastinfer._checks import Array
from fastinfer._kernels.learning.losses import LOSSES
from fastinfer._numerics.covariance import EPS
from fastinfer.learning._solvers.duality import duality_gap
from fastinfer.learning._solvers.hessian import Hessian
from fastinfer.learning._solvers.objective import Goal, Iterate, Objective, Point
from fastinfer.learning._solvers.steps import StepFinder

# Tall, dense data takes its Hessian from a sample: so many rows, and so many more for each column.
_SAMPLE_ROWS, _ROWS_PER_COLUMN, _MAX_STRIDE = 500, 100, 64
_PILOT_STEPS, _PILOT_STRIDE = 12, 4
_QUICK = 0.05  # a Hessian is kept while each step leaves under this share of the gain
_NEAR = 0.01  # of the objective: with less to gain, slow steps are the sample's fault
_LEAST_CURVATURE = 1e-10  # for each unit of slope; far on the wrong side it would underflow
_IDLE_STEPS = 4  # in a row that gain nothing: only rounding is left


def _first_stride(objective: Objective) -> int:
    design = objective.design
    stride = len(design.rows) // (_SAMPLE_ROWS + _ROWS_PER_COLUMN * design.size)
    return 1 if design.is_sparse else min(max(stride, 1), _MAX_STRIDE)


def first_guess(objective: Objective, rng: np.random.Generator) -> Array:
    """Start from the classes' shares, or on tall data from a quick fit to a sample of it."""
    theta = np.zeros((len(objective.targets), objective.design.size))
    if objective.design.fit_intercept and LOSSES[objective.loss].classifies:
        shares = np.clip(objective.targets @ objective.weights[0], 1e-9, 1 - 1e-9)
        theta[:, -1] = np.log(shares / (1 - shares) if len(shares) == 1 else shares)
    if (stride := _first_stride(objective)) >= 4:
        sample, last = objective.sample(stride, rng), np.inf
        pilot = newton(sample, theta, Goal(0, 0), rng, _PILOT_STRIDE)
        for point, *_ in itertools.islice(pilot, _PILOT_STEPS):
            # Stop at the sample's own noise. If that takes long, the sample misleads.
            if last - point.value < point.value * theta.size / len(sample.design.rows) * 10:
                return point.theta
            last = point.value
    return theta


def _hessian(objective: Objective, point: Point, caution: float) -> Hessian:
    """Far from the boundary a row has no curvature, and a step may run blindly into it.

    After such a step each row also gets that of a log barrier on its margin, times `caution`.
    """
    scores, slopes, curvatures = point.terms
    if len(slopes) > 1:
        masses = np.maximum(slopes + objective.targets, _LEAST_CURVATURE * objective.targets)
    else:
        masses = np.maximum(curvatures, _LEAST_CURVATURE * np.minimum(np.abs(slopes), 1))
    if caution and LOSSES[objective.loss].classifies:
        margins = scores - scores.max(axis=0) if len(slopes) > 1 else scores
        masses += caution / (1 + margins**2)
    return Hessian(objective, objective.weights * masses)


def _line_search(
    objective: Objective, start: Point, step: Array, fall: float, with_terms: bool
) -> tuple[Point, float]:
    """Backtrack until Armijo's condition holds; return the point and the share of the step."""
    length, rounding = 1.0, 64 * EPS * start.value
    while True:
        trial = objective(start.theta + length * step, with_terms)
        if trial.value <= start.value - 1e-4 * length * fall + rounding:
            return trial, length
        excess = trial.value - start.value + length * fall
        length *= max(0.1, min(length * fall / (2 * excess), 0.5))  # the minimum of a parabola
        if not rounding < length * fall < np.inf:
            return start, 0.0


def newton(
    objective: Objective, theta: Array, goal: Goal, rng: np.random.Generator, stride: int = 0
) -> Iterator[Iterate]:
    """Yield each step until rounding stops them. A proof is sought once the `goal` seems met."""
    finder, stride = StepFinder(objective), stride or _first_stride(objective)
    if len(theta) > 1 and not objective.has_corners:
        theta = theta - theta.mean(axis=0)  # the least penalty for the same softmax
    point = objective.first_point(theta, with_terms=stride == 1)
    is_quadratic, hessian = objective.loss == "squared_error", None
    forcing = 1e-5 if is_quadratic else 0.15
    bound, fall, least_fall, length, idle = 0.0, np.inf, np.inf, 1.0, 0
    caution, is_kept, l2 = 0.0, False, objective.penalty.l2
    while idle < _IDLE_STEPS:
        last_fall, was_kept, is_kept = fall, is_kept, False
        if finder.factor and length == 1 and not idle:
            step = finder.factor.step(point)
            fall = objective.descent(point, step)
            is_last = l2 and fall < 20 * goal.estimated * point.value
            is_kept = 0 < fall < (0.25 if is_last else _QUICK) * last_fall
        if not (is_kept and hessian):
            if not (hessian and is_quadratic and hessian.objective is objective):  # it is constant
                part = objective if stride == 1 else objective.sample(stride, rng)
                hessian = _hessian(part, point if point.terms.size else part(point.theta), caution)
            step = finder.step(hessian, point, goal, forcing)
            fall = objective.descent(point, step)
        settled = fall <= 2 * min(goal.estimated, goal.proved / stride) * point.value
        if finder.iterated:  # it stops at once if the gradient suits a proof, which saves a pass
            settled = not step.any()
        elif stride > 1:  # a sample misjudges a rare column, which the objective hardly feels
            settled &= np.abs(step).max() <= 3 * goal.estimated**0.5 * np.abs(point.theta).max()
        if settled or idle:
            terms = point.terms if point.terms.size else part(point.theta).terms
            factor = finder.refiner(hessian, point.theta + step) if idle else finder.factor
            gap = duality_gap(hessian, factor, point._replace(terms=terms), terms[1], step, stride)
            bound = max(bound, point.value - gap)
            if factor and factor is not finder.factor:  # its step has digits that the other lost
                refined = factor.step(point)
                if (more := objective.descent(point, refined)) > fall:
                    step, fall = refined, more
            # One more step polishes the coefficients and makes zeros exact, but tall data saves it.
            polishes = step.any() and (stride == 1 or objective.has_corners)
            if gap <= goal.proved * bound and not polishes:
                yield Iterate(point, bound, settled)
        start = point
        point, length = _line_search(objective, start, step, fall, stride == 1)
        caution = min(abs(fall), point.value) if length < 1 else min(caution / 4, abs(fall))
        least_gain = goal.estimated if finder.fell_short else 64 * EPS
        gained = point.value < (1 - least_gain) * start.value or 0 < fall < least_fall / 2
        idle, least_fall = 0 if gained else idle + 1, min(abs(fall), least_fall)
        caution *= idle < 2  # the last tries at a proof need the true Hessian
        # Along an exponential tail a step moves scores by 1 and leaves 1/e of the slope.
        is_free, has_terms = not (is_kept or any(objective.penalty)), start.terms.size > 0
        in_tail = is_free and objective.descent(point, step) > fall / 4
        receding = in_tail and has_terms and np.abs(point.terms[0] - start.terms[0]).max() > 0.5
        yield Iterate(point, bound, settled, receding, finder.factor and finder.factor.null_space)
        is_slow = not (was_kept or is_kept) and _QUICK * last_fall < fall < _NEAR * point.value
        if stride > 1 and (length < 1 or idle or is_slow or in_tail):
            stride, finder.factor, idle = max(stride // 4, 1), None, 0
