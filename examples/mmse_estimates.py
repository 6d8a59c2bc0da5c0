"""Estimate a level from a noisy look: the conditional mean, the best line, and one through 0."""

import matplotlib.pyplot as plt
import numpy as np

from fastinfer.constellations import Constellation
from fastinfer.detection import posterior_mean
from fastinfer.estimation import affine_mmse, linear_mmse

levels, noise_var = Constellation([1, 5], priors=[0.7, 0.3]), 2.0
rng = np.random.default_rng(0)
y = rng.choice(levels.points, 100_000, p=levels.priors)
x = y - 3 + np.sqrt(noise_var) * rng.standard_normal(len(y))  # a sensor that reads 3 too low

mean_y = levels.priors @ levels.points
mean_x, var_y = mean_y - 3, levels.energy - mean_y**2
var_x = var_y + noise_var
estimates = {
    "Conditional mean": lambda x: posterior_mean(levels, x + 3, 2 * noise_var),
    "Affine": affine_mmse(var_x, var_y, var_y, mean_x=mean_x, mean_y=mean_y),
    "Linear": linear_mmse(var_x + mean_x**2, var_y + mean_x * mean_y, levels.energy),
}

figure, ax = plt.subplots(figsize=(7, 4.8), layout="constrained")
ax.plot(x[:600], y[:600], "|", color="0.5", alpha=0.4, label="Samples")
grid = np.linspace(-6, 6, 300)
for name, estimate in estimates.items():
    ax.plot(grid, estimate(grid), label=f"{name}: MSE {np.mean((y - estimate(x)) ** 2):.2f}")
ax.set(xlabel="Observation x", ylabel="Estimate of y", title="Three MMSE estimates")
ax.legend(loc="lower right")
figure.savefig("mmse_estimates.png", dpi=110)
