import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics

from fastinfer.information import cross_entropy, entropy, kl_divergence, log_loss
from fastinfer.reference import information as reference


def test_entropies_match_scipy_and_each_other():
    rng = np.random.default_rng(0)
    p, q = rng.dirichlet(np.full(6, 0.3), (2, 50))
    np.testing.assert_allclose(entropy(p, base=10), stats.entropy(p, base=10, axis=1))
    np.testing.assert_allclose(kl_divergence(p, q), stats.entropy(p, q, base=2, axis=1))
    np.testing.assert_allclose(kl_divergence(p, q[0]), cross_entropy(p, q[0]) - entropy(p))


@pytest.mark.parametrize("shape", [(1, 5), (3, 1), (9, 7), (21, 33), (2, 9001)])
def test_every_layout_is_taken_as_if_divided_by_its_sums(shape):
    rng = np.random.default_rng(shape)
    p, q = rng.dirichlet(np.ones(shape[1]), (2, shape[0]))
    p, q = p * (1 + 9e-7), q * (1 - 9e-7)
    for layout in np.asarray, np.asfortranarray, pd.DataFrame:
        for a, b in (p, q), (p[0], q), (p, q[0]):
            gap, own = stats.entropy(a, b, base=2, axis=-1), stats.entropy(a, base=2, axis=-1)
            a, b = (layout(x) if x.ndim == 2 else x for x in (a, b))
            np.testing.assert_allclose(entropy(a), own, rtol=1e-13, atol=1e-15)
            np.testing.assert_allclose(kl_divergence(a, b), gap, rtol=1e-13, atol=1e-15)
            np.testing.assert_allclose(cross_entropy(a, b), own + gap, rtol=1e-13, atol=1e-15)


@pytest.mark.parametrize("width", [3, 40])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    ("change", "message"), [(np.nan, "NaN"), (np.inf, "infinity"), (1, "row 10"), (-1, "-0.")]
)
def test_a_flaw_in_the_last_item_is_found(width, order, change, message):
    good = np.full((11, width), 1 / width, order=order)
    bad = good.copy(order)
    bad[-1, -1] += change
    bad[-1, 0] += change == -1
    for call in entropy, lambda q: kl_divergence(good, q), lambda p: log_loss([1] * 11, p):
        with pytest.raises(ValueError, match=message):
            call(bad)


def test_zeros_and_extremes():
    assert math.copysign(1, entropy([1, 0])) == 1
    assert kl_divergence([0.5, 0.5, 0], [0.5, 0.5, 0]) == 0
    assert kl_divergence([0.5, 0.5], [1, 0]) == cross_entropy([0.5, 0.5], [1, 0]) == math.inf
    assert kl_divergence([0.5, 0.5], [1, -0.0]) == math.inf
    assert kl_divergence([1, 0], [2.0**-1070, 1]) == pytest.approx(1070)
    close = kl_divergence([0.5 + 2**-30, 0.5 - 2**-30], [0.5, 0.5], base=math.e)
    assert close == pytest.approx(2**-59, rel=1e-6, abs=0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("classes", [1, 2, 3, 8, 21])
@pytest.mark.parametrize("rows", [1, 7, 8, 257, 60_001])
def test_log_loss_matches_the_reference(dtype, classes, rows):
    rng = np.random.default_rng(rows)
    p = rng.dirichlet(np.ones(max(classes, 2)), rows).astype(dtype)
    y, p = rng.integers(p.shape[1], size=rows), p[:, 1] if classes == 1 else p
    expected = pytest.approx(reference.log_loss(y, p.astype(float)), rel=1e-12)
    assert log_loss(y, p) == expected
    assert log_loss(y.astype(float), np.asfortranarray(p)) == expected
    assert log_loss(y, p, sample_weight=np.full(rows, 1e308)) == expected


@pytest.mark.parametrize(
    "names", [[0, 1], [-1, 1], [1, 2], [False, True], ["ham", "spam"], [1, 2, 3], ["a", "b", "c"]]
)
def test_labels_and_weights_are_read_as_scikit_learn_reads_them(names):
    rng = np.random.default_rng(1)
    codes, weights = rng.integers(len(names), size=900), rng.random(900)
    y, p = np.array(names)[codes], rng.dirichlet(np.ones(len(names)), 900)
    expected = pytest.approx(metrics.log_loss(y, p))
    assert log_loss(y, p) == expected
    assert log_loss(pd.Series(y), pd.DataFrame(p)) == expected
    assert log_loss(y, p[:, ::-1], labels=names[::-1]) == expected
    assert log_loss(np.eye(len(names))[codes], p) == expected
    weighted = metrics.log_loss(y, p, sample_weight=weights)
    assert log_loss(y, p, sample_weight=weights) == pytest.approx(weighted)
    if len(names) == 2:
        assert log_loss(y[:, None], p[:, 1:]) == expected


def test_soft_labels_give_the_cross_entropy():
    p, q = np.random.default_rng(2).dirichlet(np.ones(3), (2, 20))
    assert log_loss(p, q) == pytest.approx(cross_entropy(p, q, base=math.e).mean())
    with pytest.raises(ValueError, match="y_true must sum to 1"):
        log_loss([[1, 1], [0, 0]], [0.5, 0.5])


def test_log_loss_clips_nothing():
    assert log_loss([0], [1e-30]) == 1e-30
    assert log_loss([1], [5e-324]) == pytest.approx(744.44007192)
    assert log_loss([1, 1], [0, 1]) == log_loss([0], [[0, 1]]) == math.inf
    assert log_loss([1, 1], [0, 1], sample_weight=[0, 1]) == 0
    assert log_loss([1, 1], [0, 1], sample_weight=[1e-200, 1e200]) == math.inf
    assert log_loss([2, 2], [[0.5, 0.25, 0.25]] * 2) == pytest.approx(math.log(4))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: entropy([0.5, 0.6]), "sum to 1"),
        (lambda: entropy([1.5, -0.5]), "negative"),
        (lambda: entropy([1], base=1), "base"),
        (lambda: cross_entropy([1], [0.5, 0.5]), "same length"),
        (lambda: kl_divergence([1, 0], [np.nan, 1]), "q has NaN at index 0"),
        (lambda: log_loss([], []), "1 or more"),
        (lambda: log_loss([0, 1], [0.5]), "same length"),
        (lambda: log_loss([0, 1], [0.5, np.nan]), "NaN at index 1"),
        (lambda: log_loss([0, np.nan], [0.5, 0.5]), "y_true has NaN at index 1"),
        (lambda: log_loss([0, 1], [0.5, 1.5]), "from 0 to 1: index 1"),
        (lambda: log_loss([0, 0.5], [0.5, 0.5]), "class labels"),
        (lambda: log_loss([0, 1, 2], [0.5] * 3), "2 classes"),
        (lambda: log_loss([3], [[0.2, 0.3, 0.5]]), "3 classes"),
        (lambda: log_loss(["a", "z"], [0.5, 0.5], labels=["a", "b"]), "z at index 1"),
        (lambda: log_loss([0, 0], [[0.5, 0.5], [0.5, 0.6]]), "sum to 1, not 1.1 in row 1"),
        (lambda: log_loss([0], [[1.5, -0.5]]), r"index \(0, 1\) is -0.5"),
        (lambda: log_loss([0], [[1, np.nan]]), r"NaN at index \(0, 1\)"),
        (lambda: log_loss([0], [0.5], sample_weight=[-1]), "sample_weight"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_log_loss_allows_for_the_rounding_of_half_precision():
    p = np.array([[0.3, 0.7], [0.1, 0.9]], np.float16)
    expected = -np.log(p.diagonal(), dtype=float).mean()
    assert log_loss([0, 1], p) == pytest.approx(expected)
    assert log_loss([0, 1], p, sample_weight=[2, 2]) == pytest.approx(expected)


def test_log_loss_names_a_missing_label():
    with pytest.raises(ValueError, match=r"missing label \(None\) at index 1"):
        log_loss(["b", None], [0.2, 0.6])
