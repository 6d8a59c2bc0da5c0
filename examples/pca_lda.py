"""PCA finds the direction of most variance, and LDA the one that best parts the classes."""

import matplotlib.pyplot as plt
import numpy as np

from fastinfer.estimation import Gaussian
from fastinfer.learning import PCA, LinearDiscriminantAnalysis

y = np.arange(600) % 2
X = Gaussian([0, 0], [[4, 3.4], [3.4, 3.2]]).sample(len(y), rng=0) + np.outer(y - 0.5, [0, 2.2])
pca, lda = PCA(1).fit(X), LinearDiscriminantAnalysis().fit(X, y)

figure, (plane, *sides) = plt.subplots(1, 3, figsize=(13.5, 4.4), layout="constrained")
plane.scatter(*X.T, c=np.where(y, "C1", "C0"), s=6)
for ax, name, model, axis, colour in (
    (sides[0], "PCA", pca, pca.components_[0], "C2"),
    (sides[1], "LDA", lda, lda.scalings_[:, 0], "C3"),
):
    plane.axline(pca.mean_, pca.mean_ + axis, color=colour, label=name)
    coordinate = model.transform(X)[:, 0]
    for label in 0, 1:
        ax.hist(coordinate[y == label], np.histogram_bin_edges(coordinate, 40), alpha=0.6)
    ax.set(title=f"Along the {name} direction", xlabel="Coordinate", ylabel="Samples")
plane.set(aspect="equal", xlabel="$x_0$", ylabel="$x_1$", title="Two classes")
plane.legend()
figure.savefig("pca_lda.png", dpi=110)
