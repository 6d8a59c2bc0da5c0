"""The ROC by sorting each class and searching one in the other. `y` is True for the positives.

NumPy sorts values several times faster than it finds their order, so only weights and pairs of
scores take an `argsort`. `compress` is faster than a boolean index.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def sorted_classes(y: Array, scores: Array) -> tuple[Array, Array]:
    """The negatives' scores and the positives', each rising."""
    negatives, positives = scores.compress(~y), scores.compress(y)
    negatives.sort()
    positives.sort()
    return negatives, positives


def auc(y: Array, scores: Array, weights: Array | None = None, max_fpr: float = 1.0) -> float:
    """The share of pairs in the right order; up to `max_fpr`, standardised as by McClish (1989)."""
    if weights is not None:
        fpr, tpr, _ = roc_curve(y, scores, weights)
        inside = fpr.searchsorted(max_fpr, "right")
        ends = np.append(tpr[:inside], np.interp(max_fpr, fpr, tpr))
        area = np.trapezoid(ends, np.append(fpr[:inside], max_fpr))
    else:
        negatives, positives = sorted_classes(y, scores)
        n0, n1 = len(negatives), len(positives)
        if max_fpr == 1:
            return int(_twice_below(negatives, positives).sum()) / (2 * n0 * n1)
        # The negatives above the cut count whole. Those tied with it lie on a sloping segment.
        cut = negatives[-1 - int(max_fpr * n0)]
        (fp_to, fp_from), (tp_to, tp_from) = (
            (len(x) - x.searchsorted(cut), len(x) - x.searchsorted(cut, "right"))
            for x in (negatives, positives)
        )
        whole = fp_from * n1 - _twice_below(positives, negatives[n0 - fp_from :]).sum() / 2
        width = max_fpr * n0 - fp_from
        rise = (tp_to - tp_from) * width / (fp_to - fp_from)
        area = (whole + width * (tp_from + rise / 2)) / (n0 * n1)
    chance = max_fpr**2 / 2
    return float(1 + (area - chance) / (max_fpr - chance)) / 2


def auc_by_group(y: Array, scores: Array, groups: Array) -> Array:
    """The AUC of each group, from the sum of its positives' ranks; NaN with one class."""
    _, ranks = np.unique(scores, return_inverse=True)
    _, codes = np.unique(groups, return_inverse=True)
    negatives, positives = sorted_classes(y, codes * len(y) + ranks)
    n0, n1 = np.bincount(2 * codes + y, minlength=2 * codes.max() + 2).reshape(-1, 2).T
    twice_u = np.bincount(positives // len(y), _twice_below(negatives, positives), len(n0))
    with np.errstate(invalid="ignore"):
        return np.asarray((twice_u / 2 - n1 * (n0.cumsum() - n0)) / (n0 * n1))


def average_precision(y: Array, scores: Array, weights: Array | None = None) -> float:
    """The mean, over the positives, of the precision at their score."""
    if weights is not None:
        fp, tp, _ = counts(y, scores, weights)
        return float(np.diff(tp) @ (tp[1:] / (tp[1:] + fp[1:])) / tp[-1])
    negatives, positives = sorted_classes(y, scores)
    tp = len(positives) - positives.searchsorted(positives)
    fp = len(negatives) - negatives.searchsorted(positives)
    return float(np.mean(tp / (tp + fp)))


def counts(y: Array, scores: Array, weights: Array | None = None) -> tuple[Array, Array, Array]:
    """The false and true positives at infinity and at each distinct score, and those thresholds."""
    if weights is None:
        rising = np.sort(scores)
        starts = np.flatnonzero(np.append(True, rising[1:] != rising[:-1]))
        levels = rising[starts]
        places = levels.searchsorted(np.sort(scores.compress(y)))
        tp = np.bincount(places, minlength=len(levels))[::-1].cumsum()
        fp, thresholds = len(y) - starts[::-1] - tp, levels[::-1]
    else:
        order = np.argsort(scores)[::-1]
        if not weights.all():
            order = order.compress(weights[order] > 0)
        y, scores, weights = y[order], scores[order], weights[order]
        ends = np.flatnonzero(np.append(scores[1:] != scores[:-1], True))
        fp, tp, thresholds = (
            (weights * ~y).cumsum()[ends],
            (weights * y).cumsum()[ends],
            scores[ends],
        )
    return np.append(0, fp), np.append(0, tp), np.append(np.inf, thresholds)


def roc_curve(y: Array, scores: Array, weights: Array | None = None) -> tuple[Array, Array, Array]:
    """The false- and true-positive rates at each distinct score, and those thresholds."""
    fp, tp, thresholds = counts(y, scores, weights)
    return fp / fp[-1], tp / tp[-1], thresholds


def precision_recall_curve(y: Array, scores: Array) -> tuple[Array, Array, Array]:
    """The precision and the recall at rising thresholds, and then 1 and 0."""
    fp, tp, thresholds = (values[:0:-1] for values in counts(y, scores))
    return np.append(tp / (tp + fp), 1), np.append(tp / tp[0], 0), thresholds


def det_curve(y: Array, scores: Array) -> tuple[Array, Array, Array]:
    """The false-positive and false-negative rates, from no misses to no false alarms."""
    fpr, tpr, thresholds = roc_curve(y, scores)
    rows = slice(fpr.searchsorted(0, "right") - 1, tpr.searchsorted(1) + 1)
    return fpr[rows][::-1], 1 - tpr[rows][::-1], thresholds[rows][::-1]


def equal_error_rate(y: Array, scores: Array, weights: Array | None = None) -> float:
    """The false-positive rate where the curve meets FPR = 1 - TPR."""
    fpr, tpr, _ = roc_curve(y, scores, weights)
    return float(np.interp(1, fpr + tpr, fpr))


def delong(y: Array, scores: Array, other: Array | None = None) -> tuple[float, float]:
    """The AUC and its variance (DeLong et al. 1988); with `other`, those of the difference."""
    if other is None:
        v0, v1 = _placements(*sorted_classes(y, scores))
    else:
        (a0, a1), (b0, b1) = _placements_in_order(y, scores), _placements_in_order(y, other)
        v0, v1 = a0 - b0, a1 - b1
    return v1.mean(), v0.var(ddof=1) / len(v0) + v1.var(ddof=1) / len(v1)


def bootstrap(
    y: Array,
    scores: Array,
    rates: Array,
    resamples: int,
    rng: np.random.Generator,
    imagined: tuple[int, int] | None = None,
) -> Array:
    """The TPR at `rates` of curves resampled within each class, one curve a row.

    With `imagined` it is the Bayesian bootstrap, and each class gains a score: the highest (0) or
    the lowest (-1).
    """
    levels, ranks = np.unique(scores, return_inverse=True)
    steps = [len(levels) - ranks.compress(members) for members in (~y, y)]  # from the top, from 1
    n_steps = len(levels) + 2
    if imagined is not None:
        steps = [np.append(x, end % n_steps) for x, end in zip(steps, imagined, strict=True)]

    def resampled_rates(x: Array) -> Array:
        if imagined is None:
            reached = np.bincount(1 + rng.choice(x, len(x)), minlength=n_steps + 1).cumsum()
        else:
            reached = np.bincount(1 + x, rng.standard_exponential(len(x)), n_steps + 1).cumsum()
        return np.asarray(reached / reached[-1])

    curves = ([*map(resampled_rates, steps)] for _ in range(resamples))
    return np.array([np.interp(rates, fpr, tpr) for fpr, tpr in curves])


def neyman_pearson(y: Array, scores: Array, pfa: float) -> tuple[float, float]:
    """The rates at the last point of the curve whose false-positive rate is at most `pfa`."""
    negatives, positives = scores.compress(~y), scores.compress(y)
    rejected = len(negatives) - int(pfa * len(negatives) + 1e-9)
    if rejected == 0:
        return 1.0, 1.0
    negatives.partition(rejected - 1)
    cut = negatives[rejected - 1]
    fp, tp = np.count_nonzero(negatives[rejected:] > cut), np.count_nonzero(positives > cut)
    return int(fp) / len(negatives), int(tp) / len(positives)


def rates_at(y: Array, scores: Array, thresholds: Array) -> tuple[Array, Array]:
    """The false- and true-positive rates at the thresholds."""
    fpr, tpr = ((len(x) - x.searchsorted(thresholds)) / len(x) for x in sorted_classes(y, scores))
    return fpr, tpr


def _twice_below(rising: Array, scores: Array) -> Array:
    """Twice the number of `rising` values below each score, plus the number equal to it."""
    return np.asarray(rising.searchsorted(scores) + rising.searchsorted(scores, "right"))


def _placements(negatives: Array, positives: Array) -> tuple[Array, Array]:
    """For each sorted negative and positive, the share of its pairs that are concordant."""
    v0 = 1 - _twice_below(positives, negatives) / (2 * len(positives))
    return v0, _twice_below(negatives, positives) / (2 * len(negatives))


def _placements_in_order(y: Array, scores: Array) -> tuple[Array, Array]:
    negatives, positives = scores.compress(~y), scores.compress(y)
    order0, order1 = negatives.argsort(), positives.argsort()
    v0, v1 = np.empty(len(negatives)), np.empty(len(positives))
    v0[order0], v1[order1] = _placements(negatives[order0], positives[order1])
    return v0, v1
