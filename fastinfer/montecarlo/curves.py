"""Simulate several error-rate curves as one job. `simulate` and the command are built on this."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastinfer import _checks, _parallel
from fastinfer._checks import Rng
from fastinfer._files import PathLike
from fastinfer.constellations import Constellation
from fastinfer.constellations.constellation import require_distinguishable
from fastinfer.constellations.snr import Snr
from fastinfer.montecarlo._engine import documents
from fastinfer.montecarlo._engine.checkpoint import Job, TallyFields
from fastinfer.montecarlo._engine.identity import identify
from fastinfer.montecarlo._engine.job import run_job
from fastinfer.montecarlo._engine.point import Outcome, Point
from fastinfer.montecarlo._engine.tally import Tally
from fastinfer.montecarlo._links import link_type, parse_channel
from fastinfer.montecarlo._links.direct import require_gpu
from fastinfer.montecarlo._links.link import Link, NoiseLevel, Settings
from fastinfer.montecarlo._simulation import Simulation, save_curves

__all__ = [
    "Curve",
    "check_settings",
    "make_curve",
    "parse_channel",
    "save_curves",
    "shortfall",
    "simulate_curves",
]

MAX_SYMBOLS = 10**17  # bit errors still fit in int64
_MAX_LISTED_SNRS = 8


class Curve(NamedTuple):
    """A link, and the SNRs at which to simulate it."""

    link: Link
    snr: Snr


def check_settings(
    *,
    channel: Any,
    rule: str,
    method: str,
    device: str,
    precision: float | None,
    symbols: int | None,
    max_symbols: int,
    confidence: float,
    code: Any = None,
) -> Settings:
    """Check these arguments of `simulate`, each alone and against what their link supports."""
    limit = _checks.integer(max_symbols, "max_symbols", 1, MAX_SYMBOLS)
    if symbols is not None:
        limit = _checks.integer(symbols, "symbols", 1, MAX_SYMBOLS)
    settings = Settings(
        channel=channel,
        rule=rule,
        method=method,
        device=device,
        precision=0.0,  # its default depends on the link
        symbols=limit,
        fixed=symbols is not None,
        confidence=_checks.number(confidence, "confidence", above=0, below=1),
        code=code,
    )
    link = link_type(settings)
    wanted = link.default_precision if precision is None else precision
    precision = _checks.number(wanted, "precision", at_least=1e-9, at_most=1)
    return link.resolve(settings._replace(precision=precision))


def make_curve(c: Constellation, snr: Snr, settings: Settings) -> Curve:
    """Return the curve of a constellation under checked settings."""
    require_distinguishable(c)
    return Curve(link_type(settings)(c, settings), snr)


def simulate_curves(
    curves: Sequence[Curve],
    *,
    rng: Rng,
    workers: int | None,
    executor: Any,
    checkpoint: PathLike | None,
    progress: bool | None,
) -> list[Simulation]:
    """Run curves of one kind of link with one seed, progress bar and checkpoint."""
    if curves[0].link.settings.device == "cuda" and executor is None:
        require_gpu()
        workers = min(_parallel.worker_count(workers), 1)  # one thread keeps a GPU busy
    seed, outcomes = run_job(
        lambda seed: [point for curve in curves for point in _points(curve, seed)],
        lambda: _describe_job(curves),
        rng=rng,
        workers=workers,
        executor=executor,
        checkpoint=checkpoint,
        progress=progress,
    )
    rest = iter(outcomes)
    return [_result(curve, [next(rest) for _ in curve.snr.sigma], seed) for curve in curves]


def shortfall(result: Simulation, settings: Settings) -> str | None:
    """Say which points did not reach the precision, if any."""
    levels = result.ebn0_db[~result.converged]
    if settings.fixed or not len(levels):
        return None
    where = ", ".join(f"{level:.4g}" for level in levels)
    if len(levels) > _MAX_LISTED_SNRS:
        where = f"{len(levels)} values from {levels.min():.4g} to {levels.max():.4g}"
    return (
        f"a precision of {settings.precision:g} was not reached in {settings.symbols:,} symbols "
        f"at Eb/N0 {where} dB, where the intervals hold but are wider"
    )


def _describe_job(curves: Sequence[Curve]) -> Job:
    first = curves[0].link
    # Before `describe`, which calls the function and so may change what it has captured.
    function = identify(first.settings.channel) if callable(first.settings.channel) else None
    rules = [curve.link.settings.rule for curve in curves]
    settings = {
        "constellations": [_fingerprint(curve.link.c) for curve in curves],
        "rule": rules[0] if len(set(rules)) == 1 else rules,
        "channel": [curve.link.describe() for curve in curves],
    }
    levels = [np.round(curve.snr.esn0_db, 9).tolist() for curve in curves]
    return Job(settings, "esn0_db", levels, TallyFields("symbols", first.rates), function)


def _fingerprint(c: Constellation) -> str:
    scaled = c.coordinates / np.abs(c.coordinates).max()
    return documents.array_digest(np.column_stack([scaled, np.log(c.priors)]))


def _points(curve: Curve, seed: int) -> list[Point]:
    link, snr = curve
    stopping, method, empty = link.stopping_rule(), link.settings.method, Tally.empty(link.rates)
    return [
        Point(functools.partial(link.sampler, seed, noise), stopping, method, empty)
        for noise in map(NoiseLevel, snr.esn0_db.tolist(), snr.sigma.tolist())
    ]


def _result(curve: Curve, outcomes: list[Outcome], seed: int) -> Simulation:
    link, snr = curve
    # A rate that the link does not report stays None, with its interval and its count.
    fields: dict[str, Any] = dict.fromkeys(field.name for field in dataclasses.fields(Simulation))
    for rate in link.reported_rates():
        estimates = np.array([outcome.estimates[rate] for outcome in outcomes])
        errors = [outcome.tally.sums[rate].events for outcome in outcomes]
        fields[rate] = estimates[:, 0]
        fields[f"{rate}_interval"] = estimates[:, 1:]
        fields[link.rates[rate]] = np.array(errors, np.int64)
    fields.update(
        ebn0_db=snr.ebn0_db,
        esn0_db=snr.esn0_db,
        symbols=np.array([outcome.tally.observations for outcome in outcomes], np.int64),
        method=np.array([outcome.method for outcome in outcomes]),
        converged=np.array([outcome.converged for outcome in outcomes]),
        confidence=link.settings.confidence,
        seed=seed,
    )
    if link.settings.code is not None:
        fields["frames"] = fields["symbols"] // link.frame_symbols
    return Simulation(**fields)
