"""Three ways to one filter: solve for it, descend the known error surface, or learn by LMS."""

import matplotlib.pyplot as plt
import numpy as np
from scipy import linalg, signal

from fastinfer import plot
from fastinfer.adaptive import LMS
from fastinfer.estimation import steepest_descent, wiener

system, pole, noise_var, step, samples = np.array([1.5, -0.5]), 0.7, 0.1, 0.04, 600
rng = np.random.default_rng(3)
x = signal.lfilter([np.sqrt(1 - pole**2)], [1, -pole], rng.standard_normal(samples))
d = signal.lfilter(system, 1, x) + np.sqrt(noise_var) * rng.standard_normal(samples)

R = linalg.toeplitz([1, pole])
r = R @ system
best = wiener(R[0], r, power=system @ r + noise_var)

lms, learned = LMS(2, step), [np.zeros(2)]
for n in range(samples):
    lms.process(x[n : n + 1], d[n : n + 1])
    learned.append(lms.weights.copy())
paths = {
    "LMS": np.array(learned),
    "Steepest descent": steepest_descent(R, r, step, iterations=samples),
}

figure, (surface, errors) = plt.subplots(1, 2, figsize=(11.5, 4.6), layout="constrained")
for name, path in paths.items():
    plot.descent_path(R, r, path, label=name, ax=surface)
    gaps = path - best.weights
    errors.semilogy(best.mse + np.sum(gaps @ R * gaps, axis=1), label=name)
errors.axhline(best.mse, color="0.1", linestyle="--", linewidth=1, label="Wiener")
surface.set_title(f"The error surface, at step {step}")
errors.set(
    xlabel="Iteration", ylabel="Mean squared error", title="The error of the current weights"
)
errors.legend()
figure.savefig("wiener_descent.png", dpi=110)
