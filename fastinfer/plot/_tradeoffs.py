"""The pictures of precision against recall, and of misses against false alarms."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks
from fastinfer._checks import Array
from fastinfer.plot._axes import axes, literal
from fastinfer.roc import ROCAccumulator, det_curve, precision_recall_curve

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_RESOLUTION = 2000  # steps along each axis below which points cannot be told apart
_DET_TICKS = np.array([1e-9, 1e-8, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 0.01, 0.05, 0.2, 0.5, 0.8, 0.95])
_OFF_THE_AXES = 1e-15  # stands in for a rate of 0, whose normal deviate is infinite


def precision_recall(
    y_true: ArrayLike | ROCAccumulator,
    y_score: ArrayLike | None = None,
    *,
    sample_weight: ArrayLike | None = None,
    label: str | None = None,
    pos_label: Any = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw precision against recall in steps, with the average precision in the legend.

    Parameters
    ----------
    y_true : array_like, ROCAccumulator or tuple
        The labels; or, without `y_score`, an accumulator or the result of `precision_recall_curve`.
    y_score : array_like, optional
        A score for each label, higher for the positive class.
    sample_weight : array_like, optional
        A weight for each label.
    label : str, optional
        The curve's name in the legend.
    pos_label : optional
        The label of the positive class, as for `precision_recall_curve`.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.

    Examples
    --------
    >>> from fastinfer import plot
    >>> ax = plot.precision_recall([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8])
    >>> ax.get_legend_handles_labels()[1]
    ['measured (AP 0.833)']
    """
    precision, recall = _curve(precision_recall_curve, y_true, y_score, sample_weight, pos_label)
    area = (recall[:-1] - recall[1:]) @ precision[:-1]
    shown = _visible(recall, precision)
    ax = axes(ax)
    name = f"{_name(label)} (AP {area:.3f})"
    ax.plot(recall[shown], precision[shown], drawstyle="steps-post", label=name)
    ax.set(xlabel="Recall", ylabel="Precision", xlim=(-0.01, 1.01), ylim=(-0.01, 1.01))
    ax.legend(loc="lower left")
    return ax


def det(
    y_true: ArrayLike | ROCAccumulator,
    y_score: ArrayLike | None = None,
    *,
    sample_weight: ArrayLike | None = None,
    label: str | None = None,
    pos_label: Any = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw misses against false alarms on normal-deviate axes, with the equal error rate.

    Gaussian scores give a straight line.

    Parameters
    ----------
    y_true : array_like, ROCAccumulator or tuple
        The labels; or, without `y_score`, an accumulator or the result of `det_curve`.
    y_score : array_like, optional
        A score for each label, higher for the positive class.
    sample_weight : array_like, optional
        A weight for each label.
    label : str, optional
        The curve's name in the legend.
    pos_label : optional
        The label of the positive class, as for `det_curve`.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.

    Examples
    --------
    >>> from fastinfer import plot
    >>> ax = plot.det([0, 0, 0, 0, 1, 1, 1, 1], [1, 2, 3, 5, 4, 6, 7, 8])
    >>> ax.get_legend_handles_labels()[1]
    ['measured (EER 0.25)']
    """
    from scipy.special import ndtr, ndtri

    def deviate(rate: Array) -> Array:
        return np.asarray(ndtri(np.clip(rate, _OFF_THE_AXES, 1 - _OFF_THE_AXES)))

    fpr, fnr = _curve(det_curve, y_true, y_score, sample_weight, pos_label)
    equal_rate = np.interp(0, fnr - fpr, fpr)
    shown = _visible(deviate(fpr) / 8, deviate(fnr) / 8)  # the axes span about 8 deviations
    lowest = min(rates[rates > 0].min(initial=0.01) for rates in (fpr, fnr)) / 2
    ax = axes(ax)
    lowest = min(lowest, ax.get_xlim()[0]) if ax.lines else lowest
    ax.plot(fpr[shown], fnr[shown], label=f"{_name(label)} (EER {equal_rate:.3g})")
    labels = [f"{x:g}" if x >= 0.01 else f"$10^{{{np.log10(x):.0f}}}$" for x in _DET_TICKS]
    for axis, set_scale in (ax.xaxis, ax.set_xscale), (ax.yaxis, ax.set_yscale):
        set_scale("function", functions=(deviate, ndtr))
        axis.set_ticks(_DET_TICKS, labels)
    limits = max(lowest, _DET_TICKS[0]), 0.97
    ax.set(xlabel="False-alarm probability", ylabel="Miss probability", xlim=limits, ylim=limits)
    ax.legend(loc="upper right")
    return ax


def _name(label: str | None) -> str:
    return "measured" if label is None else literal(label)


def _curve(
    make: Callable[..., tuple[Array, Array, Array]],
    source: Any,
    y_score: ArrayLike | None,
    sample_weight: ArrayLike | None,
    pos_label: Any,
) -> tuple[Array, Array]:
    """Return the first two results of `make`, or of the accumulator's method of that name."""
    if y_score is not None:
        return make(source, y_score, sample_weight=sample_weight, pos_label=pos_label)[:2]
    if sample_weight is not None:
        raise ValueError("sample_weight needs y_true and y_score")
    if isinstance(source, ROCAccumulator):
        source = getattr(source, make.__name__)()
    if not isinstance(source, tuple) or len(source) not in (2, 3):
        raise TypeError(
            f"give y_true and y_score, or a ROCAccumulator or the tuple from {make.__name__}, "
            f"not {type(source).__name__} alone"
        )
    first, second = (_checks.array(values, "the curve", ndim=1) for values in source[:2])
    _checks.same_length(first=first, second=second)
    return first, second


def _visible(x: Array, y: Array) -> Array:
    """Flag the points on each side of every visible move; the axes have a length of about 1."""
    moves = (np.diff(np.floor(x * _RESOLUTION)) != 0) | (np.diff(np.floor(y * _RESOLUTION)) != 0)
    return np.asarray(np.append(True, moves) | np.append(moves, True))
