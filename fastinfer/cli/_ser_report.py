"""Show the curves of ``fastinfer ser`` as a table, a CSV file or a plot."""

import csv
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastinfer import _extras, _files
from fastinfer._checks import Array
from fastinfer.cli import _outputs

if TYPE_CHECKING:
    from fastinfer.montecarlo import Simulation
    from fastinfer.theory import ErrorRates


_MARKERS = "osD^vP<>"
_EXACT_POINTS = 60  # enough for a smooth line


class CurveReport(NamedTuple):
    """What is shown of one curve."""

    title: str
    description: str
    simulated: "Simulation"
    exact: "ErrorRates | None"  # at the simulated SNRs
    exact_at: Callable[..., "ErrorRates | None"]  # at any `ebn0_db` or `esn0_db`


def table(curve: CurveReport, axis: str) -> str:
    """Lay out a row for each SNR. `axis` is "ebn0_db" or "esn0_db"."""
    r, exact = curve.simulated, curve.exact
    heading = "Eb/N0 dB" if axis == "ebn0_db" else "Es/N0 dB"
    columns = [(heading, [f"{x:g}" for x in getattr(r, axis)])]
    for rate in _rates([curve]):
        intervals = [f"{low:.3e} - {high:.3e}" for low, high in getattr(r, f"{rate}_interval")]
        columns.append((rate.upper(), _scientific(getattr(r, rate))))
        if exact:
            columns.append(("exact", _scientific(getattr(exact, rate))))
        columns.append((f"{100 * r.confidence:g}% interval", intervals))
    if r.frames is None:
        columns += [("symbols", _counts(r.symbols)), ("method", r.method.tolist())]
    else:
        columns += [("frames", _counts(r.frames)), ("wrong", _counts(r.frame_errors))]
    widths = [max(map(len, [name, *cells])) for name, cells in columns]
    rows = zip(*([name, *cells] for name, cells in columns), strict=True)
    lines = ["  ".join(map(str.rjust, row, widths)) for row in rows]
    return "\n".join([f"{curve.title}: {curve.description}, seed {r.seed}", *lines])


def _rates(curves: Sequence[CurveReport]) -> list[str]:
    """Return the rates that at least one of the curves has."""
    return [
        rate
        for rate in ("fer", "ser", "ber")
        if any(getattr(curve.simulated, rate) is not None for curve in curves)
    ]


def _counts(values: Any) -> list[str]:
    return [f"{value:,}" for value in values]


def _scientific(values: Array) -> list[str]:
    return [f"{value:.3e}" for value in values]


def write_csv(path: Path, curves: Sequence[CurveReport]) -> None:
    """Write a row for each SNR of each curve, under one header."""
    with _files.replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        for curve in curves:
            columns = curve.simulated.to_dict()
            size = len(curve.simulated.ebn0_db)
            for rate in "ser", "ber":
                exact = getattr(curve.exact, rate, None)
                columns[f"{rate}_exact"] = [None] * size if exact is None else exact.tolist()
            # A file's name must not become a spreadsheet's formula.
            is_formula = curve.title.lstrip().startswith(tuple("=+-@"))
            columns["constellation"] = [f"'{curve.title}" if is_formula else curve.title] * size
            if curve is curves[0]:
                writer.writerow(columns)
            writer.writerows(zip(*columns.values(), strict=True))


def write_plot(path: Path, curves: Sequence[CurveReport], axis: str) -> None:
    """Draw the SER or FER beside the BER, with the exact curves on a finer grid of SNRs."""
    from fastinfer import plot

    rates = _rates(curves)
    pyplot = _extras.require("matplotlib.pyplot", "plot")
    size = 4.6 * len(rates) + 0.4, 4.0  # inches
    figure, axes = pyplot.subplots(1, len(rates), figsize=size, layout="constrained", squeeze=False)
    for index, curve in enumerate(curves):
        levels = getattr(curve.simulated, axis)
        fine_levels = np.linspace(levels.min(), levels.max(), _EXACT_POINTS)
        exact = curve.exact_at(**{axis: fine_levels}) if curve.exact else None
        for rate, ax in zip(rates, axes[0], strict=True):
            if getattr(curve.simulated, rate) is not None:
                style = {"color": f"C{index}", "marker": _MARKERS[index % len(_MARKERS)]}
                plot.error_rates(
                    curve.simulated,
                    exact=exact,
                    rate=rate,
                    snr=axis,
                    label=curve.title,
                    ax=ax,
                    **style,
                )
    _outputs.save_plot(figure, path)
    pyplot.close(figure)
