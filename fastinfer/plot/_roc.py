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
_LOWEST_THEORY_FPR = 1e-6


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
    """Draw a receiver operating characteristic, with its area in the legend.

    Parameters
    ----------
    y_true : array_like, ROCBand, ROCAccumulator or tuple, optional
        The labels; or, without `y_score`, a band, an accumulator or the result of `roc_curve`.
        Leave it out to draw only the theory of `snr_db`.
    y_score : array_like, optional
        A score for each label, higher for the positive class.
    band : bool or ROCBand, default False
        True adds a 95% band. One from `roc_band` is drawn as it is.
    snr_db : float, optional
        Adds the curve of a known signal in Gaussian noise; see
        `fastinfer.theory.detection_probability`.
    log_fpr : bool, default False
        Makes the false-alarm axis logarithmic.
    label : str, optional
        The curve's name in the legend.
    pos_label : optional
        The label of the positive class, as for `roc_curve`.
    rng : int or numpy.random.Generator, optional
        Seeds the bootstrap of ``band=True``.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.

    Examples
    --------
    >>> from fastinfer import plot
    >>> ax = plot.roc([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8])
    >>> ax.get_legend_handles_labels()[1]
    ['measured (AUC 0.750)']
    """
    _checks.choice(log_fpr, "log_fpr", (False, True))
    if not isinstance(band, ROCBand) and _checks.choice(band, "band", (False, True)):
        if y_score is None or y_true is None or isinstance(y_true, ROCBand | ROCAccumulator):
            raise ValueError("band=True needs y_true and y_score")
        band = roc_band(y_true, y_score, pos_label=pos_label, rng=rng)
    if isinstance(y_true, ROCBand):
        band = y_true
    curve, lowest_fpr = None, _LOWEST_THEORY_FPR
    if y_true is not None or snr_db is None:
        curve = _curve(y_true, y_score, pos_label)
        fpr, tpr = curve
        lowest_fpr = fpr[fpr > 0].min(initial=0.1)
    fpr_grid = np.union1d(np.geomspace(min(lowest_fpr, 1e-3), 1, 200), np.linspace(0, 1, 201))
    theory = None
    if snr_db is not None:
        theory = detection_probability(fpr_grid, snr_db=_checks.number(snr_db, "snr_db"))

    ax = axes(ax)
    if log_fpr:
        ax.set_xscale("log")
        lowest_fpr = min(lowest_fpr, ax.get_xlim()[0]) if ax.lines else lowest_fpr
    if not any(line.get_gid() == "chance" for line in ax.lines):
        diagonal = np.append(0, np.geomspace(1e-12, 1, 400))
        ax.plot(diagonal, diagonal, ":", color="0.6", linewidth=1, gid="chance")
    if curve is not None:
        name = "measured" if label is None else literal(label)
        area = y_true.auc if isinstance(y_true, ROCBand) else np.trapezoid(tpr, fpr)
        (line,) = ax.plot(*_points_to_draw(fpr, tpr, fpr_grid), label=f"{name} (AUC {area:.3f})")
        if isinstance(band, ROCBand):
            ax.fill_between(band.fpr, band.low, band.high, color=line.get_color(), alpha=0.2, lw=0)
    if theory is not None:
        colour = None if curve is None else "0.15"
        ax.plot(fpr_grid, theory, "--", color=colour, linewidth=1.1, label=f"theory, {snr_db:g} dB")
    ax.set(xlabel="False-alarm probability", ylabel="Detection probability")
    ax.set(xlim=(lowest_fpr, 1) if log_fpr else (-0.01, 1.01), ylim=(-0.01, 1.01))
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


def _points_to_draw(fpr: Array, tpr: Array, fpr_grid: Array) -> tuple[Array, Array]:
    """Thin a long curve. Add points at `fpr_grid`, as a straight segment bends on a log axis."""
    if len(fpr) > 10 * _RESOLUTION:
        steps = np.linspace(0, 1, _RESOLUTION)
        marks = np.append(steps, np.geomspace(fpr_grid[1], 1, _RESOLUTION))
        # Keep the points on both sides of each step, on a linear axis and on a logarithmic one.
        after = np.append(fpr.searchsorted(marks), tpr.searchsorted(steps))
        kept = np.unique(np.clip([*after, *after - 1, len(fpr)], 0, len(fpr) - 1))
        fpr, tpr = fpr[kept], tpr[kept]
    extra = np.setdiff1d(fpr_grid[(fpr[0] < fpr_grid) & (fpr_grid < fpr[-1])], fpr)
    places = fpr.searchsorted(extra)
    return np.insert(fpr, places, extra), np.insert(tpr, places, np.interp(extra, fpr, tpr))
