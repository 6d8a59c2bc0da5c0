"""A Gaussian prior (L2) shrinks every weight; a Laplace prior (L1) sets most to exactly zero."""

import matplotlib.pyplot as plt
import numpy as np

from fastinfer.learning import Lasso, Ridge

rng = np.random.default_rng(0)
truth = np.r_[3, -2, 1, np.zeros(17)]
X = rng.standard_normal((40, len(truth)))
y = X @ truth + rng.standard_normal(len(X))

figure, panels = plt.subplots(1, 2, figsize=(11, 4.5), layout="constrained", sharey=True)
for ax, model, alphas, title in (
    (panels[0], Ridge, np.geomspace(0.1, 3000, 60), "L2: ridge"),
    (panels[1], Lasso, np.geomspace(0.002, 5, 60), "L1: lasso"),
):
    paths = np.array([model(alpha).fit(X, y).coef_ for alpha in alphas])
    ax.semilogx(alphas, paths[:, 3:], color="0.65", linewidth=0.8)
    ax.semilogx(alphas, paths[:, :3], label=[f"True weight {w:g}" for w in truth[:3]])
    best = np.linalg.norm(paths - truth, axis=1).argmin()
    zeros = np.count_nonzero(paths[best] == 0)
    ax.axvline(alphas[best], color="0.1", linestyle=":", label="Closest fit")
    ax.set(title=f"{title}, {zeros} of 17 zeros found", xlabel="alpha", ylabel="Weight")
panels[0].legend(loc="lower right")
figure.savefig("l1_against_l2.png", dpi=110)
