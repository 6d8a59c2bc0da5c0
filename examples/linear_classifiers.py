"""Least squares is pulled by points that are far on the right side; logistic regression is not."""

import matplotlib.pyplot as plt
import numpy as np

from fastinfer.learning import LeastSquaresClassifier, LogisticRegression

rng = np.random.default_rng(1)
centres = np.repeat([[-1.2, 1.2], [1.2, -1.2], [8, -6]], [80, 80, 25], axis=0)
X, y = centres + 0.9 * rng.standard_normal(centres.shape), np.arange(len(centres)) >= 80
plane = np.meshgrid(np.linspace(-5, 11, 100), np.linspace(-9, 5, 100))
grid = np.stack(plane, axis=-1).reshape(-1, 2)
models = {"Least squares": LeastSquaresClassifier(), "Logistic": LogisticRegression()}

figure, panels = plt.subplots(1, 2, figsize=(11, 4.8), layout="constrained", sharey=True)
for ax, rows, title in zip(
    panels, (160, 185), ("Two clusters", "With a distant third"), strict=True
):
    ax.scatter(*X[:rows].T, c=np.where(y[:rows], "C1", "C0"), s=12)
    for (name, model), colour in zip(models.items(), ("C3", "C2"), strict=True):
        scores = model.fit(X[:rows], y[:rows]).decision_function(grid)
        ax.contour(*plane, scores.reshape(100, 100), levels=[0], colors=colour)
        ax.plot([], color=colour, label=f"{name}: {model.score(X[:rows], y[:rows]):.1%} right")
    ax.set(title=title, xlabel="$x_0$", ylabel="$x_1$", aspect="equal")
    ax.legend(loc="lower left", framealpha=1)
figure.savefig("linear_classifiers.png", dpi=110)
