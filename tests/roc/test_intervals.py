import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from fastinfer.reference import roc as reference
from fastinfer.roc import auc_interval, compare_auc, roc_auc_score, roc_band, roc_curve
from fastinfer.roc._resampling import bootstrap_tpr, posterior_tpr


def test_delong_matches_the_reference(samples):
    for y, scores, other in samples:
        one, pair = auc_interval(y, scores), compare_auc(y, scores, other)
        assert one.auc == roc_auc_score(y, scores)
        assert_allclose((one.auc, one.variance), reference.delong(y, scores), atol=1e-14)
        assert 0 <= one.low <= one.auc <= one.high <= 1
        expected = reference.delong(y, scores, other)
        assert_allclose((pair.difference, pair.variance), expected, atol=1e-14)


def test_one_swapped_pair_among_many_keeps_its_variance():
    n = 400_000
    y = np.arange(2 * n) >= n
    y[[n - 1, n]] = True, False
    assert auc_interval(y, np.arange(2.0 * n)).variance == pytest.approx(2 / n**4, rel=1e-9, abs=0)


def test_published_intervals_and_tests(asah):
    y, markers, published = asah
    for name, variance in published["delong_variance"].items():
        assert auc_interval(y, markers[name]).variance == pytest.approx(variance, rel=1e-12)
    r = auc_interval(y, markers["ndka"], method="delong")
    assert_allclose((r.low, r.high), published["delong_ci95"]["ndka"], rtol=1e-12)
    for names, row in published["paired"].items():
        r = compare_auc(y, *(markers[name] for name in names.split(",")), method="delong")
        expected = row["z"], row["p"], *row["ci95"]
        assert_allclose((r.statistic, r.pvalue, r.low, r.high), expected, rtol=1e-10)


def test_comparisons_without_variance():
    y, scores = [0, 0, 1, 1], np.array([1, 2, 3, 4])
    for method in "beta", "delong":
        alike = compare_auc(y, scores, np.exp(scores), method=method)
        assert (alike.statistic, alike.pvalue) == (0, 1)
    opposed = compare_auc(y, -scores, scores, method="delong")
    assert (opposed.statistic, opposed.pvalue) == (-np.inf, 0)


def test_a_variance_needs_two_of_each_class():
    with pytest.raises(ValueError, match="at least 2"):
        auc_interval([0, 0, 1], [1, 2, 3])
    with pytest.raises(ValueError, match="at least 2"):
        compare_auc([0, 0, 1], [1, 2, 3], [1, 3, 2])


@pytest.mark.parametrize(("n0", "n1"), [(2, 2), (3, 2), (5, 5), (20, 20), (1000, 3), (200, 200)])
def test_a_pvalue_is_no_smaller_than_the_chance_of_its_labels(n0, n1):
    y, scores = np.arange(n0 + n1) >= n0, np.arange(n0 + n1)
    for other in np.ones(len(y)), -scores:
        r, swapped = compare_auc(y, scores, other), compare_auc(y, other, scores)
        assert 1.999 / math.comb(n0 + n1, n1) <= r.pvalue <= 1
        assert (r.pvalue < 0.05) == (r.low > 0)
        assert_allclose((r.pvalue, r.statistic), (swapped.pvalue, -swapped.statistic))
        assert_allclose((r.low, r.high), (-swapped.high, -swapped.low))


def test_reversed_scores_mirror_the_interval(samples):
    for y, scores, _ in samples[::4]:
        r, mirrored = auc_interval(y, scores), auc_interval(~y, scores)
        assert r.low < r.high
        assert_allclose((r.low, r.high), (1 - mirrored.high, 1 - mirrored.low), atol=1e-12)


def binormal(rng, n0, n1, area, spread):
    """Return labels, scores, and the positives' mean."""
    y, mean = np.arange(n0 + n1) >= n0, special.ndtri(area) * np.hypot(1, spread)
    noise = rng.standard_normal(n0 + n1)
    return y, np.where(y, mean + spread * noise, noise), mean


@pytest.mark.parametrize(
    ("n0", "n1", "area", "spread"),
    [
        (10, 10, 0.99, 1),
        (1000, 10, 0.95, 1),
        (50, 50, 0.99, 1),
        (25, 25, 0.8, 3),
        (10, 99, 0.6, 0.3),
    ],
)
def test_intervals_and_bands_cover_the_truth(n0, n1, area, spread):
    rng, rates, covered = np.random.default_rng(0), np.array([0.01, 0.3]), []
    for _ in range(300):
        y, scores, mean = binormal(rng, n0, n1, area, spread)
        r, pair = auc_interval(y, scores), compare_auc(y, scores, binormal(rng, n0, n1, 0.7, 1)[1])
        band = roc_band(y, scores, fpr=rates, resamples=200, rng=rng)
        heights = special.ndtr((mean + special.ndtri(rates)) / spread)
        in_band = (band.low <= heights) & (heights <= band.high)
        covered.append([r.low <= area <= r.high, pair.low <= area - 0.7 <= pair.high, *in_band])
    assert np.mean(covered, axis=0).min() >= 0.93


def test_covering_costs_little_width_on_large_samples():
    rng = np.random.default_rng(0)
    (y, scores, _), other = binormal(rng, 500, 500, 0.8, 1), rng.standard_normal(1000)
    for call, usual in [
        (lambda **method: auc_interval(y, scores, **method), "delong"),
        (lambda **method: compare_auc(y, scores, scores + other / 2, **method), "delong"),
        (lambda **method: roc_band(y, scores, rng=0, **method), "bootstrap"),
    ]:
        ours, theirs = call(), call(method=usual)
        assert 1 < np.sum(ours.high - ours.low) / np.sum(theirs.high - theirs.low) < 1.1


@pytest.mark.parametrize("digits", [0, 9])
@pytest.mark.parametrize("is_upper", [False, True])
def test_drawing_the_posterior_is_weighting_scores(digits, is_upper):
    rng = np.random.default_rng(digits)
    y, rates = np.arange(24) < 9, [0.02, 0.3, 0.95]
    scores = np.round(rng.standard_normal(24) + y, digits)
    plain = reference.bootstrap(y, scores, rates, 3000, rng, (-1, 0) if is_upper else (0, -1))
    fp, tp, _ = reference.counts(y, scores)
    for rate, theirs in zip(rates, plain.T, strict=True):
        ours = posterior_tpr(fp, tp, rate, is_upper, 20_000, rng)
        assert stats.ks_2samp(ours.round(9), theirs.round(9), method="asymp").pvalue > 1e-3


@pytest.mark.parametrize("digits", [0, 1, 9])
def test_drawing_counts_is_resampling_scores(digits):
    rng = np.random.default_rng(digits)
    y = np.arange(90) < 26
    scores = np.round(rng.standard_normal(90) + y, digits)
    rates = np.array([0, 1 / 64, 0.02, 0.1, 0.25, 0.26, 0.5, 0.9, 1])
    plain = reference.bootstrap(y, scores, rates, 4000, rng)
    fpr, tpr, _ = roc_curve(y, scores, drop_intermediate=True)
    drawn = np.transpose([*bootstrap_tpr(fpr, tpr, (64, 26), rates, 20_000, rng)])
    for ours, theirs in zip(drawn.T, plain.T, strict=True):
        assert stats.ks_2samp(ours.round(9), theirs.round(9), method="asymp").pvalue > 1e-3
    band = roc_band(
        y, scores, fpr=rates, resamples=20_000, confidence=0.8, method="bootstrap", rng=rng
    )
    assert_allclose([band.low, band.high], np.quantile(plain, [0.1, 0.9], axis=0), atol=0.04)


def test_the_band_holds_the_curve(samples):
    for y, scores, _ in samples[::9]:
        band = roc_band(y, scores, resamples=20, rng=0)
        assert (band.fpr[0], band.fpr[-1], band.low[-1]) == (0, 1, 1)
        assert np.diff(band.fpr).min() > 0
        assert band.auc == pytest.approx(roc_auc_score(y, scores))
        assert_allclose(band.tpr, np.interp(band.fpr, *roc_curve(y, scores)[:2]), atol=1e-12)
        rows = np.array([band.low, band.tpr, band.high])
        assert min(np.diff(rows, axis=0).min(), np.diff(rows).min()) >= -1e-12


def test_the_band_follows_its_seed():
    y, scores = np.arange(200) % 2, np.random.default_rng(0).random(200)
    first, again, other = (roc_band(y, scores, resamples=50, rng=seed) for seed in (1, 1, 2))
    assert first == again != other
    assert_array_equal(first.tpr, other.tpr)
