import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from fastinfer.reference import roc as reference
from fastinfer.roc import auc_interval, compare_auc, roc_auc_score, roc_band, roc_curve
from fastinfer.roc._band import _bootstrap_tpr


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
    r = auc_interval(y, markers["ndka"])
    assert_allclose((r.low, r.high), published["delong_ci95"]["ndka"], rtol=1e-12)
    for names, row in published["paired"].items():
        r = compare_auc(y, *(markers[name] for name in names.split(",")))
        expected = row["z"], row["p"], *row["ci95"]
        assert_allclose((r.statistic, r.pvalue, r.low, r.high), expected, rtol=1e-10)


def test_comparisons_without_variance():
    y, scores = [0, 0, 1, 1], np.array([1, 2, 3, 4])
    alike = compare_auc(y, scores, np.exp(scores))
    assert (alike.statistic, alike.pvalue) == (0, 1)
    opposed = compare_auc(y, -scores, scores)
    assert (opposed.statistic, opposed.pvalue) == (-np.inf, 0)


def test_a_variance_needs_two_of_each_class():
    with pytest.raises(ValueError, match="at least 2"):
        auc_interval([0, 0, 1], [1, 2, 3])
    with pytest.raises(ValueError, match="at least 2"):
        compare_auc([0, 0, 1], [1, 2, 3], [1, 3, 2])


def test_intervals_and_bands_cover_the_truth():
    rng = np.random.default_rng(0)
    y = np.arange(600) % 2
    rates = np.array([0.1, 0.5])
    area, heights = stats.norm.cdf(0.5**0.5), stats.norm.sf(stats.norm.isf(rates) - 1)
    covered = []
    for _ in range(500):
        scores = rng.standard_normal(600) + y
        r, band = auc_interval(y, scores), roc_band(y, scores, fpr=rates, resamples=400, rng=rng)
        covered.append([r.low < area < r.high, *(band.low < heights) & (heights < band.high)])
    assert_allclose(np.mean(covered, axis=0), 0.95, atol=0.03)


@pytest.mark.parametrize("digits", [0, 1, 9])
def test_drawing_counts_is_resampling_scores(digits):
    rng = np.random.default_rng(digits)
    y = np.arange(90) < 26
    scores = np.round(rng.standard_normal(90) + y, digits)
    rates = np.array([0, 1 / 64, 0.02, 0.1, 0.25, 0.26, 0.5, 0.9, 1])
    plain = reference.bootstrap(y, scores, rates, 4000, rng)
    fpr, tpr, _ = roc_curve(y, scores, drop_intermediate=True)
    drawn = np.transpose([*_bootstrap_tpr(fpr, tpr, (64, 26), rates, 20_000, rng)])
    for ours, theirs in zip(drawn.T, plain.T, strict=True):
        assert stats.ks_2samp(ours.round(9), theirs.round(9), method="asymp").pvalue > 1e-3
    band = roc_band(y, scores, fpr=rates, resamples=20_000, confidence=0.8, rng=rng)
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
