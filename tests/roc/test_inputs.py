"""What every call of the area accepts and refuses."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest

from fastinfer import roc


def accumulate(y_true, y_score, pos_label=None, **options):
    return (
        roc.ROCAccumulator([0.3, 0.6], pos_label=pos_label).update(y_true, y_score, **options).auc()
    )


WEIGHTED = [
    roc.roc_auc_score,
    roc.roc_curve,
    roc.cheapest_point,
    accumulate,
    roc.det_curve,
    roc.equal_error_rate,
]
CALLS = [
    *WEIGHTED,
    roc.auc_interval,
    lambda y, scores, **options: roc.compare_auc(y, scores, np.arange(len(y)) % 7, **options),
    partial(roc.roc_band, resamples=9, fpr=[0.2], rng=0),
    partial(roc.neyman_pearson, pfa=0.3),
]
Y = np.arange(150) % 3 == 0
SCORES = np.random.default_rng(0).random(150)


def same(a, b):
    return np.array_equal(a, b) if isinstance(a, tuple) else a == b


def changed(values, index, value):
    values = values.astype(object if value is None else float)
    values[index] = value
    return values


@pytest.mark.parametrize("call", CALLS)
def test_labels_of_every_kind(call, cutting):
    expected = call(Y, SCORES)
    words = np.where(Y, "sick", "well")
    for labels in 2 * Y - 1, Y + 1, Y + 0.5, Y.tolist(), Y[:, None], (Y * 1).astype(object):
        assert same(call(labels, SCORES), expected)
    assert same(call((Y * 2).astype(np.uint8).view(bool), SCORES), expected)
    for labels in words, words.tolist(), pd.Series(words), pd.Categorical(words):
        assert same(call(labels, SCORES, pos_label="sick"), expected)
    assert same(call(np.arange(150) % 3, SCORES, pos_label=0), expected)
    assert same(call(~Y, SCORES, pos_label=False), expected)


@pytest.mark.parametrize("names", [("well", "sick"), (-1, 2**70), (False, 1.5)])
def test_long_columns_of_objects(names):
    y, scores = np.tile(Y, 9), np.tile(SCORES, 9)
    labels = np.array(names, object)[y * 1]  # the same two objects over and over
    options = {"pos_label": "sick"} if "sick" in names else {}
    for given in (
        labels,
        pd.Categorical(labels),
        np.array([pickle.loads(pickle.dumps(label)) for label in labels], object),
    ):
        assert roc.roc_auc_score(given, scores, **options) == roc.roc_auc_score(y, scores)
    labels[~y] = None
    with pytest.raises(ValueError, match="index 1"):
        roc.roc_auc_score(labels, scores, **options)


@pytest.mark.parametrize("call", CALLS)
def test_arrays_of_every_kind(call, cutting):
    expected = call(Y, SCORES)
    assert same(pickle.loads(pickle.dumps(expected)), expected)
    frozen = SCORES.copy()
    frozen.flags.writeable = False
    unaligned = np.frombuffer(b"." + SCORES.tobytes(), offset=1)
    strided = SCORES.repeat(2)[::2]
    for scores in frozen, unaligned, strided, SCORES.astype(">f8"), pd.DataFrame(SCORES), [*SCORES]:
        assert same(call(Y.repeat(2)[::2], scores), expected)
    assert same(call(Y.astype(">i4"), SCORES.astype(object)), expected)
    assert np.array_equal(frozen, SCORES)


@pytest.mark.parametrize("call", CALLS)
def test_an_undefined_answer_is_an_error(call, cutting):
    takes_noise_alone = getattr(call, "func", None) is roc.neyman_pearson
    for labels, scores, message in [
        (np.ones(150), SCORES, "both classes"),
        (np.full(150, 7 if takes_noise_alone else 0), SCORES, "both classes"),
        (Y, changed(SCORES, [131, 140], np.nan), "NaN at index 131"),
        (changed(Y, 120, np.nan), SCORES, "y_true has NaN at index 120"),
        (changed(Y, 0, np.nan), SCORES, "y_true has NaN at index 0"),
        (changed(Y, 7, None), SCORES, "index 7"),
        (pd.array([*Y[1:], None], "boolean"), SCORES, "index 149"),
        (Y, np.ma.masked_less(SCORES, 0.1), "masked"),
        (Y, SCORES[1:], "same length"),
        (Y, SCORES.reshape(-1, 1, 1), "1-D"),
        (np.arange(150) % 3, SCORES, "two classes"),
        (np.where(Y, "a", "b"), SCORES, "pos_label"),
        ([], [], "from 1 to|both classes"),
    ]:
        with pytest.raises(ValueError, match=message):
            call(labels, scores)
    for labels, label in (Y, "a"), (np.where(Y, "a", "b"), 1), (Y * 1, 2), (Y.astype(str), "c"):
        with pytest.raises(ValueError, match=r"pos_label|both classes"):
            call(labels, SCORES, pos_label=label)
    with pytest.raises(ValueError, match="index 4"):
        call(pd.Series(np.where(Y, "a", "b")).mask(np.arange(150) == 4), SCORES, pos_label="a")
    for scores in SCORES + 1j, SCORES.astype(str):
        with pytest.raises(TypeError, match="score"):
            call(Y, scores)


@pytest.mark.parametrize("call", WEIGHTED)
def test_bad_weights(call):
    for weights, message in [
        (changed(SCORES, 3, -1), "negative: index 3"),
        (changed(SCORES, 3, np.nan), "NaN at index 3"),
        (changed(SCORES, 3, np.inf), "infinity at index 3"),
        (SCORES[1:], "same length"),
        (SCORES * Y, "both classes"),
        (SCORES * 0, "both classes"),
    ]:
        with pytest.raises(ValueError, match=message):
            call(Y, SCORES, sample_weight=weights)
    zeros = (call(Y, SCORES, sample_weight=changed(SCORES, 3, zero)) for zero in (0.0, -0.0))
    assert same(*zeros)


@pytest.mark.parametrize(
    ("call", "options"),
    [
        (roc.roc_auc_score, {"max_fpr": 0}),
        (roc.roc_auc_score, {"workers": 0}),
        (roc.auc_interval, {"confidence": 95}),
        (roc.auc_interval, {"method": "wald"}),
        (roc.roc_band, {"method": "delong"}),
        (roc.roc_band, {"resamples": 10**9}),
        (roc.roc_band, {"fpr": [0.5, 0.1]}),
        (roc.neyman_pearson, {"pfa": 5}),
        (roc.cheapest_point, {"costs": [1, 2]}),
        (roc.cheapest_point, {"priors": [0.2, 0.3, 0.5]}),
    ],
)
def test_bad_options_are_named(call, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        call(Y, SCORES, **options)


@pytest.mark.parametrize("last", [2**63, float("inf")])
def test_large_integers_in_a_mixed_list_keep_their_order(last):
    assert roc.roc_auc_score([0, 1, 0, 1], [2**60 + 1, 2**60 + 2, 2**60 + 3, last]) == 0.75


def test_nan_in_the_second_scores_is_named(cutting):
    with pytest.raises(ValueError, match="score_b has NaN at index 131"):
        roc.compare_auc(Y, SCORES, changed(SCORES, 131, np.nan))


@pytest.mark.parametrize("call", [roc.roc_auc_score, partial(roc.neyman_pearson, pfa=0.1)])
def test_ctrl_c(call, stops_on_ctrl_c):
    y, scores = np.tile(Y[:100], 10**6), np.broadcast_to(np.float32(1), 10**8)
    call(y[: 5 * 10**6], scores[: 5 * 10**6])
    stops_on_ctrl_c(lambda: call(y, scores), after=0.01)
