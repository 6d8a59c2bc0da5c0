"""The threshold for a limit on false alarms."""

import bisect
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks
from fastinfer.roc import _sizes
from fastinfer.roc._inputs import LabelledScores, column
from fastinfer.roc._operating_point import REJECT_INFINITY, OperatingPoint, as_threshold
from fastinfer.roc._partition import Partition

_DEFAULT_CONFIDENCE = 0.95  # of the intervals


def neyman_pearson(
    y_true: ArrayLike | None,
    y_score: ArrayLike,
    *,
    pfa: float,
    confidence: float | None = None,
    pos_label: Any = None,
) -> OperatingPoint:
    """Return the lowest threshold that keeps the false-alarm rate at or under `pfa`.

    It lies just above the (k + 1)-th greatest of the n0 negatives. Without `confidence`, k is
    floor(pfa n0), which holds for these samples but fails on new ones about half the time. With it,
    k is the greatest count with P(Binomial(n0, pfa) <= k) <= 1 - confidence.

    Parameters
    ----------
    y_true : array_like of shape (n,), or None
        The labels. Of two numbers the greater is positive; other labels need `pos_label`. For
        scores of noise alone, give None or zeros.
    y_score : array_like of shape (n,)
        Real scores, higher for a positive. Infinities are valid, and NaN is not.
    pfa : float
        The limit on the probability of false alarm, from 0 to 1.
    confidence : float, optional
        The probability that the true rate is within the limit, for independent scores of any
        distribution. It takes at least ln(1 - confidence) / ln(1 - pfa) negatives. It is also
        the level of the two intervals, which is otherwise 0.95.
    pos_label : scalar, optional
        The positive label. Given that, every other label is negative.

    Returns
    -------
    OperatingPoint
        The threshold, its rates on these samples, and intervals for the true rates.

    References
    ----------
    X. Tong, Y. Feng and J. J. Li, "Neyman-Pearson classification algorithms and NP receiver
    operating characteristics", Science Advances 4, 2018.

    Examples
    --------
    >>> from fastinfer.roc import neyman_pearson
    >>> y, scores = [0] * 100 + [1] * 100, [*range(100), *range(90, 190)]
    >>> neyman_pearson(y, scores, pfa=0.05).threshold
    95
    >>> neyman_pearson(y, scores, pfa=0.05, confidence=0.95).threshold
    99
    """
    limit = FalseAlarmLimit(pfa, confidence)
    if y_true is None:
        y_true, pos_label = np.zeros(len(column(y_score, "y_score")), bool), None
    data = LabelledScores(y_true, y_score, None, pos_label, may_lack="positives")
    partition = Partition(data, workers=1, max_single_part=_sizes.MAX_SINGLE_PART_TO_SELECT)
    n0, n1 = partition.n_negatives, partition.n_positives
    if not n1 and pos_label is not None:
        data.labels.refuse_mistyped_pos_label()
    alarms = limit.allowed_alarms(n0)
    if alarms == n0:
        return limit.point(-math.inf, n0, n1, n0, n1)
    part = next(p for p in partition.parts if p.negatives_above + p.n_negatives > alarms)
    cut = part.interruptibly(lambda p: p.cut(alarms - p.negatives_above))
    fp, tp = part.negatives_above + cut.fp_above, part.positives_above + cut.tp_above
    if (rejected := data.given_score(cut.score)) == math.inf:
        return limit.point(REJECT_INFINITY, 0, 0, n0, n1)
    threshold = _just_above(rejected)
    if data.levels is not None:  # Python's numbers mix types, so the next score may be closer
        threshold = min([threshold, *data.levels[cut.score + 1 :][:1].tolist()])
    return limit.point(threshold, fp, tp, n0, n1)


class FalseAlarmLimit:
    """The checked `pfa` and `confidence` of `neyman_pearson`."""

    def __init__(self, pfa: float, confidence: float | None) -> None:
        self.pfa = _checks.number(pfa, "pfa", at_least=0, at_most=1)
        if confidence is not None:
            confidence = _checks.number(confidence, "confidence", above=0, below=1)
            _checks.number(pfa, "pfa (with a confidence)", above=0)
        self.confidence = confidence

    def allowed_alarms(self, n: int) -> int:
        """Return how many of n negatives may reach the threshold."""
        if self.confidence is None or self.pfa == 1:
            alarms = round(self.pfa * n)  # not floor: 0.29 * 100 is just under 29
            return alarms - 1 if alarms / n > self.pfa else alarms
        from scipy.special import betaincc

        def binomial_cdf(k: int) -> float:
            return float(betaincc(k + 1, n - k, self.pfa))

        alarms = bisect.bisect_right(range(n), 1 - self.confidence, key=binomial_cdf) - 1
        if alarms < 0:
            needed = np.ceil(math.log1p(-self.confidence) / math.log1p(-self.pfa))
            raise ValueError(
                f"pfa={self.pfa:g} with confidence={self.confidence:g} needs at least "
                f"{needed:.0f} null (negative) scores, but y_true has {n}"
            )
        return alarms

    def point(self, threshold: Any, fp: int, tp: int, n0: int, n1: int) -> OperatingPoint:
        """Return the point at which `fp` of n0 negatives and `tp` of n1 positives are accepted."""
        return OperatingPoint(
            threshold,
            fp / n0,
            tp / n1 if n1 else math.nan,
            pfa_interval=self._clopper_pearson(fp, n0),
            pd_interval=self._clopper_pearson(tp, n1),
        )

    def _clopper_pearson(self, k: int, n: int) -> tuple[float, float]:
        from scipy.special import betainccinv, betaincinv

        tail = (1 - (self.confidence or _DEFAULT_CONFIDENCE)) / 2
        low = float(betaincinv(k, n - k + 1, tail)) if k else 0.0
        high = float(betainccinv(k + 1, n - k, tail)) if k < n else 1.0
        return low, high


def _just_above(score: Any) -> Any:
    """Return the next value in the score's own dtype, where a comparison will not round it back."""
    if isinstance(score, int | np.integer | np.bool_):
        return int(score) + 1
    if not isinstance(score, np.floating):
        return math.nextafter(score, math.inf)
    with np.errstate(over="ignore", under="ignore"):
        return as_threshold(np.nextafter(score, score.dtype.type(np.inf)))
