"""Record what a release pickles: run this file under that release, and commit the result.

Each record holds a name, the pickle of a public object, and some uses of the object, in order, with
what each returned. A use is an attribute's name, or a method's name and its arguments.
"""

import dataclasses
import gzip
import pickle
import warnings
from pathlib import Path

import numpy as np
from scipy.signal import lfilter

import fastinfer
from fastinfer import adaptive, detection, estimation, learning, montecarlo, roc, theory
from fastinfer.constellations import Constellation, pam, qam

rng = np.random.default_rng(0)


def normal(*shape, dtype=np.float64):
    parts = rng.standard_normal((2, *shape))
    return (parts[0] + 1j * parts[1] if np.dtype(dtype).kind == "c" else parts[0]).astype(dtype)


def fields(result):
    return result, [f.name for f in dataclasses.fields(result) if not f.name.startswith("_")]


def filters():
    kinds = {
        "LMS": (adaptive.LMS(20, 0.01, leakage=1e-3), (), np.float32),
        "LMS by blocks": (adaptive.LMS(5, 0.01, block=7), (), np.float64),
        "LMS by signs": (adaptive.LMS(5, 0.01, sign="error"), (), np.float64),
        "LMS bank": (adaptive.LMS(4, 0.01, bank=19), (19,), np.float32),
        "NLMS": (adaptive.NLMS(9), (), np.complex128),
        "NLMS inputs": (adaptive.NLMS(3, inputs=2), (2,), np.float64),
        "RLS": (adaptive.RLS(6), (), np.float64),
        "RLS inputs": (adaptive.RLS(2, 0.99, inputs=3), (3,), np.complex64),
        "RLS bank": (adaptive.RLS(3, delta=0.01, bank=3), (3,), np.float32),
    }
    for name, (f, columns, dtype) in kinds.items():
        x = normal(150, *columns, dtype=dtype)
        d = lfilter([1, 0.5], 1, x, axis=0).astype(dtype) + normal(*x.shape, dtype=dtype) / 10
        d = d.sum(axis=1) if f.inputs > 1 else d
        f.process(x[:101], d[:101])
        yield name, f, ["weights", ("process", x[101:], d[101:]), ("reset",), "weights"]
    x = normal(30)
    yield "NLMS unused", adaptive.NLMS(2, weights=[1, 2]), [("process", x, x), "weights"]
    curve = adaptive.learning_curve(adaptive.LMS(2, 0.1), [1, 2], samples=9, runs=9, snr_db=10)
    yield "LearningCurve", *fields(curve)


def equalizers():
    kinds = [("nlms", qam(16), 1, np.complex64), ("rls", pam(4), 2, np.float64)]
    for algorithm, c, oversampling, dtype in [*kinds, ("cma", qam(4), 1, np.complex128)]:
        sent = rng.integers(len(c), size=2200)
        z = lfilter([1, 0.3], 1, np.repeat(c.points[sent], oversampling))
        z = (z + normal(len(z), dtype=dtype) / 100).astype(dtype)
        eq = adaptive.Equalizer(c, 9, algorithm=algorithm, samples_per_symbol=oversampling)
        cut = 2000 * oversampling + 1
        eq.process(z[:cut], training=None if algorithm == "cma" else sent[:1000])
        yield f"Equalizer {algorithm}", eq, ["weights", "delay", ("process", z[cut:])]
    yield "Equalizer unused", adaptive.Equalizer(qam(4), 5), ["taps", "delay", "weights"]


def cancellers():
    for inputs, dtype in (1, np.float32), (2, np.float64):
        far = normal(8500, inputs, dtype=dtype) / 10
        mic = (lfilter([0, 0.5, 0, -0.2], 1, far.sum(axis=1)) + normal(8500) / 1000).astype(dtype)
        far = far if inputs > 1 else far[:, 0]
        aec = adaptive.EchoCanceller(8000, tail_ms=16, inputs=inputs)
        aec.process(far[:8003], mic[:8003])
        yield f"EchoCanceller {inputs}", aec, ["weights", ("process", far[8003:], mic[8003:])]
    yield "EchoCanceller unused", adaptive.EchoCanceller(8000, tail_ms=16), ["tail_ms", "weights"]


def estimators():
    X = normal(120, 4) @ (np.eye(4) + 2) * [1, 10, 100, 1]
    y = X @ [1, 0.1, -0.01, 0] + normal(120)
    two, three = np.where(y > 0, "yes", "no"), np.digitize(y, [-1, 1])
    fitted = [
        (learning.LinearRegression(), y, ["singular_"]),
        (learning.Ridge(), np.c_[y, -y], []),
        (learning.Lasso(0.1), y, ["n_iter_"]),
        (learning.LogisticRegression(), three, ["classes_", ("predict_proba", X[:5])]),
        (learning.LeastSquaresClassifier(), two, ["classes_"]),
        (learning.LinearDiscriminantAnalysis(), three, [("transform", X[:5])]),
        (learning.SGDRegressor(random_state=0), y, ["t_"]),
        (learning.SGDClassifier(random_state=0), two, ["t_"]),
    ]
    for model, target, more in fitted:
        uses = ["coef_", "intercept_", ("predict", X[:5]), *more]
        yield type(model).__name__, model.fit(X, target), uses
    pca = learning.PCA(2, whiten=True).fit(X)
    yield "PCA", pca, ["components_", ("transform", X[:5]), ("score_samples", X[:5])]
    yield "Ridge unused", learning.Ridge(3.0), ["alpha", ("fit", X, y), "coef_"]
    constant = {"learning_rate": "constant", "eta0": 1e-6}
    streams = {
        "auto": {},
        "constant": constant,
        "averaged": {**constant, "average": True},
        "elastic net": {**constant, "penalty": "elasticnet", "batch_size": 7},
    }
    for name, options in streams.items():
        model = learning.SGDRegressor(random_state=0, **options).partial_fit(X[:80], y[:80])
        yield f"SGDRegressor {name}", model, ["coef_", ("partial_fit", X[80:], y[80:]), "coef_"]
        model = learning.SGDClassifier(random_state=0, **options)
        model.partial_fit(X[:80], three[:80], classes=[0, 1, 2])
        uses = ["coef_", ("partial_fit", X[80:], three[80:]), "coef_", "t_"]
        yield f"SGDClassifier {name}", model, uses


def estimates():
    X = normal(40, 3)
    for name, table in ("Gaussian", X), ("Gaussian singular", np.c_[X, X[:, 0]]):
        g = estimation.Gaussian.fit(table)
        g.mahalanobis(table)
        yield name, g, ["mean", "cov", "rank", ("mahalanobis", table[:5])]
    posterior = estimation.gaussian_map(X, X[:, 0], noise_var=1, prior_var=2)
    yield "gaussian_map", posterior, ["mean", "cov", ("logpdf", X[:5])]
    moments = estimation.Moments()
    moments.update(X[:30])
    yield "Moments", moments, [("update", X[30:]), "count", "mean", "cov"]
    yield "Moments unused", estimation.Moments(), [("update", X), "mean"]
    expansion = estimation.kl_expansion(X.T @ X)
    expansion.whiten(X)
    yield "KLExpansion", expansion, ["eigenvalues", ("whiten", X[:5])]
    mmse = estimation.affine_mmse(X.T @ X, [1, 2, 3], 9, mean_x=[1, 1, 0], mean_y=2)
    yield "MMSEEstimator", mmse, ["gain", "mse", ("__call__", X[:5])]
    yield "WienerFilter", *fields(estimation.wiener([2, 1], [1, 0], power=1))


def scores():
    y, s = rng.random(90) < 0.4, normal(90)
    counts = roc.ROCAccumulator(np.linspace(-2, 2, 9))
    counts.update(y[:50], s[:50] + y[:50])
    yield "ROCAccumulator", counts, ["thresholds", ("update", y[50:], s[50:]), ("curve",)]
    counts = roc.ROCAccumulator([0.0, 1.0], pos_label="b")
    counts.update(np.where(y, "b", "a"), s, sample_weight=abs(s))
    yield "ROCAccumulator weighted", counts, [("update", ["a", "b"], [0.5, 2]), ("curve",)]
    yield "AUCInterval", *fields(roc.auc_interval(y, s))
    yield "AUCComparison", *fields(roc.compare_auc(y, s, s + y))
    yield "ROCBand", *fields(roc.roc_band(y, s, resamples=50, rng=0))
    yield "OperatingPoint", *fields(roc.neyman_pearson(y, s, pfa=0.1))
    yield "CheapestPoint", *fields(roc.cheapest_point(y, s))


def links():
    c = Constellation([-3, -1, 1, 3], priors=[0.1, 0.4, 0.3, 0.2])
    yield "Constellation", c, ["points", "priors", "energy"]
    yield "Minimax", *fields(detection.minimax(pam(2), 1.0))
    yield "ErrorRates", *fields(theory.error_rates(c, esn0_db=[0, 5]))
    yield "ErrorBounds", *fields(theory.error_bounds(c, esn0_db=[0, 5]))
    yield "Simulation", *fields(montecarlo.simulate(qam(16), ebn0_db=[0, 5], rng=1))
    yield "Rayleigh", *fields(montecarlo.Rayleigh(block=3))
    yield "Rician", *fields(montecarlo.Rician(2.5))


def use(subject, how):
    """Return what the use gives, or None where that is the object itself."""
    if isinstance(how, str):
        return np.copy(getattr(subject, how))
    answer = getattr(subject, how[0])(*how[1:])
    return None if answer is subject else answer


if __name__ == "__main__":
    warnings.simplefilter("error")
    records = {}
    for group in filters, equalizers, cancellers, estimators, estimates, scores, links:
        for name, subject, uses in group():
            records[name] = pickle.dumps(subject), [(how, use(subject, how)) for how in uses]
    target = Path(__file__).with_name(f"{fastinfer.__version__}.pickle.gz")
    target.write_bytes(gzip.compress(pickle.dumps(records), mtime=0))
