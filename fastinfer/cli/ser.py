"""Simulate symbol and bit error rates, with intervals, beside the exact rates."""

import argparse
import contextlib
import sys
from typing import Any

from fastinfer import _checks, _extras
from fastinfer.cli import _outputs, _ser_report
from fastinfer.cli._points import read_points
from fastinfer.cli._ser_arguments import configure, parse_constellation
from fastinfer.cli._ser_report import CurveReport
from fastinfer.constellations import Constellation
from fastinfer.constellations import snr as _snr

__all__ = ["configure", "run"]


def run(arguments: argparse.Namespace) -> None:
    """Simulate a curve for each constellation, print the tables, and write the files asked for."""
    signals = _constellations(arguments)
    snrs = [_snr.resolve(c, arguments.ebn0, arguments.esn0) for c in signals.values()]
    _check_outputs(arguments)
    seed = None if arguments.seed is None else _checks.seed(arguments.seed, "--seed")
    block = _checks.integer(arguments.block, "--block", 1)
    # Numba takes a while to import, so mistakes are caught first.
    from fastinfer.montecarlo import curves

    settings = curves.check_settings(
        channel=curves.parse_channel(arguments.channel, block),
        rule=arguments.rule,
        method=arguments.method,
        device=arguments.device,
        precision=arguments.precision,
        symbols=arguments.symbols,
        max_symbols=arguments.max_symbols,
        confidence=arguments.confidence,
    )
    job = [
        curves.make_curve(c, snr, settings) for c, snr in zip(signals.values(), snrs, strict=True)
    ]
    with _cluster(arguments.scheduler) as client:
        results = curves.simulate_curves(
            job,
            rng=seed,
            workers=arguments.workers,
            executor=client,
            checkpoint=arguments.checkpoint,
            progress=None,
        )
    axis = "ebn0_db" if arguments.esn0 is None else "esn0_db"
    reports = []
    for title, (link, _), result in zip(signals, job, results, strict=True):
        size, dimensions = link.c.coordinates.shape
        description = f"{size} points in {dimensions}-D, {settings.channel or 'AWGN'}"
        exact = link.exact_rates(**{axis: getattr(result, axis)})
        reports.append(CurveReport(title, description, result, exact, link.exact_rates))
    print(*(_ser_report.table(report, axis) for report in reports), sep="\n\n", flush=True)
    for title, result in zip(signals, results, strict=True):
        if message := curves.shortfall(result, settings):
            print(f"fastinfer: {title}: {message}; raise --max-symbols", file=sys.stderr)
    if arguments.output and arguments.output.suffix.lower() == ".json":
        curves.save_curves(arguments.output, dict(zip(signals, results, strict=True)))
    elif arguments.output:
        _ser_report.write_csv(arguments.output, reports)
    if arguments.plot:
        _ser_report.write_plot(arguments.plot, reports, axis)


def _constellations(arguments: argparse.Namespace) -> dict[str, Constellation]:
    signals = dict(map(parse_constellation, arguments.names))
    for path in arguments.points:
        title = str(path) if path.name in signals else path.name
        signals[title] = read_points(path)
    if not signals:
        raise ValueError("name a constellation, such as 16qam, or give a file with --points")
    return signals


def _check_outputs(arguments: argparse.Namespace) -> None:
    inputs = [*arguments.points, arguments.checkpoint]
    if arguments.output:
        _outputs.check_output(arguments.output, "--output", (".csv", ".json"), inputs)
    if arguments.plot:
        _outputs.check_plot(arguments.plot, inputs)


def _cluster(address: str | None) -> Any:
    if address is None:
        return contextlib.nullcontext()
    return _extras.require("distributed", "cluster").Client(address, timeout=10)
