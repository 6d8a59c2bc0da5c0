"""Simulate symbol and bit error rates, with intervals, beside the exact rates."""

import argparse
import contextlib
import functools
import os
import sys
from typing import TYPE_CHECKING, Any

from fastinfer import _checks, _extras
from fastinfer.cli import _outputs, _ser_report
from fastinfer.cli._points import read_points
from fastinfer.cli._ser_arguments import configure, parse_constellation
from fastinfer.cli._ser_report import CurveReport
from fastinfer.constellations import Constellation
from fastinfer.constellations import snr as _snr

if TYPE_CHECKING:
    from fastinfer.montecarlo import Simulation
    from fastinfer.montecarlo.curves import Curve

__all__ = ["configure", "run"]


def run(arguments: argparse.Namespace) -> None:
    """Simulate a curve for each constellation and rule, print the tables, and write the files."""
    signals = _constellations(arguments)
    for c in signals.values():
        _snr.resolve(c, arguments.ebn0, arguments.esn0)
    _check_outputs(arguments)
    seed = None if arguments.seed is None else _checks.seed(arguments.seed, "--seed")
    block = _checks.integer(arguments.block, "--block", 1)
    # Numba takes a while to import, so mistakes are caught first.
    from fastinfer.cli._code_argument import parse_code
    from fastinfer.montecarlo import curves

    settings = functools.partial(
        curves.check_settings,
        channel=curves.parse_channel(arguments.channel, block),
        method=arguments.method,
        device=arguments.device,
        precision=arguments.precision,
        symbols=arguments.symbols,
        max_symbols=arguments.max_symbols,
        confidence=arguments.confidence,
    )
    job = {}
    code_for = None if arguments.code is None else parse_code(arguments.code)
    for name, c in signals.items():
        code = code_for(c.bits_per_symbol or 1) if code_for else None
        snr = _snr.resolve(c, arguments.ebn0, arguments.esn0, code.rate if code else 1.0)
        for rule in arguments.rule:
            title = f"{name} {rule.upper()}" if len(arguments.rule) > 1 else name
            job[title] = curves.make_curve(c, snr, settings(rule=rule, code=code))
    with _cluster(arguments.scheduler) as client:
        found = curves.simulate_curves(
            list(job.values()),
            rng=seed,
            workers=arguments.workers,
            executor=client,
            checkpoint=arguments.checkpoint,
            progress=None,
        )
    results = dict(zip(job, found, strict=True))
    axis = "ebn0_db" if arguments.esn0 is None else "esn0_db"
    reports = [_report(title, job[title], results[title], axis) for title in job]
    try:  # the results are saved first, and are still shown if that fails
        if arguments.output and arguments.output.suffix.lower() == ".json":
            curves.save_curves(arguments.output, results)
        elif arguments.output:
            _ser_report.write_csv(arguments.output, reports)
    finally:
        print(*(_ser_report.table(report, axis) for report in reports), sep="\n\n", flush=True)
    for title, curve in job.items():
        if message := curves.shortfall(results[title], curve.link.settings):
            print(
                f"fastinfer: {title}: {message}; see --max-symbols",
                file=sys.stderr,
            )
    if arguments.plot:
        _ser_report.write_plot(arguments.plot, reports, axis)


def _report(title: str, curve: "Curve", result: "Simulation", axis: str) -> CurveReport:
    link = curve.link
    size, dimensions = link.c.coordinates.shape
    description = f"{size} points in {dimensions}-D, {link.settings.channel or 'AWGN'}"
    if link.settings.code is not None:
        description += f", {link.settings.code}"
    exact = link.exact_rates(**{axis: getattr(result, axis)})
    return CurveReport(title, description, result, exact, link.exact_rates)


def _constellations(arguments: argparse.Namespace) -> dict[str, Constellation]:
    signals = dict(map(parse_constellation, arguments.names))
    for path in arguments.points:
        title = str(path) if path.name in signals else path.name
        # A name that is not UTF-8 could be written to no file and no figure.
        signals[os.fsencode(title).decode(errors="replace")] = read_points(path)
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
