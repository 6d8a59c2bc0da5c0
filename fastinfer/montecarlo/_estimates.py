"""Estimates with confidence limits, and where a curve of them crosses a level."""

import math

import numpy as np

from fastinfer import _checks
from fastinfer._checks import Array
from fastinfer._results import Result


class Estimates(Result):
    """Estimated values, each with its confidence interval.

    Attributes
    ----------
    value : ndarray
        The estimates.
    low, high : ndarray
        Their lower and upper confidence limits, of the same shape.

    Examples
    --------
    >>> from fastinfer.constellations import psk
    >>> from fastinfer.montecarlo import simulate
    >>> x = simulate(psk(2), ebn0_db=range(12), rng=1).crossing("ber", 1e-3)
    >>> print(f"{x.value:.1f} dB", x.low < x.value < x.high)
    6.8 dB True
    """

    value: Array
    low: Array
    high: Array


def crossing(x: Array, curves: Estimates, level: float, *, is_rate: bool) -> Estimates:
    """Return the least x at which each curve, along axis 0, crosses `level`.

    The limits are the ends of the stretch around it over which the intervals hold the level.
    """
    order = [k for k in np.argsort(x, kind="stable") if math.isfinite(x[k])]
    bands = np.stack([curves.value, curves.low, curves.high])[:, order]
    if is_rate:
        level = _checks.number(level, "level", above=0, at_most=1)
        # Zero has no logarithm. Its upper limit stands in, which errs towards the higher rate. If
        # that is over the level, the point could lie on either side, and is left out as NaN.
        stand_ins = np.where(bands[2] <= level, bands[2], np.nan)
        bands[0] = np.where(bands[0] > 0, bands[0], stand_ins)
        with np.errstate(divide="ignore"):
            heights = np.log(bands) - np.log(level)
    else:
        heights = bands - _checks.number(level, "level")
    found, positions = np.empty((3, *heights.shape[2:])), x[order]
    for index in np.ndindex(heights.shape[2:]):
        own = heights[:, :, *index]
        known = ~np.isnan(own[0])
        found[:, *index] = _first_zero(positions[known].tolist(), own[:, known])
    return Estimates(*found)


def _first_zero(x: list[float], heights: Array) -> tuple[float, float, float]:
    """Return the first zero of a curve, and its limits. The rows are the curve, low and high."""
    changes = np.flatnonzero(np.diff(np.sign(heights[0])))
    if not len(changes):
        return math.nan, math.nan, math.nan
    at = int(changes[0])
    is_falling = heights[0, at] > heights[0, at + 1]
    value, low, high = (heights if is_falling else -heights[[0, 2, 1]]).tolist()
    clearly_above = [k for k in range(at + 1) if low[k] >= 0]
    clearly_below = [k for k in range(at + 1, len(x)) if high[k] <= 0]
    return (
        _zero_after(x, value, at),
        _zero_after(x, low, clearly_above[-1]) if clearly_above else -math.inf,
        _zero_after(x, high, clearly_below[0] - 1) if clearly_below else math.inf,
    )


def _zero_after(x: list[float], heights: list[float], k: int) -> float:
    """Interpolate between point k, at or above zero, and the next. Either may be infinite."""
    share = 1 / (1 - heights[k + 1] / heights[k]) if heights[k] else 0.0
    return x[k] + share * (x[k + 1] - x[k])
