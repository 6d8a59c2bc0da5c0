import numpy as np

from bench.registry import Match, Rival, case
from fastinfer import roc
from fastinfer.reference import roc as reference

FEW_RESAMPLES = 20
SLOW_LIMIT = 1_000_000  # past this, a slow rival that no target names is left out


def _sample(scores, dtype="float64"):
    rng = np.random.default_rng(0)
    y = rng.random(scores) < 0.3
    return y, (rng.standard_normal(scores) + y).astype(dtype), rng.random(scores).astype(dtype)


def _sizes(*counts, single=()):
    return [
        {"scores": count, "dtype": dtype}
        for dtype, chosen in (("float64", counts), ("float32", single))
        for count in chosen
    ]


def _scors(y, values, **options):
    import scors

    return Rival(lambda: scors.roc_auc(y, values, **options))


def _scikit_learn(name, *arguments, **options):
    from sklearn import metrics

    return Rival(lambda: getattr(metrics, name)(*arguments, **options))


def _area_match(y, values, weights=None, max_fpr=None):
    def ours(workers):
        return roc.roc_auc_score(y, values, sample_weight=weights, max_fpr=max_fpr, workers=workers)

    peers = {"scors": lambda: _scors(y, values, weights=weights, max_fpr=max_fpr)}
    twin = None
    if len(y) <= SLOW_LIMIT:
        wide = None if weights is None else weights.astype(float)
        twin = Rival(lambda: reference.auc(y, values, wide, max_fpr or 1))
        peers["scikit-learn"] = lambda: _scikit_learn(
            "roc_auc_score", y, values, sample_weight=weights, max_fpr=max_fpr
        )
    return Match(
        len(y),
        lambda: ours(1),
        twin,
        peers,
        limit=("np.sort", Rival(lambda: np.sort(values))),
        threaded=ours if len(y) >= SLOW_LIMIT else None,
    )


@case("AUC", unit="score", sizes=_sizes(1000, 10**5, 10**6, 10**7, single=(10**5, 10**7)))
def auc(scores, dtype):
    """Gaussian scores, 30% of them positive. Input checks are included."""
    return _area_match(*_sample(scores, dtype)[:2])


@case("Weighted AUC", unit="score", sizes=_sizes(1000, 10**5, 10**7))
def weighted_auc(scores, dtype):
    return _area_match(*_sample(scores, dtype))


@case("Partial AUC", unit="score", sizes=_sizes(10**4, 10**6, 10**7))
def partial_auc(scores, dtype):
    """Up to a false-positive rate of 0.1."""
    return _area_match(*_sample(scores, dtype)[:2], max_fpr=0.1)


@case("ROC curve", unit="score", sizes=_sizes(10**4, 5 * 10**6))
def curve(scores, dtype):
    """Every operating point is kept."""
    y, values, _ = _sample(scores, dtype)
    return Match(
        scores,
        lambda: roc.roc_curve(y, values, workers=1),
        Rival(lambda: reference.roc_curve(y, values)),
        {"scikit-learn": lambda: _scikit_learn("roc_curve", y, values, drop_intermediate=False)},
        limit=("np.sort", Rival(lambda: np.sort(values))),
        threaded=lambda workers: roc.roc_curve(y, values, workers=workers),
    )


def _relatively_close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=1e-7)


@case("DeLong's interval", unit="score", sizes=_sizes(1000, 10**6, 10**7))
def delong(scores, dtype):
    """The limit is fastinfer's own AUC, with no interval."""
    y, values, _ = _sample(scores, dtype)

    def ours(workers):
        result = roc.auc_interval(y, values, workers=workers)
        return result.auc, result.variance

    return Match(
        scores,
        lambda: ours(1),
        Rival(lambda: reference.delong(y, values)) if scores <= SLOW_LIMIT else None,
        agree=_relatively_close,
        limit=("the AUC alone", Rival(lambda: roc.roc_auc_score(y, values, workers=1))),
        threaded=ours if scores >= SLOW_LIMIT else None,
    )


@case("DeLong's paired test", unit="score", sizes=_sizes(10**4, 10**6))
def paired_test(scores, dtype):
    y, values, noise = _sample(scores, dtype)
    other = values + 3 * noise

    def ours(workers):
        result = roc.compare_auc(y, values, other, workers=workers)
        return result.difference, result.variance

    twin = Rival(lambda: reference.delong(y, values, other))
    return Match(scores, lambda: ours(1), twin, agree=_relatively_close, threaded=ours)


@case("Bootstrap band", unit="resample", sizes=[{"scores": 1000}, {"scores": 10**5}])
def bootstrap(scores):
    """1,000 resampled curves. The rivals resample the scores in a loop, and are given fewer."""
    y, values, _ = _sample(scores)
    rates = roc.roc_band(y, values, resamples=1).fpr

    def scikit_learn():
        from sklearn.metrics import roc_curve

        def loop():
            draws = np.random.default_rng(0).integers(scores, size=(FEW_RESAMPLES, scores))
            return [np.interp(rates, *roc_curve(y[rows], values[rows])[:2]) for rows in draws]

        return Rival(loop, FEW_RESAMPLES)

    def twin():
        return reference.bootstrap(y, values, rates, FEW_RESAMPLES, np.random.default_rng(0))

    def agree(band, curves):
        assert np.mean((band.low <= curves) & (curves <= band.high)) > 0.88
        assert 3 < np.mean(band.high - band.low) / np.std(curves, axis=0).mean() < 5

    return Match(
        1000,
        lambda: roc.roc_band(y, values, rng=0, workers=1),
        Rival(twin, FEW_RESAMPLES),
        {"scikit-learn": scikit_learn},
        agree,
    )


@case("Neyman-Pearson threshold", unit="score", sizes=_sizes(10**4, 10**6))
def neyman_pearson(scores, dtype):
    y, values, _ = _sample(scores, dtype)

    def ours():
        point = roc.neyman_pearson(y, values, pfa=0.01)
        return point.pfa, point.pd

    return Match(scores, ours, Rival(lambda: reference.neyman_pearson(y, values, 0.01)))


@case("ROC of a stream", unit="score", sizes=_sizes(10**5, 2 * 10**6, 10**7))
def accumulator(scores, dtype):
    """One batch, at 1,000 thresholds."""
    y, values, _ = _sample(scores, dtype)
    thresholds = np.linspace(-3, 4, 1000)

    def ours(workers):
        fpr, tpr, _ = roc.ROCAccumulator(thresholds).update(y, values, workers=workers).curve()
        return fpr[1000:0:-1], tpr[1000:0:-1]

    def histograms():
        edges = np.append(thresholds, np.inf)
        sides = values[~y], values[y]
        return [np.histogram(side, edges)[0][::-1].cumsum()[::-1] / len(side) for side in sides]

    twin = Rival(lambda: reference.rates_at(y, values, thresholds))
    peers = {"np.histogram": lambda: Rival(histograms)}
    return Match(scores, lambda: ours(1), twin, peers, threaded=ours)
