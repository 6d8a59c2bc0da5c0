"""`simulate`: check the call, run every point, and gather the results."""

import functools
import itertools
import warnings
from collections.abc import Sequence
from concurrent.futures import Executor
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import ConvergenceWarning, _checks, _parallel
from fastinfer._checks import Rng
from fastinfer._files import PathLike
from fastinfer._progress import Progress
from fastinfer.constellations import Constellation
from fastinfer.constellations import snr as _snr
from fastinfer.montecarlo import _direct, _schedule
from fastinfer.montecarlo._channels import Channel, Rician
from fastinfer.montecarlo._checkpoint import Checkpoint
from fastinfer.montecarlo._experiment import Experiment, Request
from fastinfer.montecarlo._point import Point
from fastinfer.montecarlo._simulation import Simulation
from fastinfer.montecarlo._tally import Tally

MAX_SYMBOLS = 10**17  # bit errors still fit in int64


def simulate(
    c: Constellation,
    *,
    ebn0_db: ArrayLike | None = None,
    esn0_db: ArrayLike | None = None,
    precision: float = 0.01,
    symbols: int | None = None,
    max_symbols: int = 10**9,
    method: str = "auto",
    rule: str = "map",
    channel: Channel = None,
    confidence: float = 0.95,
    rng: Rng = None,
    workers: int | None = None,
    executor: Any = None,
    checkpoint: PathLike | None = None,
    device: str = "cpu",
    progress: bool | None = None,
) -> Simulation:
    """Estimate the symbol and bit error rates of `c` at each SNR.

    Each point runs until the half-width of its SER interval is `precision` times the SER, or warns
    with `ConvergenceWarning` at `max_symbols`. ``symbols=N`` runs exactly N instead.

    `method` is "direct", "importance" (AWGN only), or "auto", which takes the one with less work
    at each point. `rule` is "map" or "ml". `channel` is None for AWGN, `Rayleigh`, `Rician`, or a
    function ``(symbols, rng) -> symbols`` that acts on blocks before the noise.

    The result depends on `rng` but not on `workers`, on `executor` (a `concurrent.futures.Executor`
    or a Dask client) or on interruptions of a run with a `checkpoint` file. ``device="cuda"``
    samples directly on a GPU.

    >>> from fastinfer.constellations import qam
    >>> r = simulate(qam(16), ebn0_db=[0, 20], rng=1)
    >>> print(f"{r.ser[0]:.2f} {r.ser[1]:.1e}", *r.method)
    0.48 5.6e-19 direct importance
    """
    request = make_request(
        precision, symbols, max_symbols, method, rule, channel, confidence, device
    )
    curve = c, _snr.resolve(c, ebn0_db, esn0_db)
    (result,) = simulate_curves(
        [curve],
        request,
        rng=rng,
        workers=workers,
        executor=executor,
        checkpoint=checkpoint,
        progress=progress,
    )
    if message := shortfall(result, request):
        warnings.warn(
            f"{message}; raise max_symbols or precision", ConvergenceWarning, stacklevel=2
        )
    return result


def make_request(
    precision: float,
    symbols: int | None,
    max_symbols: int,
    method: str,
    rule: str,
    channel: Channel,
    confidence: float,
    device: str,
) -> Request:
    _checks.choice(method, "method", ("auto", "direct", "importance"))
    _checks.choice(device, "device", ("cpu", "cuda"))
    is_function = callable(channel) and not isinstance(channel, type)
    if not (channel is None or is_function or isinstance(channel, Rician)):
        raise TypeError(
            "channel must be None, Rayleigh(), Rician(k) or a function (symbols, rng) -> symbols, "
            f"not {channel!r}"
        )
    if is_function and device == "cuda":
        raise ValueError('a channel function runs on device="cpu", not on "cuda"')
    direct_only = channel is not None or device == "cuda"
    if method == "importance" and direct_only:
        raise ValueError('method="importance" is for AWGN on the CPU; use "direct" or "auto"')
    limit = _checks.integer(max_symbols, "max_symbols", 1, MAX_SYMBOLS)
    return Request(
        precision=_checks.number(precision, "precision", at_least=1e-9, at_most=1),
        fixed=symbols is not None,
        limit=limit if symbols is None else _checks.integer(symbols, "symbols", 1, MAX_SYMBOLS),
        method="direct" if method == "auto" and (direct_only or symbols is not None) else method,
        rule=_checks.choice(rule, "rule", ("map", "ml")),
        channel=channel,
        confidence=_checks.number(confidence, "confidence", above=0, below=1),
        device=device,
    )


def simulate_curves(
    curves: Sequence[tuple[Constellation, _snr.Snr]],
    request: Request,
    *,
    rng: Rng,
    workers: int | None,
    executor: Any,
    checkpoint: PathLike | None,
    progress: bool | None,
) -> list[Simulation]:
    """Run several curves as one job, with one seed, progress bar and checkpoint."""
    threads, bar = _parallel.worker_count(workers), Progress(progress, "simulating")
    if not (
        executor is None or isinstance(executor, Executor) or hasattr(executor, "get_executor")
    ):
        raise TypeError(f"executor must be an Executor or a Dask Client, not {executor!r}")
    if request.device == "cuda" and executor is None:
        _direct.gpu()
        threads = 1
    given = None if rng is None else _checks.seed(rng)
    file = None if checkpoint is None else Checkpoint(checkpoint, curves, request, given)
    seed = _checks.seed(file.seed if file else given)
    states = (
        iter(file.states) if file and file.states else itertools.repeat((request.method, Tally()))
    )
    by_curve = []
    for c, snr in curves:
        sampler = Experiment(c, request, seed).sampler
        levels = zip(snr.esn0_db.tolist(), snr.sigma.tolist(), strict=True)
        by_curve.append(
            [Point(functools.partial(sampler, *x), request, *next(states)) for x in levels]
        )
    points = list(itertools.chain(*by_curve))

    def tick(done: float) -> None:
        bar.update(done, len(points))
        if file and file.due:
            file.save(seed, points)

    with bar, _schedule.pool_for(executor, threads, workers is not None) as pool:
        tick(0)
        try:
            _schedule.run(points, pool, tick)
        finally:
            if file:
                file.save(seed, points)
    return [
        _gather(*curve, part, request, seed) for curve, part in zip(curves, by_curve, strict=True)
    ]


def shortfall(result: Simulation, request: Request) -> str | None:
    """Say which points did not reach the precision, if any."""
    short = result.ebn0_db[~result.converged]
    if request.fixed or not len(short):
        return None
    listed = ", ".join(f"{x:.4g}" for x in short[:8]) + ", ..." * (len(short) > 8)
    return (
        f"a precision of {request.precision:g} was not reached in {request.limit} symbols "
        f"at Eb/N0 {listed} dB"
    )


def _gather(
    c: Constellation, snr: _snr.Snr, points: list[Point], request: Request, seed: int
) -> Simulation:
    outcomes = [point.outcome for point in points if point.outcome]
    ser, ber = np.array([o.ser for o in outcomes]), np.array([o.ber for o in outcomes])
    symbols, symbol_errors, bit_errors = np.array([o.tally[:3] for o in outcomes], np.int64).T
    has_bits = c.bits_per_symbol is not None
    return Simulation(
        ebn0_db=snr.ebn0_db,
        esn0_db=snr.esn0_db,
        ser=ser[:, 0],
        ser_interval=ser[:, 1:],
        ber=ber[:, 0] if has_bits else None,
        ber_interval=ber[:, 1:] if has_bits else None,
        symbols=symbols,
        symbol_errors=symbol_errors,
        bit_errors=bit_errors if has_bits else None,
        method=np.array([point.method for point in points]),
        converged=np.array([o.converged for o in outcomes]),
        confidence=request.confidence,
        seed=seed,
    )
