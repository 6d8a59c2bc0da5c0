import functools
import itertools

import numpy as np

from bench.survey import Call, imported, surveyed
from fastinfer import roc
from fastinfer.reference import roc as reference

THRESHOLDS = np.linspace(-3, 4, 1000)
CLASSES = 4

survey = functools.partial(surveyed, tiny=101, unit="score")
auc = functools.partial(roc.roc_auc_score, workers=1)


def _sample(size, share=0.3):
    rng = np.random.default_rng(0)
    y = rng.random(size) < share
    y[:4] = False, True, False, True
    return y, rng.standard_normal(size) + y, rng.random(size)


def _scors(**options):
    def make():
        import scors

        def call(*arrays):
            y, scores, *weights = map(np.asarray, arrays)
            return scors.roc_auc(y, scores, weights=weights[0] if weights else None, **options)

        return call

    return {"scors": make}


def _area(*arrays, max_fpr=None):
    def ours(y, scores, weights=None):
        return auc(y, scores, sample_weight=weights, max_fpr=max_fpr)

    return Call(ours, arrays, peers=_scors(max_fpr=max_fpr))


@survey("roc_auc_score", large=300_007)
def area(size):
    y, scores, _ = _sample(size)
    return _area(y.astype(int), scores)


@survey("roc_auc_score, weighted", large=200_003)
def weighted_area(size):
    return _area(*_sample(size))


@survey("roc_auc_score, partial", large=200_003)
def partial_area(size):
    return _area(*_sample(size)[:2], max_fpr=0.1)


@survey("roc_auc_score, many ties", large=200_003)
def tied_area(size):
    y, scores, _ = _sample(size)
    return _area(y, scores.round(1))


@survey("roc_auc_score, sorted scores", large=300_007)
def sorted_area(size):
    y, scores, _ = _sample(size)
    return _area(y[scores.argsort()], np.sort(scores))


@survey("roc_auc_score, one positive in 1,000", large=200_003)
def rare_area(size):
    return _area(*_sample(size, 0.001)[:2])


@survey("roc_auc_score, text labels", large=100_003)
def text_area(size):
    y, scores, _ = _sample(size)

    def scors():
        peer = _scors()["scors"]()
        return lambda labels, scores: peer(np.asarray(labels) == "sick", scores)

    labels = np.array(["well", "sick"], object)[y * 1]
    return Call(functools.partial(auc, pos_label="sick"), [labels, scores], peers={"scors": scors})


def _classes(size, multi_class, plain):
    rng = np.random.default_rng(0)
    arrays = rng.permutation(size) % CLASSES, rng.dirichlet(np.ones(CLASSES), size)
    return Call(functools.partial(auc, multi_class=multi_class), arrays, plain)


@survey("roc_auc_score, one against the rest", large=50_021)
def one_against_rest(size):
    def plain(y, table):
        return np.mean([reference.auc(y == k, table[:, k]) for k in range(CLASSES)])

    return _classes(size, "ovr", plain)


@survey("roc_auc_score, one against one", large=50_021)
def one_against_one(size):
    def plain(y, table):
        pairs = [(j, (y == j) | (y == k)) for j, k in itertools.permutations(range(CLASSES), 2)]
        return np.mean([reference.auc(y[rows] == j, table[rows, j]) for j, rows in pairs])

    return _classes(size, "ovo", plain)


@survey("roc_curve", large=200_003)
def curve(size):
    return Call(functools.partial(roc.roc_curve, workers=1), _sample(size)[:2], reference.roc_curve)


@survey("roc_curve, corners only", large=100_003)
def corners(size):
    ours = functools.partial(roc.roc_curve, drop_intermediate=True, workers=1)
    peers = {"scikit-learn": imported("sklearn.metrics:roc_curve")}
    return Call(ours, _sample(size)[:2], peers=peers)


@survey("auc_interval", large=200_003)
def interval(size):
    def ours(y, scores):
        result = roc.auc_interval(y, scores, workers=1)
        return result.auc, result.variance

    return Call(ours, _sample(size)[:2], reference.delong)


@survey("compare_auc", large=100_003)
def comparison(size):
    def ours(*arrays):
        result = roc.compare_auc(*arrays, workers=1)
        return result.difference, result.variance

    return Call(ours, _sample(size), reference.delong)


@survey("roc_band, 100 resamples", large=3001)
def band(size):
    rates = np.linspace(0, 1, 21)

    def ours(y, scores):
        result = roc.roc_band(y, scores, resamples=100, fpr=rates, rng=0, workers=1)
        return np.mean(result.high - result.low)

    def plain(y, scores):
        curves = reference.bootstrap(y, scores, rates, 100, np.random.default_rng(0))
        return np.ptp(np.quantile(curves, [0.025, 0.975], axis=0), axis=0).mean()

    agree = functools.partial(np.testing.assert_allclose, rtol=0.3)
    return Call(ours, _sample(size)[:2], plain, agree=agree)


@survey("neyman_pearson", large=500_009)
def neyman_pearson(size):
    def plain(y, scores):
        negatives = scores[~y]
        rank = len(negatives) - 1 - len(negatives) // 10
        negatives.partition(rank)
        return np.mean(scores[y] > negatives[rank])

    return Call(lambda *arrays: roc.neyman_pearson(*arrays, pfa=0.1).pd, _sample(size)[:2], plain)


@survey("cheapest_point", large=200_003)
def cheapest_point(size):
    def plain(y, scores):
        fpr, tpr, _ = reference.roc_curve(y, scores)
        return np.min(fpr + y.mean() * (1 - tpr - fpr))

    return Call(
        lambda *arrays: roc.cheapest_point(*arrays, workers=1).risk, _sample(size)[:2], plain
    )


def _rates(accumulator):
    return [rates[len(THRESHOLDS) : 0 : -1] for rates in accumulator.curve()[:2]]


@survey("ROCAccumulator.update and curve", large=300_007)
def accumulator(size):
    stream = roc.ROCAccumulator(THRESHOLDS)
    return Call(
        lambda *arrays: _rates(stream.update(*arrays, workers=1)),
        _sample(size)[:2],
        lambda y, scores: reference.rates_at(y, scores, THRESHOLDS),
    )


@surveyed("ROCAccumulator.merge and curve", tiny=11, large=300_007, unit="threshold")
def merge(size):
    thresholds = np.linspace(-9, 9, size)
    y, scores, _ = _sample(1000)
    total, part = (roc.ROCAccumulator(thresholds).update(y, scores) for _ in range(2))
    bins = thresholds.searchsorted(scores, "right")
    counts = np.array([np.bincount(bins, side, size + 1) for side in (~y, y)])
    sums = counts.copy()

    def plain():
        reaching = np.add(sums, counts, out=sums)[:, ::-1].cumsum(axis=1)
        return (reaching / reaching[:, -1:])[1, :-1]

    return Call(lambda: total.merge(part).curve()[1][1:], (), plain)
