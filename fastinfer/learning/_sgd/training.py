"""A whole SGD fit: its epochs, its curves, and when it stops."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from fastinfer.learning._samples import Samples
from fastinfer.learning._sgd.stream import Stream
from fastinfer.learning._solvers.iterative import Estimate, Problem, descend, mean_loss

# The automatic rate's first stage ends at whichever of these two comes first.
_MAX_STEPS_PER_WEIGHT = 2000  # after so many, a stochastic step is mostly noise
_MIN_EPOCH_GAIN = 0.1  # the share of the loss that an epoch must remove to earn another
_WHOLE_EPOCH_STEPS = 100_000  # an epoch up to this long is never cut short
_SMALL_ITEMS = 4096  # numbers in X, up to which the exact optimum costs next to nothing


class Stopping(NamedTuple):
    """The checked parameters that end a fit."""

    max_iter: int
    tol: float | None
    n_iter_no_change: int
    early_stopping: bool


def stochastic_epoch(
    stream: Stream, samples: Samples, report: Any, rows: int = 0
) -> tuple[float, Estimate]:
    """Run an epoch. Return the mean loss on the way, and an estimate that adds the penalty.

    Its coefficients are left in the stream: to write them out may cost more than the epoch.
    """
    loss = stream.epoch(samples, True, report, rows)
    coef, intercept, penalty = stream.read(write=False)
    if not math.isfinite(penalty):
        stream.raise_failure(samples, -1)
    return loss, Estimate(coef, intercept, loss + penalty)


def automatic_epochs(
    stream: Stream, samples: Samples, stopping: Stopping, report: Any, warm: bool
) -> Iterator[Estimate]:
    """Take stochastic steps while they pay, and then let the batch grow to the whole data.

    Stochastic epochs remove most of the error cheaply but stall on correlated columns, on nearly
    separable classes and in their own noise; preconditioned full-batch steps remove the rest.
    """
    settings, order = stream.settings, samples.rows.copy()
    rng = np.random.default_rng(stream.seed if settings.shuffle else 0)
    max_steps = _MAX_STEPS_PER_WEIGHT * (stream.columns + 1)
    max_rows = max(max_steps, _WHOLE_EPOCH_STEPS) * (settings.batch_size or len(order))
    rows = min(max_rows, len(order)) if settings.shuffle else 0
    previous_loss = math.inf
    while not warm:
        running_loss, epoch = stochastic_epoch(stream, samples._replace(rows=order), report, rows)
        has_gained = running_loss < (1 - _MIN_EPOCH_GAIN) * previous_loss
        if stream.scalars["t"] > max_steps or not has_gained:
            break
        yield epoch
        previous_loss = running_loss
    problem = Problem(
        samples, settings.loss, settings.penalty, settings.fit_intercept, settings.epsilon
    )
    tol = 1.0 if stopping.tol is None else stopping.tol
    goal = 0 if stopping.tol is None or samples.X.size <= _SMALL_ITEMS else stopping.tol
    coef, intercept, _ = stream.read()
    for epoch in descend(problem, coef, intercept, tol, goal, rng):
        yield epoch
        stream.scalars["t"] += 1


class History(NamedTuple):
    """The model that a fit keeps, and its loss in each epoch."""

    model: Estimate  # it has no coefficients if they are still those of the stream
    training: list[float]
    validation: list[float]
    converged: bool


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
        epochs = automatic_epochs(stream, samples, stopping, report, warm)
    else:
        shuffled = samples._replace(rows=samples.rows.copy())
        epochs = (stochastic_epoch(stream, shuffled, report)[1] for _ in range(stopping.max_iter))
    least, stalls = math.inf, 0
    for epoch in epochs:
        training.append(epoch.objective)
        report(0)
        if validation is not None:
            epoch = epoch if epoch.coef.size else epoch._replace(coef=stream.read()[0])
            loss, epsilon = stream.settings.loss, stream.settings.epsilon
            held_out.append(mean_loss(validation, loss, epoch.coef, epoch.intercept, epsilon))
        watched = held_out[-1] if stopping.early_stopping else epoch.objective
        if not stopping.early_stopping or watched <= least:
            best = epoch
        # Without early stopping, only its proof ends an automatic fit.
        if stopping.tol is not None and (stopping.early_stopping or not stream.auto):
            needed = stopping.tol * (watched if stream.auto else 1)
            stalls = stalls + 1 if watched >= least - needed else 0
        least, done = min(least, watched), stalls > 0 and stalls % stopping.n_iter_no_change == 0
        if not stopping.early_stopping and watched > 3 * training[0]:  # it is diverging
            done = False
        if done and stream.settings.learning_rate == "adaptive" and stream.scalars["step"] > 1e-6:
            stream.scalars["step"] /= 5
            done = False
        done = done or (epoch.converged and stopping.tol is not None)
        if done or len(training) == stopping.max_iter:
            break
    return History(best, training, held_out, done or stopping.tol is None)
