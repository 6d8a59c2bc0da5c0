"""Simulate symbol and bit error rates, with intervals, beside the exact rates."""

import argparse
import contextlib
import sys
from typing import TYPE_CHECKING, Any

from fastinfer import _checks, _extras
from fastinfer._checks import Array
from fastinfer.cli import _outputs, _ser_report
from fastinfer.cli._points import read_points
from fastinfer.cli._ser_arguments import configure, named
from fastinfer.cli._ser_report import Curve
from fastinfer.constellations import Constellation
from fastinfer.constellations import snr as _snr
from fastinfer.constellations.geometry import EXACT_FIT_ERROR, geometry

if TYPE_CHECKING:
    from fastinfer.montecarlo import Rician
    from fastinfer.theory import ErrorRates

__all__ = ["configure", "run"]

# Without a grid or a ring, the exact rates take M^2 work at each SNR.
_MOST_IRREGULAR_POINTS = 2048


def run(arguments: argparse.Namespace) -> None:
    signals = _constellations(arguments)
    snr = "ebn0_db" if arguments.esn0 is None else "esn0_db"
    jobs = [(c, _snr.resolve(c, arguments.ebn0, arguments.esn0)) for c in signals.values()]
    _check_outputs(arguments)
    seed = None if arguments.seed is None else _checks.seed(arguments.seed, "--seed")
    # Numba takes a while to import, so mistakes are caught first.
    from fastinfer.montecarlo import _simulate, _simulation

    channel = _channel(arguments.channel, arguments.block)
    names = "precision", "symbols", "max_symbols", "method", "rule", "confidence", "device"
    request = _simulate.make_request(channel=channel, **{k: getattr(arguments, k) for k in names})
    with _cluster(arguments.scheduler) as client:
        results = _simulate.simulate_curves(
            jobs,
            request,
            rng=seed,
            workers=arguments.workers,
            executor=client,
            checkpoint=arguments.checkpoint,
            progress=None,
        )
    curves = []
    for (title, c), result in zip(signals.items(), results, strict=True):
        covered = channel is None and (c.equiprobable or request.rule == "map")
        exact = _exact(c, snr, getattr(result, snr)) if covered else None
        description = f"{len(c)} points in {c.coordinates.shape[1]}-D, {channel or 'AWGN'}"
        curves.append(Curve(title, description, result, exact))
    print(*(_ser_report.table(curve, snr) for curve in curves), sep="\n\n", flush=True)
    for curve in curves:
        if message := _simulate.shortfall(curve.simulated, request):
            print(f"fastinfer: {curve.title}: {message}; raise --max-symbols", file=sys.stderr)
    if arguments.output and arguments.output.suffix.lower() == ".json":
        _simulation.save_all(arguments.output, {curve.title: curve.simulated for curve in curves})
    elif arguments.output:
        _ser_report.write_csv(arguments.output, curves)
    if arguments.plot:
        _ser_report.write_plot(
            arguments.plot,
            curves,
            snr,
            lambda curve, levels: _exact(signals[curve.title], snr, levels),
        )


def _constellations(arguments: argparse.Namespace) -> dict[str, Constellation]:
    signals = dict(map(named, arguments.names))
    for path in arguments.points:
        signals[str(path) if path.name in signals else path.name] = read_points(path)
    if not signals:
        raise ValueError("name a constellation, such as 16qam, or give a file with --points")
    return signals


def _check_outputs(arguments: argparse.Namespace) -> None:
    inputs = [*arguments.points, arguments.checkpoint]
    if arguments.output:
        _outputs.check_output(arguments.output, "--output", (".csv", ".json"), inputs)
    if arguments.plot:
        _outputs.check_plot(arguments.plot, inputs)


def _channel(text: str, block: float) -> "Rician | None":
    from fastinfer.montecarlo import Rayleigh, Rician

    block = _checks.integer(block, "--block", 1)
    if text == "rayleigh":
        return Rayleigh(block=block)
    if text == "awgn":
        if block != 1:
            raise ValueError("--block needs a fading --channel")
        return None
    try:
        k = float(text.removeprefix("rician:") if text.startswith("rician:") else "")
    except ValueError:
        raise ValueError(f"--channel must be awgn, rayleigh or rician:K, not {text!r}") from None
    return Rician(k, block=block)


def _cluster(address: str | None) -> Any:
    if address is None:
        return contextlib.nullcontext()
    return _extras.require("distributed", "cluster").Client(address, timeout=10)


def _exact(c: Constellation, snr: str, levels: Array) -> "ErrorRates | None":
    from fastinfer.theory import error_rates

    shape = geometry(c)
    found = shape.grid or shape.ring
    regular = found and found.error < EXACT_FIT_ERROR and c.equiprobable
    if len(c) > _MOST_IRREGULAR_POINTS and shape.rank <= 2 and not regular:
        return None
    try:
        return error_rates(c, **{snr: levels})
    except ValueError:  # no formula covers these points
        return None
