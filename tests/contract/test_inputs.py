"""The rules that every call shares, held across the whole API."""

import dataclasses
import importlib
import inspect
import os
import pickle
import re
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

from fastinfer import adaptive as ad
from fastinfer import codes, roc, theory
from fastinfer import constellations as cs
from fastinfer import detection as de
from fastinfer import estimation as es
from fastinfer import information as it
from fastinfer import learning as le
from fastinfer import montecarlo as mc

AREAS = [ad, codes, cs, de, es, it, le, mc, roc, theory]
RNG = np.random.default_rng(0)
# Whole numbers, so that every dtype holds the same values; large enough to overflow int16 squares.
X, D = RNG.integers(-200, 200, (2, 96)).astype(float)
TABLE = RNG.integers(-200, 200, (96, 3)).astype(float)
LABELS = (TABLE[:, 0] + X > 0).astype(float)
SMALL = RNG.integers(-4, 5, (96, 2)).astype(float)
COV, VECTOR, CROSS = np.array([[9.0, 2], [2, 5]]), np.array([3.0, 1]), np.array([[1.0, 2]])
SNRS, CHANCES = np.array([0.0, 9]), np.array([0.25, 0.75])
CHECKS = np.array([[1.0, 1, 1, 0], [0, 1, 1, 1]])
PLANE = cs.qam(16)


def fitted(model, y):
    def call(X, y):
        found = model().fit(X, y)
        return getattr(found, "transform", getattr(found, "predict", None))(X)

    return call, TABLE, y


def coin(rng, n, *, p):
    return {"heads": rng.random(n) < abs(p)}


def streamed(stream, *blocks):
    stream.update(*blocks)
    return stream


def round_trip(H, bits, llr):
    code = codes.LDPCCode(H)
    return code.encode(bits), code.decode(llr)


# Each entry is a call and the arrays that it takes.
CALLS = {
    "Constellation": (lambda p, w: cs.Constellation(p, priors=w).energy, COV, CHANCES),
    "apsk": (lambda ratios: cs.apsk(32, ratios=ratios).points, np.array([2.0, 4])),
    "q": (theory.q, SMALL),
    "q_inverse": (theory.q_inverse, CHANCES),
    "detection_probability": (
        lambda p, s: theory.detection_probability(p, snr_db=s),
        CHANCES,
        SNRS,
    ),
    "error_rates": (lambda s: theory.error_rates(PLANE, ebn0_db=s), SNRS),
    "error_bounds": (lambda s: theory.error_bounds(PLANE, esn0_db=s), SNRS),
    "simulate": (lambda s: mc.simulate(PLANE, ebn0_db=s, rng=1), SNRS),
    "LDPCCode": (round_trip, CHECKS, LABELS[:4].reshape(2, 2), SMALL[:4].reshape(2, 4)),
    "ConvolutionalCode": (
        lambda pattern, llr: codes.ConvolutionalCode((13, 15), 61, puncture=pattern).decode(llr),
        np.array([1.0, 1, 1, 0]),
        X,
    ),
    "nr_ldpc": (lambda llr: codes.nr_ldpc(30, 96).decode(llr), X),
    "sweep": (lambda p: mc.sweep(coin, {"p": p}, rng=1)["heads"], CHANCES),
    "noise": (lambda n0: mc.noise(1, 2, n0), VECTOR),
    "LMS": (lambda x, d: ad.LMS(4, 1e-6).process(x, d), X, D),
    "NLMS": (lambda x, d: ad.NLMS(4, inputs=3).process(x, d), TABLE, D),
    "RLS": (lambda x, d: ad.RLS(4).process(x, d), X, D),
    "learning_curve": (
        lambda h: ad.learning_curve(ad.LMS(2, 0.1), h, samples=50, runs=20, snr_db=10, rng=1),
        VECTOR,
    ),
    "Equalizer": (lambda z: ad.Equalizer(cs.pam(4), 3).process(z, training=[0, 1, 2]), X),
    "EchoCanceller": (lambda far, mic: ad.EchoCanceller(8000).process(far, mic), X, D),
    "detect": (lambda z, n0: de.detect(PLANE, z, n0), SMALL[:, 0], abs(X) + 1),
    "detect_mimo": (
        lambda z, H, n0: de.detect_mimo(PLANE, z, H, n0, rule="mmse"),
        SMALL,
        COV,
        abs(X) + 1,
    ),
    "detect_sequence": (
        lambda z, taps: de.detect_sequence(cs.psk(3), z, taps, 1),
        SMALL[:, 0],
        np.array([1.0, 3, 2]),
    ),
    "Multipath": (lambda taps: mc.Multipath(taps).taps, VECTOR),
    "posteriors": (lambda z: de.posteriors(PLANE, z, 2), SMALL[:, 0]),
    "posterior_mean": (lambda z: de.posterior_mean(PLANE, z, 2), SMALL[:, 0]),
    "llr": (lambda z, n0: de.llr(PLANE, z, n0), SMALL[:, 0], abs(X) + 1),
    "sufficient_statistics": (lambda z: de.sufficient_statistics(PLANE, z), SMALL[:, 0]),
    "bayes_decide": (lambda x, p: de.bayes_decide(x, priors=p), SMALL, CHANCES),
    "minimax": (lambda c: de.minimax(cs.pam(2), 1, costs=c), np.array([[0.0, 1], [3, 0]])),
    "roc_curve": (lambda y, s, w: roc.roc_curve(y, s, sample_weight=w), LABELS, X, abs(D)),
    "roc_auc_score": (roc.roc_auc_score, LABELS, X),
    "by group": (lambda y, s, g: roc.roc_auc_score(y, s, groups=g), LABELS, X, D // 100),
    "by column": (lambda y, s: roc.roc_auc_score(y, s, average=None), LABELS, TABLE),
    "precision_recall_curve": (roc.precision_recall_curve, LABELS, X),
    "average_precision_score": (roc.average_precision_score, LABELS, X),
    "det_curve": (lambda y, s, w: roc.det_curve(y, s, sample_weight=w), LABELS, X, abs(D)),
    "equal_error_rate": (roc.equal_error_rate, LABELS, X),
    "auc_interval": (roc.auc_interval, LABELS, X),
    "compare_auc": (roc.compare_auc, LABELS, X, D),
    "roc_band": (lambda y, s: roc.roc_band(y, s, resamples=50, rng=1), LABELS, X),
    "neyman_pearson": (lambda y, s: roc.neyman_pearson(y, s, pfa=0.2).pd, LABELS, X),
    "cheapest_point": (roc.cheapest_point, LABELS, X),
    "ROCAccumulator": (
        lambda t, y, s: streamed(roc.ROCAccumulator(t), y, s).curve(),
        SNRS,
        LABELS,
        X,
    ),
    "SGDRegressor": fitted(lambda: le.SGDRegressor(random_state=0), D),
    "SGDClassifier": fitted(lambda: le.SGDClassifier(random_state=0), LABELS),
    "LinearRegression": fitted(le.LinearRegression, D),
    "Ridge": fitted(le.Ridge, D),
    "Lasso": fitted(le.Lasso, D),
    "LogisticRegression": fitted(le.LogisticRegression, LABELS),
    "LeastSquaresClassifier": fitted(le.LeastSquaresClassifier, LABELS),
    "LinearDiscriminantAnalysis": fitted(le.LinearDiscriminantAnalysis, LABELS),
    "PCA": (lambda x: le.PCA(2).fit_transform(x), TABLE),
    "polynomial_features": (lambda x: le.polynomial_features(x, 3), TABLE),
    "Gaussian": (lambda m, k, x: es.Gaussian(m, k).logpdf(x), VECTOR, COV, SMALL),
    "kl_expansion": (lambda k, x: es.kl_expansion(k).whiten(x), COV, SMALL),
    "affine_mmse": (lambda k, c, x: es.affine_mmse(k, c, [[9]])(x), COV, CROSS, SMALL),
    "linear_mmse": (lambda k, c: es.linear_mmse(k, c, [[9]]), COV, CROSS),
    "wiener": (lambda r, p: es.wiener(r, p).weights, VECTOR, SNRS),
    "wiener_from_data": (lambda x, d: es.wiener_from_data(x, d, 4), X, D),
    "steepest_descent": (lambda r, p: es.steepest_descent(r, p, 0.1, iterations=5), COV, VECTOR),
    "gaussian_map": (lambda x, y: es.gaussian_map(x, y, noise_var=1, prior_var=2).mean, TABLE, D),
    "Moments": (lambda x: streamed(es.Moments(), x).cov, TABLE),
    "entropy": (it.entropy, CHANCES),
    "cross_entropy": (it.cross_entropy, CHANCES, CHANCES[::-1].copy()),
    "kl_divergence": (it.kl_divergence, CHANCES, CHANCES[::-1].copy()),
    "log_loss": (it.log_loss, LABELS, (X + 256) / 512),
    "mutual_information": (lambda s: it.mutual_information(PLANE, esn0_db=s), SNRS),
}
TAKE_NO_NUMBERS = [
    "pam",
    "psk",
    "qam",
    "orthogonal",
    "biorthogonal",
    "simplex",
    "load",
    "MIMO",
    "Nakagami",
    "Rayleigh",
    "Rician",
    "split",
]
each_call = pytest.mark.parametrize("name", CALLS)


def public():
    return {name: getattr(area, name) for area in AREAS for name in area.__all__}


def numbers(result):
    """Flatten any result to one vector."""
    if dataclasses.is_dataclass(result):
        result = [getattr(result, field.name) for field in dataclasses.fields(result)]
    if isinstance(result, list | tuple):
        return np.concatenate([numbers(part) for part in result])
    values = np.ravel(result)
    return values.astype(complex) if values.dtype.kind in "biufc" else np.empty(0)


def read_only(x):
    x = x.copy()
    x.flags.writeable = False
    return x


FORMS = {
    "list": np.ndarray.tolist,
    "pandas": lambda x: (pd.Series if x.ndim == 1 else pd.DataFrame)(x, index=range(len(x), 0, -1)),
    "nullable": lambda x: (pd.Series if x.ndim == 1 else pd.DataFrame)(x).convert_dtypes(),
    "int16": lambda x: x.astype(np.int16) if (x == np.rint(x)).all() else x,
    "strided": lambda x: np.repeat(x[::-1], 2, axis=0)[::-2],
    "read-only": read_only,
    "Fortran": np.asfortranarray,
    "big-endian": lambda x: x.astype(">f8"),
    "unaligned": lambda x: np.frombuffer(b"." + x.tobytes(), offset=1).reshape(x.shape),
    "nothing masked": np.ma.array,
}


def test_the_table_covers_the_api():
    results = {name for name, value in public().items() if dataclasses.is_dataclass(value)}
    assert set(public()) - results - set(TAKE_NO_NUMBERS) <= set(CALLS)


@each_call
def test_any_form_of_input_gives_the_same_result_and_is_left_alone(name):
    call, *arrays = CALLS[name]
    copies = [x.copy() for x in arrays]
    result = call(*copies)
    np.testing.assert_equal(copies, arrays)
    np.testing.assert_array_equal(numbers(pickle.loads(pickle.dumps(result))), numbers(result))
    for label, form in FORMS.items():
        found = numbers(call(*map(form, arrays)))
        np.testing.assert_allclose(found, numbers(result), rtol=1e-9, atol=1e-9, err_msg=label)


def with_each_array(name, change):
    call, *arrays = CALLS[name]
    for k, x in enumerate(arrays):
        yield x, lambda k=k, x=x: call(*arrays[:k], change(x.copy()), *arrays[k + 1 :])


def last_item(x):
    return np.arange(x.size).reshape(x.shape) == x.size - 1


@each_call
def test_nan_is_an_error_that_names_its_index(name):
    for x, call in with_each_array(name, lambda x: np.where(last_item(x), np.nan, x)):
        where = ", ".join(str(size - 1) for size in x.shape)
        with pytest.raises(ValueError, match=rf"(?i)nan.*\b{re.escape(where)}\b"):
            call()


@each_call
def test_a_mask_is_never_dropped(name):
    for _, call in with_each_array(name, lambda x: np.ma.array(x, mask=last_item(x))):
        with pytest.raises(ValueError, match="mask"):
            call()


@each_call
def test_an_imaginary_part_is_used_or_refused(name):
    call, *arrays = CALLS[name]
    plain = numbers(call(*arrays))
    for _, changed in with_each_array(name, lambda x: x + 50j * last_item(x)[::-1]):
        try:
            found = numbers(changed())
        except (TypeError, ValueError):
            continue
        assert found.shape != plain.shape or (found != plain).any()


@pytest.mark.parametrize(
    "name",
    ["LMS", "NLMS", "RLS", "Equalizer", "EchoCanceller", "llr", "posteriors", "posterior_mean"],
)
def test_single_precision_signals_stay_single(name):
    call, *arrays = CALLS[name]
    result = call(*(x.astype(np.float32) for x in arrays))
    assert (result[0] if isinstance(result, tuple) else result).real.dtype == np.float32


def test_options_are_keyword_only():
    fixed_by_convention = {"step", "forgetting", "alpha", "loss", "n_components"}
    for name, value in public().items():
        for parameter in inspect.signature(value).parameters.values():
            if parameter.default is not parameter.empty and not dataclasses.is_dataclass(value):
                keyword = parameter.kind is parameter.KEYWORD_ONLY
                as_in_scikit_learn = name == "det_curve"
                assert keyword or parameter.name in fixed_by_convention or as_in_scikit_learn, name


def test_each_public_name_has_one_home_and_a_docstring():
    assert sum(len(area.__all__) for area in AREAS) == len(public())
    plot = importlib.import_module("fastinfer.plot")
    pictures = [getattr(plot, name) for name in plot.__all__]
    assert all(value.__doc__ for value in [*public().values(), *pictures])
    assert all(inspect.signature(draw).parameters["ax"].default is None for draw in pictures)


def everything():
    return [numbers(call(*arrays)) for call, *arrays in CALLS.values()]


def test_calls_from_several_threads():
    expected = everything()
    with ThreadPoolExecutor(3) as pool:
        for future in [pool.submit(everything) for _ in range(3)]:
            np.testing.assert_equal(future.result(), expected)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_use_after_a_fork():
    def with_threads():
        return [*everything(), mc.simulate(PLANE, ebn0_db=0, symbols=1e7, rng=1, workers=2).ser]

    expected = with_threads()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()
    if child == 0:
        status = 1
        try:
            np.testing.assert_equal(with_threads(), expected)
            status = 0
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0


def test_a_second_process_compiles_nothing(python):
    everything()
    script = f"""
import runpy
from numba.core import event
with event.install_recorder("numba:compile") as recorder:
    runpy.run_path({__file__!r})["everything"]()
print(*{{found.data["dispatcher"].__name__ for _, found in recorder.buffer}})
"""
    assert python("-c", script).split() == []
