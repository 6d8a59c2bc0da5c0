"""Results that hold a threshold, which must select the same scores when it is used or printed."""

import dataclasses
import math
from typing import Any

import numpy as np

from fastinfer._results import Result

# No score reaches NaN. It is the only threshold that rejects a score of +inf.
REJECT_INFINITY = math.nan


class OperatingPoint(Result):
    """A threshold and its rates, from `neyman_pearson`.

    Points are equal if their thresholds and rates are.

    Attributes
    ----------
    threshold : float
        A score at or above it is positive. It is NaN, which no score reaches, where scores of
        +inf must be rejected.
    pfa : float
        The probability of false alarm: the share of the given negatives that reach the threshold.
    pd : float
        The probability of detection: the share of the given positives that do. NaN if none were
        given.
    pfa_interval, pd_interval : tuple of two floats, or None
        Clopper and Pearson's limits on the true rates at this threshold. None for weighted scores.

    Examples
    --------
    >>> from fastinfer.roc import neyman_pearson
    >>> point = neyman_pearson([0, 0, 1, 1], [1, 4, 3, 8], pfa=0)
    >>> point.threshold, point.pfa, point.pd
    (5, 0.0, 0.5)
    >>> [round(limit, 3) for limit in point.pfa_interval]
    [0.0, 0.842]
    """

    threshold: float
    pfa: float
    pd: float
    _: dataclasses.KW_ONLY
    pfa_interval: tuple[float, float] | None = None
    pd_interval: tuple[float, float] | None = None

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, OperatingPoint) or type(other) is not type(self):
            return NotImplemented
        names = (name for name in self._fields() if not name.endswith("_interval"))
        pairs = ((getattr(self, name), getattr(other, name)) for name in names)
        return all(a == b or (a != a and b != b) for a, b in pairs)

    def __repr__(self) -> str:
        return _with_exact_threshold(self)


class CheapestPoint(OperatingPoint):
    """An operating point with its expected cost, from `cheapest_point`.

    Attributes
    ----------
    threshold : float
        A score at or above it is positive. It is NaN, which no score reaches, where scores of
        +inf must be rejected.
    pfa : float
        The probability of false alarm: the share of the given negatives that reach the threshold.
    pd : float
        The probability of detection: the share of the given positives that do.
    pfa_interval, pd_interval : None
        There are none, since the point was picked for its luck on these samples.
    risk : float
        The Bayes risk: the expected cost of a decision.

    Examples
    --------
    >>> from fastinfer.roc import cheapest_point
    >>> cheapest_point([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8]).risk
    0.25
    """

    risk: float


class EqualErrorRate(Result):
    """Where misses are as frequent as false alarms, from `equal_error_rate`.

    Attributes
    ----------
    rate : float
        The false-alarm rate, and the miss rate, where the ROC makes the two equal.
    threshold : float
        The threshold whose two rates are closest. A score at or above it is positive.

    Examples
    --------
    >>> from fastinfer.roc import equal_error_rate
    >>> equal_error_rate([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8])
    EqualErrorRate(
        rate=0.5,
        threshold=0.4,
    )
    """

    rate: float
    threshold: float

    def __repr__(self) -> str:
        return _with_exact_threshold(self)


def as_threshold(score: Any) -> Any:
    """Return a score as the Python number that equals it, if there is one."""
    if isinstance(score, np.bool_):
        return int(score)
    return score.item() if isinstance(score, np.generic) else score


def _with_exact_threshold(result: Result) -> str:
    """Print a result; a rounded threshold would select other scores."""

    def show(name: str, value: Any) -> str:
        if isinstance(value, tuple):
            return f"({value[0]:.6g}, {value[1]:.6g})"
        return str(value) if name == "threshold" else f"{value:.6g}"

    fields = result._fields().items()
    lines = [f"    {name}={show(name, value)},\n" for name, value in fields if value is not None]
    return f"{type(result).__name__}(\n{''.join(lines)})"
