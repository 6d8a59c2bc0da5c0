"""ROC.

Samples hold up to ten million Gaussian scores, 30% of them positive. NumPy sorts each class and
searches one in the other. scors is a Rust library.
"""

import itertools
import os
from functools import partial

import numpy as np
import scors
from sklearn import metrics

from bench.registry import Match, Rival, case, close, if_installed
from fastinfer import roc
from fastinfer.reference import roc as reference

FEW_RESAMPLES = 20
SLOW_LIMIT = 1_000_000  # scores; past this, the slow rivals are left out


def _sample(scores, dtype="float64", share=0.3):
    """Return labels, scores and weights."""
    rng = np.random.default_rng(0)
    y = rng.random(scores) < share
    y[:4] = False, True, False, True
    return y, (rng.standard_normal(scores) + y).astype(dtype), rng.random(scores).astype(dtype)


def _area(*arrays, max_fpr=None):
    def ours(y, values, weights=None, workers=1):
        return roc.roc_auc_score(y, values, sample_weight=weights, max_fpr=max_fpr, workers=workers)

    def by_numpy(y, values, weights=None):
        return reference.auc(y.astype(bool, copy=False), values, weights, max_fpr or 1)

    def by_sklearn(y, values, weights=None):
        return metrics.roc_auc_score(y, values, sample_weight=weights, max_fpr=max_fpr)

    def by_scors(y, values, weights=None):
        return scors.roc_auc(y, values, weights=weights, max_fpr=max_fpr)

    count = len(arrays[0])
    rivals = {
        "NumPy": by_numpy if count <= SLOW_LIMIT or len(arrays) == 2 else None,
        "scikit-learn": by_sklearn if count <= SLOW_LIMIT else None,
        "scors": by_scors,
    }
    sort = "np.sort", Rival(np.sort, arrays[1:2])
    return Match(ours, arrays, rivals, limit=sort, threaded=count >= SLOW_LIMIT)


@case(
    "AUC",
    "score",
    sizes=[1000, 10**5, 10**6, 10**7, (10**5, "float32")],
    survey=(101, 300_007),
    headline=10**7,
)
def auc(scores, dtype="float64"):
    return _area(*_sample(scores, dtype)[:2])


@case("Weighted AUC", "score", sizes=[1000, 10**5, 10**7], survey=(101, 200_003))
def weighted_auc(scores):
    return _area(*_sample(scores))


@case("Partial AUC", "score", sizes=[10**4, 10**6], survey=(101, 200_003))
def partial_auc(scores):
    """Up to a false-positive rate of 0.1."""
    return _area(*_sample(scores)[:2], max_fpr=0.1)


@case("roc_auc_score, integer labels", "score", survey=(101, 300_007), kind="integers")
@case("roc_auc_score, many ties", "score", survey=(101, 200_003), kind="ties")
@case("roc_auc_score, sorted scores", "score", survey=(101, 300_007), kind="sorted")
@case("roc_auc_score, one positive in 1,000", "score", survey=(101, 200_003), kind="rare")
def unusual_auc(scores, kind):
    y, values, _ = _sample(scores, share=0.001 if kind == "rare" else 0.3)
    if kind == "integers":
        y = y.astype(int)
    elif kind == "ties":
        values = values.round(1)
    elif kind == "sorted":
        y, values = y[values.argsort()], np.sort(values)
    return _area(y, values)


@case("roc_auc_score, text labels", "score", survey=(101, 100_003))
def text_auc(scores):
    y, values, _ = _sample(scores)
    return Match(
        partial(roc.roc_auc_score, pos_label="sick", workers=1),
        [np.array(["well", "sick"], object)[y.astype(int)], values],
        {"scors": lambda labels, values: scors.roc_auc(labels == "sick", values)},
    )


@case("roc_auc_score, one against the rest", "score", survey=(101, 50_021), scheme="ovr")
@case("roc_auc_score, one against one", "score", survey=(101, 50_021), scheme="ovo")
def multiclass_auc(scores, scheme):
    rng = np.random.default_rng(0)
    arrays = rng.permutation(scores) % 4, rng.dirichlet(np.ones(4), scores)

    def plain(y, table):
        if scheme == "ovr":
            return np.mean([reference.auc(y == k, table[:, k]) for k in range(4)])
        pairs = [(j, (y == j) | (y == k)) for j, k in itertools.permutations(range(4), 2)]
        return np.mean([reference.auc(y[rows] == j, table[rows, j]) for j, rows in pairs])

    ours = partial(roc.roc_auc_score, multi_class=scheme, workers=1)
    return Match(ours, arrays, {"NumPy": plain})


@case("Average precision", "score", sizes=[10**4, 10**6], survey=(101, 200_003))
def average_precision(scores):
    rivals = {
        "NumPy": reference.average_precision,
        "scikit-learn": metrics.average_precision_score,
        "scors": scors.average_precision,
    }
    ours = partial(roc.average_precision_score, workers=1)
    return Match(ours, _sample(scores)[:2], rivals, threaded=scores >= SLOW_LIMIT)


def _polars(y, values, groups):
    os.environ.setdefault("POLARS_MAX_THREADS", "1")
    import polars as pl

    frame = pl.DataFrame({"y": y, "score": values, "group": groups})
    n1 = pl.col("y").sum().cast(pl.Float64)
    u = pl.col("score").rank().filter(pl.col("y")).sum() - n1 * (n1 + 1) / 2
    auc = (u / (n1 * (pl.len() - n1))).alias("auc")
    return Rival(lambda: frame.group_by("group").agg(auc).sort("group")["auc"].to_numpy())


@case("AUC by group", "score", sizes=[10**4, 10**6], survey=(101, 100_003))
def groups(scores):
    """Groups of about 20 scores, in no order."""
    arrays = *_sample(scores)[:2], np.random.default_rng(1).integers(scores // 20, size=scores)
    rivals = {"NumPy": reference.auc_by_group, "polars": if_installed(_polars, *arrays)}
    return Match(lambda y, s, g: roc.roc_auc_score(y, s, groups=g, workers=1), arrays, rivals)


@case("roc_auc_score, 20 columns", "row", survey=(101, 10_007))
def columns(rows):
    y, table = _sample(rows)[0], _sample(20 * rows)[1].reshape(rows, 20)
    rivals = {"NumPy": lambda y, table: [reference.auc(y, values) for values in table.T]}
    return Match(partial(roc.roc_auc_score, average=None, workers=1), [y, table], rivals)


@case("precision_recall_curve", "score", survey=(101, 200_003), name="precision_recall_curve")
@case("det_curve", "score", survey=(101, 200_003), name="det_curve")
def other_curves(scores, name):
    def agree(ours, theirs):
        close()(np.concatenate(ours), np.concatenate(theirs))

    rivals = {"NumPy": getattr(reference, name), "scikit-learn": getattr(metrics, name)}
    return Match(partial(getattr(roc, name), workers=1), _sample(scores)[:2], rivals, agree)


@case("equal_error_rate", "score", survey=(101, 200_003))
def equal_error_rate(scores):
    def ours(y, values):
        return roc.equal_error_rate(y, values, workers=1).rate

    return Match(ours, _sample(scores)[:2], {"NumPy": reference.equal_error_rate})


@case("ROC curve", "score", sizes=[10**4, 5 * 10**6], survey=(101, 200_003))
def curve(scores):
    """Every operating point is kept."""
    y, values, _ = _sample(scores)
    by_sklearn = partial(metrics.roc_curve, drop_intermediate=False)
    return Match(
        partial(roc.roc_curve, workers=1),
        [y, values],
        {"NumPy": reference.roc_curve, "scikit-learn": by_sklearn},
        limit=("np.sort", Rival(np.sort, [values])),
        threaded=True,
    )


@case("roc_curve, corners only", "score", survey=(101, 100_003))
def corners(scores):
    ours = partial(roc.roc_curve, drop_intermediate=True, workers=1)
    return Match(ours, _sample(scores)[:2], {"scikit-learn": metrics.roc_curve})


@case("AUC interval", "score", sizes=[1000, 10**6], survey=(101, 200_003))
def delong(scores):
    arrays = _sample(scores)[:2]

    def ours(y, values, workers=1):
        result = roc.auc_interval(y, values, workers=workers)
        return result.auc, result.variance

    alone = "the AUC alone", Rival(partial(roc.roc_auc_score, workers=1), arrays)
    rivals, threaded = {"NumPy": reference.delong}, scores >= SLOW_LIMIT
    return Match(ours, arrays, rivals, close(1e-7, 0), limit=alone, threaded=threaded)


@case("Paired test", "score", sizes=[10**4, 10**6], survey=(101, 100_003))
def paired_test(scores):
    y, values, noise = _sample(scores)

    def ours(*arrays, workers=1):
        result = roc.compare_auc(*arrays, workers=workers)
        return result.difference, result.variance

    arrays = y, values, values + 3 * noise
    return Match(ours, arrays, {"NumPy": reference.delong}, close(1e-7, 0), threaded=True)


@case("Bootstrap band", "resample", sizes=[1000, 10**5], survey=(101, 3001))
def bootstrap(scores):
    """1,000 resampled curves. The rivals resample the scores in a loop, and are given fewer."""
    arrays = _sample(scores)[:2]
    rates = roc.roc_band(*arrays, resamples=1).fpr

    def by_numpy(y, values):
        return reference.bootstrap(y, values, rates, FEW_RESAMPLES, np.random.default_rng(0))

    def by_sklearn(y, values):
        draws = np.random.default_rng(0).integers(scores, size=(FEW_RESAMPLES, scores))
        return [np.interp(rates, *metrics.roc_curve(y[rows], values[rows])[:2]) for rows in draws]

    def agree(band, curves):
        assert np.mean((band.low <= curves) & (curves <= band.high)) > 0.88
        assert 3 < np.mean(band.high - band.low) / np.std(curves, axis=0).mean() < 5

    rivals = {
        "NumPy": Rival(by_numpy, arrays, FEW_RESAMPLES),
        "scikit-learn": Rival(by_sklearn, arrays, FEW_RESAMPLES),
    }
    ours = partial(roc.roc_band, method="bootstrap", rng=0, workers=1)
    return Match(ours, arrays, rivals, agree, items=1000)


@case("roc_band, Bayesian", "resample", survey=(101, 3001))
def bayesian_band(scores):
    arrays = _sample(scores)[:2]
    rates = roc.roc_band(*arrays, resamples=1).fpr

    def by_numpy(y, values):
        rng, sides = np.random.default_rng(0), [(0, -1), (-1, 0)]
        return [reference.bootstrap(y, values, rates, FEW_RESAMPLES, rng, ends) for ends in sides]

    def agree(band, curves):
        assert np.mean(band.low <= curves[0]) > 0.9 < np.mean(curves[1] <= band.high)

    rivals = {"NumPy": Rival(by_numpy, arrays, FEW_RESAMPLES)}
    return Match(partial(roc.roc_band, rng=0, workers=1), arrays, rivals, agree, items=1000)


@case("Neyman-Pearson threshold", "score", sizes=[10**4, 10**6], survey=(101, 500_009))
def neyman_pearson(scores):
    def ours(y, values):
        point = roc.neyman_pearson(y, values, pfa=0.01)
        return point.pfa, point.pd

    return Match(ours, _sample(scores)[:2], {"NumPy": partial(reference.neyman_pearson, pfa=0.01)})


@case("cheapest_point", "score", survey=(101, 200_003))
def cheapest_point(scores):
    def ours(y, values):
        return roc.cheapest_point(y, values, workers=1).risk

    def plain(y, values):
        fpr, tpr, _ = reference.roc_curve(y, values)
        return np.min(fpr + y.mean() * (1 - tpr - fpr))

    return Match(ours, _sample(scores)[:2], {"NumPy": plain})


@case("ROC of a stream", "score", sizes=[10**5, 2 * 10**6], survey=(101, 300_007))
def accumulator(scores):
    """One batch, at 1,000 thresholds."""
    thresholds = np.linspace(-3, 4, 1000)
    edges = np.append(thresholds, np.inf)

    def ours(y, values, workers=1):
        fpr, tpr, _ = roc.ROCAccumulator(thresholds).update(y, values, workers=workers).curve()
        return fpr[1000:0:-1], tpr[1000:0:-1]

    def histograms(y, values):
        sides = values[~y], values[y]
        return [np.histogram(side, edges)[0][::-1].cumsum()[::-1] / len(side) for side in sides]

    rivals = {"NumPy": lambda *a: reference.rates_at(*a, thresholds), "np.histogram": histograms}
    return Match(ours, _sample(scores)[:2], rivals, threaded=True)


@case("ROCAccumulator.merge and curve", "threshold", survey=(11, 300_007))
def merge(count):
    thresholds = np.linspace(-9, 9, count)
    y, values, _ = _sample(1000)
    total, part = (roc.ROCAccumulator(thresholds).update(y, values) for _ in range(2))
    bins = thresholds.searchsorted(values, "right")
    counts = np.array([np.bincount(bins, side, count + 1) for side in (~y, y)])
    sums = counts.copy()

    def plain():
        reaching = np.add(sums, counts, out=sums)[:, ::-1].cumsum(axis=1)
        return (reaching / reaching[:, -1:])[1, :-1]

    return Match(lambda: total.merge(part).curve()[1][1:], rivals={"NumPy": plain})
