"""`sweep`: Monte Carlo for the user's own experiment."""

import functools
import hashlib
import math
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from fastinfer import ConvergenceWarning, _checks
from fastinfer._checks import Rng
from fastinfer._files import PathLike
from fastinfer.montecarlo._engine.checkpoint import Job
from fastinfer.montecarlo._engine.identity import identify
from fastinfer.montecarlo._engine.job import run_job
from fastinfer.montecarlo._engine.point import Outcome, Point, StoppingRule
from fastinfer.montecarlo._engine.tally import Tally
from fastinfer.montecarlo._estimates import Estimates
from fastinfer.montecarlo._sweep.grid import Grid, check_grid, describe, nodes, position, shape_of
from fastinfer.montecarlo._sweep.quantities import QuantityRecords
from fastinfer.montecarlo._sweep.result import Sweep
from fastinfer.montecarlo._sweep.sampler import Experiment, Trial, TrialSampler

MAX_TRIALS = 10**17
MAX_BATCH = 10**8
_MAX_LISTED_POINTS = 4


def sweep(
    trial: Trial,
    grid: Mapping[str, Any],
    *,
    until: str | None = None,
    precision: float = 0.1,
    trials: int | None = None,
    max_trials: int = 10**8,
    floor: float | None = None,
    batch: int = 1024,
    confidence: float = 0.95,
    rng: Rng = None,
    workers: int | None = None,
    executor: Any = None,
    checkpoint: PathLike | None = None,
    progress: bool | None = None,
) -> Sweep:
    """Run your own experiment at each point of a grid, until its estimates are precise.

    A point runs until ``(high - low) / 2 <= precision * abs(value)`` for the quantity `until`. The
    result depends on `rng` and `batch`, but not on the other points, `workers`, `executor` or
    interruptions. All points see the same random numbers, so their differences are sharp.

    Parameters
    ----------
    trial : callable
        ``trial(rng, n, **parameters)`` runs n independent trials, and returns a dict of arrays of
        shape (n,). Booleans give a rate, `Errors` a rate of errors, and other numbers a mean. It
        must take all its randomness from `rng`, a `numpy.random.Generator`, and keep no state.
    grid : dict
        The values of each parameter, which are numbers or text. Every combination is a point, up to
        100,000 of them.
    until : str, optional
        The quantity that stops a point. By default, the first.
    precision : float, default 0.1
        The half-width of its interval at which a point stops, as a share of its value.
    trials : int, optional
        Run this many trials at each point instead, rounded up to whole batches.
    max_trials : int, default 1e8
        Give up on a point after this many trials, rounded up to whole batches.
    floor : float, optional
        Also stop a point, as converged, once the upper limit of `until` is under this.
    batch : int, default 1024
        The n of every call.
    confidence : float, default 0.95
        The confidence level of the intervals.
    rng : int or numpy.random.Generator, optional
        The seed. By default it is the checkpoint's, or a fresh one.
    workers : int, optional
        The number of threads, or the size of `executor`. By default, all cores.
    executor : concurrent.futures.Executor or distributed.Client, optional
        Run the batches there instead of on threads.
    checkpoint : path-like, optional
        A file in which progress is saved. A call with the same trial resumes from it, and may ask
        for other points or more precision.
    progress : bool, optional
        Whether to show a progress bar. By default, a long interactive run shows one.

    Returns
    -------
    Sweep
        Each quantity with its interval, as arrays with an axis for each parameter.

    Raises
    ------
    RuntimeError
        If the trial raises. The message names the point, and the trial's error is the cause.

    Warns
    -----
    ConvergenceWarning
        If a point reaches `max_trials` before it converges.

    Examples
    --------
    Differential BPSK has a BER of exp(-Eb/N0) / 2, which is 1e-3 at 7.934 dB.

    >>> from fastinfer.montecarlo import noise, sweep
    >>> def dpsk(rng, n, *, ebn0_db):
    ...     z = 1 + noise(rng, (2, n), 10 ** (-ebn0_db / 10))
    ...     return {"ber": (z[0] * z[1].conj()).real < 0}
    >>> r = sweep(dpsk, {"ebn0_db": [6, 7, 8, 9]}, precision=0.05, rng=1)
    >>> print(f"{r.crossing('ber', 1e-3).value:.1f} dB")
    7.9 dB
    """
    if not callable(trial):
        raise TypeError(f"trial must be a function (rng, n, **parameters), not {trial!r}")
    grid = check_grid(grid)
    batch = _checks.integer(batch, "batch", 1, MAX_BATCH)
    limit = _checks.integer(max_trials, "max_trials", 1, MAX_TRIALS)
    if trials is not None:
        limit = _checks.integer(trials, "trials", 1, MAX_TRIALS)
    stopping = StoppingRule(
        quantity=None if until is None else _checks.instance(until, "until", str),
        precision=_checks.number(precision, "precision", at_least=1e-9, at_most=1),
        limit=-(-limit // batch) * batch,
        fixed=trials is not None,
        confidence=_checks.number(confidence, "confidence", above=0, below=1),
        floor=-math.inf if floor is None else _checks.number(floor, "floor"),
    )
    experiment = Experiment(trial, batch, until)
    seed, outcomes = run_job(
        functools.partial(_points, experiment, grid, stopping),
        functools.partial(_describe_job, experiment, grid),
        rng=rng,
        workers=workers,
        executor=executor,
        checkpoint=checkpoint,
        progress=progress,
    )
    result = _result(grid, outcomes, stopping.confidence, seed)
    if not stopping.fixed and not result.converged.all():
        warnings.warn(_shortfall(result, stopping), ConvergenceWarning, stacklevel=2)
    return result


def _points(experiment: Experiment, grid: Grid, stopping: StoppingRule, seed: int) -> list[Point]:
    key = int.from_bytes(hashlib.sha256(f"{seed:x} sweep".encode()).digest()[:8], "little")

    def point(parameters: Mapping[str, Any]) -> Point:
        sampler = TrialSampler(experiment, key, parameters)
        return Point(lambda _: sampler, stopping, sampler.method, Tally.empty(()))

    return [point(parameters) for parameters in nodes(grid)]


def _describe_job(experiment: Experiment, grid: Grid) -> Job:
    return Job(
        settings={"parameters": sorted(grid), "batch": experiment.batch},
        axis="positions",
        positions=[[position(parameters) for parameters in nodes(grid)]],
        tally_format=QuantityRecords(),
        function=identify(experiment.trial),
    )


def _result(grid: Grid, outcomes: list[Outcome], confidence: float, seed: int) -> Sweep:
    shape, kinds = shape_of(grid), outcomes[0].tally.kinds
    quantities = {}
    for name in kinds:
        columns = zip(*(outcome.estimates[name] for outcome in outcomes), strict=True)
        quantities[name] = Estimates(*(np.reshape(column, shape) for column in columns))
    return Sweep(
        grid=grid,
        quantities=quantities,
        rates=tuple(name for name, kind in kinds.items() if kind.out_of is not None),
        trials=np.reshape([outcome.tally.observations for outcome in outcomes], shape),
        converged=np.reshape([outcome.converged for outcome in outcomes], shape),
        confidence=confidence,
        seed=seed,
    )


def _shortfall(result: Sweep, stopping: StoppingRule) -> str:
    pairs = zip(nodes(result.grid), result.converged.flat, strict=True)
    listed = [describe(parameters) for parameters, converged in pairs if not converged]
    if len(listed) > _MAX_LISTED_POINTS:
        listed[_MAX_LISTED_POINTS:] = [f"and {len(listed) - _MAX_LISTED_POINTS} more"]
    return (
        f"a precision of {stopping.precision:g} was not reached in {stopping.limit} trials at "
        f"{'; '.join(listed)}; raise max_trials or precision, or set a floor"
    )
