"""One mixing matrix, three input laws: the same covariance, so the same principal axes."""

import matplotlib.pyplot as plt
import numpy as np

from fastinfer import plot
from fastinfer.estimation import Gaussian, Moments, kl_expansion

rng = np.random.default_rng(0)
shape = (4000, 2)
white = {
    "Gaussian": rng.standard_normal(shape),
    "Uniform": rng.uniform(-np.sqrt(3), np.sqrt(3), shape),
    "Exponential": rng.exponential(size=shape) - 1,
}
H = np.array([[1, 2], [1, -2]])
model = Gaussian([0, 0], np.eye(2)).transform(H)  # its covariance is [[5, -3], [-3, 5]]
expansion = kl_expansion(model.cov)

figure, panels = plt.subplots(1, 3, figsize=(13, 5), layout="constrained", sharey=True)
for ax, (law, w) in zip(panels, white.items(), strict=True):
    x = w @ H.T
    major, minor = Moments().update(expansion.transform(x)).cov.diagonal()
    inside = np.mean(model.mahalanobis(x) ** 2 <= 2 / (1 - 0.9))
    plot.covariance_ellipse(model, x, probability=0.9, bound="both", ax=ax)
    ax.set(xlim=(-13, 13), ylim=(-13, 13))
    ax.set_title(
        f"{law} input: variances {major:.2f} and {minor:.2f}\n{inside:.1%} within Chebyshev's bound"
    )
figure.savefig("karhunen_loeve.png", dpi=110)
