import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastinfer import plot
from fastinfer.roc import ROCAccumulator, det_curve, precision_recall_curve, roc_band, roc_curve

Y = np.arange(200_000) % 2
SCORES = np.random.default_rng(0).standard_normal(len(Y)) + 2 * Y


def test_curve_band_and_theory_on_a_log_axis():
    ax = plot.roc(Y, SCORES, band=True, snr_db=20 * np.log10(2), log_fpr=True, label="$a^$", rng=0)
    ax.figure.canvas.draw()
    _, measured, theory = (line.get_data() for line in ax.lines)
    assert ax.get_xscale() == "log"
    assert_allclose(ax.get_xlim(), (1e-5, 1))
    assert len(ax.collections) == 1
    assert len(measured[0]) < 15_000
    assert np.interp(0.1, *theory) == pytest.approx(0.763760, abs=1e-6)
    rates = np.geomspace(1.5e-5, 0.99, 50)
    exact = np.interp(rates, *roc_curve(Y, SCORES)[:2])
    assert_allclose(np.interp(rates, *measured), exact, atol=2e-3)


def test_results_share_one_pair_of_axes():
    ax = plot.roc(snr_db=3)
    stream = ROCAccumulator(np.linspace(-4, 6, 200)).update(Y, SCORES)
    for source in roc_curve(Y, SCORES), roc_band(Y, SCORES, resamples=9), stream:
        assert plot.roc(source, label="_mine", ax=ax) is ax
    texts = [text.get_text().strip()[:15] for text in ax.get_legend().get_texts()]
    assert texts == ["theory, 3 dB", *["_mine (AUC 0.92"] * 3]


def test_scores_are_needed():
    with pytest.raises(TypeError, match="y_score"):
        plot.roc(Y)
    with pytest.raises(ValueError, match="y_score"):
        plot.roc(roc_curve(Y, SCORES), band=True)


@pytest.mark.parametrize(
    ("draw", "curve", "legend"),
    [
        (plot.precision_recall, precision_recall_curve, "(AP 0.92"),
        (plot.det, det_curve, "(EER 0.1"),
    ],
)
def test_the_other_curves_from_every_source(draw, curve, legend):
    ax = draw(Y, SCORES, sample_weight=np.ones(len(Y)))
    for source in curve(Y, SCORES), ROCAccumulator(np.linspace(-4, 6, 2000)).update(Y, SCORES):
        assert draw(source, label="$a^$", ax=ax) is ax
    ax.figure.canvas.draw()
    assert [legend in line.get_label() for line in ax.lines] == [True] * 3
    assert len(ax.lines[0].get_xdata()) < 15_000
    draw([0, 1], [0, 1]).figure.canvas.draw()
    with pytest.raises(TypeError, match="y_score"):
        draw(Y)
