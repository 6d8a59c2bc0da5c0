"""A whole SGD fit: its epochs, its curves, and when it stops."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from fastinfer._checks import Array
from fastinfer.learning._descent import Descent
from fastinfer.learning._objective import Objective, Penalty, Point, Samples
from fastinfer.learning._stream import Stream

_ENOUGH_STEPS = 2000  # for each weight: after so many, a stochastic step is mostly noise
_UNCUT_STEPS = 100_000  # an epoch up to this long is always finished
_WORTHWHILE = 0.1  # the share of the objective that a stochastic epoch must remove to earn another
_FIRST_WIDTH, _NARROWING = 0.25, 4
_NO_LOSS = 1e-12
_MERGED_ITEMS = 4096


class Stopping(NamedTuple):
    max_iter: int
    tol: float | None
    n_iter_no_change: int
    early_stopping: bool


class Epoch(NamedTuple):
    coef: Array
    intercept: Array
    objective: float
    converged: bool = False
    blind: bool = False  # as `Descent.is_blind` tells


class Patience:
    """Tell when a loss has failed to fall by `tol` for some epochs in a row."""

    def __init__(self, stopping: Stopping, relative: bool) -> None:
        self._stopping, self._relative = stopping, relative
        self._best, self._misses = math.inf, 0

    def is_exhausted(self, loss: float) -> bool:
        if self._stopping.tol is None:
            return False
        needed = self._stopping.tol * (loss if self._relative else 1)
        self._misses = self._misses + 1 if loss >= self._best - needed else 0
        self._best = min(self._best, loss)
        if self._misses < self._stopping.n_iter_no_change:
            return False
        self._misses = 0
        return True


def mean_loss(samples: Samples, loss: str, coef: Array, intercept: Array) -> float:
    blank = np.zeros(coef.shape[1])
    objective = Objective.of(samples, loss, Penalty(), True, (blank, blank))
    value = objective(objective.theta(coef.astype(np.float64), intercept)).value
    if not math.isfinite(value):
        samples.refuse_values()
    return value


def textbook_epochs(stream: Stream, samples: Samples, report: Any) -> Iterator[Epoch]:
    """Run the recursion as given; the objective is the mean loss on the way, plus the penalty."""
    order = samples.rows.copy()
    while True:
        loss = stream.epoch(samples, order, True, report)
        coef, intercept = stream.weights()
        yield Epoch(coef, intercept, loss + stream.recipe.penalty(coef))


def merged(samples: Samples) -> Samples:
    """Sort a small data set and merge equal rows, so that a weight of 2 is exactly a repeat."""
    X, y, weights, rows = samples
    if X.size > _MERGED_ITEMS or len(y) > _MERGED_ITEMS:
        return samples
    table = np.column_stack([X, y.reshape(len(X), -1)]) + 0.0  # -0 is 0
    rows = rows[weights[rows] > 0] if len(weights) else rows
    if not np.isfinite(table).all():
        samples.refuse_values()
    keys = np.ascontiguousarray(table[rows]).view(f"V{table[0].nbytes}").ravel()
    _, first, group = np.unique(keys, return_index=True, return_inverse=True)
    totals = np.bincount(group, weights[rows] if len(weights) else None).astype(np.float64)
    return Samples.of(X[rows[first]], table[rows[first], X.shape[1] :], totals)


def automatic_epochs(
    stream: Stream, samples: Samples, stopping: Stopping, report: Any, warm: bool
) -> Iterator[Epoch]:
    """Take stochastic steps while they pay, and then let the batch grow to the whole data.

    Stochastic epochs remove most of the error cheaply but stall on correlated columns, on nearly
    separable classes and in their own noise; preconditioned full-batch steps remove the rest.
    """
    recipe, order = stream.recipe, samples.rows.copy()
    rng = np.random.default_rng(stream.seed if recipe.shuffle else 0)
    enough = _ENOUGH_STEPS * (stream.columns + 1)
    longest = max(enough, _UNCUT_STEPS) * (recipe.batch_size or len(order))
    rows = min(longest, len(order)) if recipe.shuffle else None
    before = math.inf
    while not warm:
        met = stream.epoch(samples, order, True, report, rows)
        if stream.t > enough or not met < (1 - _WORTHWHILE) * before:
            break
        coef, intercept = stream.weights()
        loss = mean_loss(samples, recipe.loss, coef, intercept)
        yield Epoch(coef, intercept, loss + recipe.penalty(coef))
        before = met
    moments = stream.moments()
    if rows and rows < len(order) and not moments[1].all():  # a rare feature may have been missed
        moments = samples.moments()
    objective = Objective.of(samples, recipe.loss, recipe.penalty, recipe.fit_intercept, moments)
    theta = objective.theta(*stream.weights())
    if recipe.loss == "hinge":
        runs = [
            _hinge_epochs(part, row[None], stopping, rng)
            for part, row in zip(_one_against_rest(objective, len(theta)), theta, strict=True)
        ]
    else:
        runs = [_smooth_epochs(objective, theta, stopping, rng)]
    for parts in zip(*runs, strict=False):
        thetas, values, converged, blind = zip(*parts, strict=True)
        yield Epoch(*objective.model(np.vstack(thetas)), sum(values), all(converged), any(blind))
        stream.plan["t"] += 1


def _one_against_rest(objective: Objective, outputs: int) -> list[Objective]:
    if outputs == 1:
        return [objective]
    samples = objective.samples
    return [
        objective.but(samples=samples._replace(y=(samples.y == c) * 1.0)) for c in range(outputs)
    ]


def _smooth_epochs(
    objective: Objective, theta: Array, stopping: Stopping, rng: np.random.Generator
) -> Iterator[tuple[Array, float, bool, bool]]:
    descent, tol = Descent(objective, theta, rng, stopping.max_iter), stopping.tol or 0
    done = not objective.penalty.l1 and descent.is_within(tol)  # only a step makes zeros exact
    while True:
        yield descent.theta, descent.point.value, done, done and descent.is_blind()
        if not done:
            descent.step()
            done = descent.is_within(tol) and descent.has_its_zeros()


def _hinge_epochs(
    objective: Objective, theta: Array, stopping: Stopping, rng: np.random.Generator
) -> Iterator[tuple[Array, float, bool, bool]]:
    """Descend on a rounded hinge, sharpened until it differs too little from the true one."""
    smooth = objective.but(loss="smooth_hinge", width=_FIRST_WIDTH)
    descent = Descent(smooth, theta, rng, stopping.max_iter)
    best, done, tol = objective(theta), False, max(stopping.tol or 0, 1e-8)
    while True:
        yield best.theta, best.value, done, done and descent.is_blind()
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


def _hinge_gap(smooth: Objective, exact: Point) -> float:
    """Return the hinge's duality gap, as a share, where `exact` is at the optimum of `smooth`.

    The dual value is where the tangent to the rounded loss, as a function of the width, meets 0.
    """
    value, wider = (smooth.but(width=smooth.width * k)(exact.theta).value for k in (1, 1.1))
    return 1 - (value - 10 * (wider - value) + _NO_LOSS) / exact.value


class History(NamedTuple):
    coef: Array
    intercept: Array
    training: list[float]
    validation: list[float]
    converged: bool
    blind: bool


def train(
    stream: Stream,
    samples: Samples,
    validation: Samples | None,
    stopping: Stopping,
    progress: Callable[[float, float], None],
    warm: bool,
) -> History:
    """Run epochs until a rule in `stopping` ends them; early stopping keeps the best model."""
    training: list[float] = []
    held_out: list[float] = []

    def report(share: float) -> None:
        progress(len(training) + share, stopping.max_iter)

    if stream.auto:
        samples = merged(samples) if stream.recipe.shuffle else samples
        epochs = automatic_epochs(stream, samples, stopping, report, warm)
    else:
        epochs = textbook_epochs(stream, samples, report)
    patience, done = Patience(stopping, stream.auto), False
    for epoch in epochs:
        training.append(epoch.objective)
        report(0)
        if validation is not None:
            held_out.append(mean_loss(validation, stream.recipe.loss, epoch.coef, epoch.intercept))
        if not stopping.early_stopping or held_out[-1] <= min(held_out):
            kept = epoch
        if stopping.early_stopping:
            done = patience.is_exhausted(held_out[-1])
        elif not stream.auto:  # a loss that keeps growing has not settled: it is diverging
            done = patience.is_exhausted(epoch.objective) and epoch.objective <= 3 * training[0]
        if done and stream.recipe.learning_rate == "adaptive" and stream.plan["step"] > 1e-6:
            stream.plan["step"] /= 5
            done = False
        done = done or (epoch.converged and stopping.tol is not None)
        if done or len(training) == stopping.max_iter:
            break
    done = done or stopping.tol is None
    return History(kept.coef, kept.intercept, training, held_out, done, kept.blind)
