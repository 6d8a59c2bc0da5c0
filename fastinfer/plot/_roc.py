"""The picture of an ROC."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks
from fastinfer._checks import Array, Rng
from fastinfer.plot._axes import axes, literal
from fastinfer.roc import ROCAccumulator, ROCBand, roc_band, roc_curve
from fastinfer.theory import detection_probability

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_RESOLUTION = 2000  # steps along each axis below which points cannot be told apart
_LOWEST_THEORY = 1e-6


def roc(
    y_true: ArrayLike | ROCBand | ROCAccumulator | None = None,
    y_score: ArrayLike | None = None,
    *,
    band: bool | ROCBand = False,
    snr_db: float | None = None,
    log_fpr: bool = False,
    label: str | None = None,
    pos_label: Any = None,
    rng: Rng = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw the ROC of labels and scores, or a `ROCBand`, an accumulator or a `roc_curve` result.

    `band` adds a bootstrap band: True, or one from `roc_band`. `snr_db` adds the theoretical curve
    of a known signal in Gaussian noise. `log_fpr` makes the false-alarm axis logarithmic.
    """
    _checks.choice(log_fpr, "log_fpr", (False, True))
    if not isinstance(band, ROCBand) and _checks.choice(band, "band", (False, True)):
        if y_score is None or y_true is None or isinstance(y_true, ROCBand | ROCAccumulator):
            raise ValueError("band=True needs y_true and y_score")
        band = roc_band(y_true, y_score, pos_label=pos_label, rng=rng)
    if isinstance(y_true, ROCBand):
        band = y_true
    curve = None if y_true is None and snr_db is not None else _curve(y_true, y_score, pos_label)
    lowest = _LOWEST_THEORY if curve is None else curve[0][curve[0] > 0].min(initial=0.1)
    rates = np.union1d(np.geomspace(min(lowest, 1e-3), 1, 200), np.linspace(0, 1, 201))
    theory = None
    if snr_db is not None:
        theory = detection_probability(rates, snr_db=_checks.number(snr_db, "snr_db"))

    ax = axes(ax)
    if log_fpr:
        ax.set_xscale("log")
        lowest = min(lowest, ax.get_xlim()[0]) if ax.lines else lowest
    if not any(line.get_gid() == "chance" for line in ax.lines):
        diagonal = np.append(0, np.geomspace(1e-12, 1, 400))
        ax.plot(diagonal, diagonal, ":", color="0.6", linewidth=1, gid="chance")
    if curve is not None:
        name = "measured" if label is None else literal(label)
        area = y_true.auc if isinstance(y_true, ROCBand) else np.trapezoid(curve[1], curve[0])
        (line,) = ax.plot(*_visible(*curve, rates), label=f"{name} (AUC {area:.3f})")
        if isinstance(band, ROCBand):
            ax.fill_between(band.fpr, band.low, band.high, color=line.get_color(), alpha=0.2, lw=0)
    if theory is not None:
        colour = None if curve is None else "0.15"
        ax.plot(rates, theory, "--", color=colour, linewidth=1.1, label=f"theory, {snr_db:g} dB")
    ax.set(xlabel="False-alarm probability", ylabel="Detection probability")
    ax.set(xlim=(lowest, 1) if log_fpr else (-0.01, 1.01), ylim=(-0.01, 1.01))
    ax.legend(loc="upper left" if log_fpr else "lower right")
    return ax


def _curve(source: Any, y_score: ArrayLike | None, pos_label: Any) -> tuple[Array, Array]:
    if y_score is not None:
        return roc_curve(source, y_score, pos_label=pos_label)[:2]
    if isinstance(source, ROCBand):
        return source.fpr, source.tpr
    if isinstance(source, ROCAccumulator):
        return source.curve()[:2]
    if not isinstance(source, tuple) or len(source) not in (2, 3):
        raise TypeError(
            "give y_true and y_score, or a ROCBand, a ROCAccumulator or the tuple from roc_curve, "
            f"not {type(source).__name__} alone"
        )
    fpr, tpr = _checks.array(source[0], "fpr", ndim=1), _checks.array(source[1], "tpr", ndim=1)
    _checks.same_length(fpr=fpr, tpr=tpr)
    return fpr, tpr


def _visible(fpr: Array, tpr: Array, rates: Array) -> tuple[Array, Array]:
    """Thin a long curve, and add points at `rates` so that ties bend rightly on a log axis."""
    if len(fpr) > 10 * _RESOLUTION:
        steps = np.linspace(0, 1, _RESOLUTION)
        marks = np.append(steps, np.geomspace(rates[1], 1, _RESOLUTION))
        after = np.append(fpr.searchsorted(marks), tpr.searchsorted(steps))
        kept = np.unique(np.clip([*after, *after - 1, len(fpr)], 0, len(fpr) - 1))
        fpr, tpr = fpr[kept], tpr[kept]
    extra = np.setdiff1d(rates[(fpr[0] < rates) & (rates < fpr[-1])], fpr)
    places = fpr.searchsorted(extra)
    return np.insert(fpr, places, extra), np.insert(tpr, places, np.interp(extra, fpr, tpr))
