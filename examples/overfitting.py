"""Polynomials through ten noisy points of a sine: the validation error turns up, ridge mends it."""

import matplotlib.pyplot as plt
import numpy as np

from fastinfer.learning import LinearRegression, Ridge, polynomial_features

rng = np.random.default_rng(4)
train, held_out = np.linspace(-1, 1, 10), np.linspace(-1, 1, 400)
y_train, y_held_out = (np.sin(np.pi * x) + rng.normal(0, 0.25, len(x)) for x in (train, held_out))


def fit(model, degree):
    model.fit(polynomial_features(train, degree), y_train)
    return lambda x: model.predict(polynomial_features(x, degree))


def errors(fits):
    pairs = (train, y_train), (held_out, y_held_out)
    return [[np.sqrt(np.mean((f(x) - y) ** 2)) for x, y in pairs] for f in fits]


figure, (curves, by_degree, by_alpha) = plt.subplots(1, 3, figsize=(14, 4.3), layout="constrained")
curves.plot(train, y_train, "o", color="0.1", zorder=3)
curves.plot(held_out, np.sin(np.pi * held_out), ":", color="0.4", label="The sine")
curves.plot(held_out, fit(LinearRegression(), 1)(held_out), "C4", label="Degree 1")
curves.plot(held_out, fit(LinearRegression(), 9)(held_out), "C3", label="Degree 9")
curves.plot(held_out, fit(Ridge(0.01), 9)(held_out), "C2", label="Degree 9, alpha 0.01")
curves.set(xlabel="x", ylabel="y", title="Fits")

degrees, alphas, names = range(1, 10), np.geomspace(1e-8, 10, 40), ["Training", "Validation"]
by_degree.plot(degrees, errors(fit(LinearRegression(), n) for n in degrees), "o-", label=names)
by_degree.set(xlabel="Degree", ylabel="RMS error", title="Least squares")
by_alpha.semilogx(alphas, errors(fit(Ridge(alpha), 9) for alpha in alphas), label=names)
by_alpha.set(xlabel="alpha", ylim=by_degree.get_ylim(), title="Ridge, at degree 9")
for ax in figure.axes:
    ax.legend()
figure.savefig("overfitting.png", dpi=110)
