"""Two signals in noise: soft decisions, and the risk of the Bayes, ML and minimax rules."""

import matplotlib.pyplot as plt
import numpy as np

from fastinfer.constellations import Constellation
from fastinfer.detection import detect, minimax, posteriors
from fastinfer.theory import q

points, n0, costs = [0, 2], 2.0, [[0, 1], [3, 0]]  # sigma is 1; a miss costs 3, a false alarm 1
z = np.linspace(-8, 10, 18_001)


def threshold(prior, costs):
    c = Constellation(points, priors=[1 - prior, prior])
    return z[detect(c, z, n0, costs=costs).argmax()]


def risk(threshold, prior):
    return (1 - prior) * q(threshold) + 3 * prior * q(2 - threshold)


figure, (soft, risks) = plt.subplots(1, 2, figsize=(11.5, 4.6), layout="constrained")
for prior in 0.1, 0.5, 0.9:
    c = Constellation(points, priors=[1 - prior, prior])
    (line,) = soft.plot(z, posteriors(c, z, n0)[:, 1], label=f"P(1) = {prior}")
    soft.plot(threshold(prior, None), 0.5, "o", color=line.get_color())
soft.set(xlim=(-3, 5), xlabel="z", ylabel="P(1 | z)", title="Posteriors and their MAP thresholds")
soft.legend()

priors, worst = np.linspace(0.005, 0.995, 100), minimax(Constellation(points), n0, costs=costs)
risks.plot(priors, [risk(threshold(p, costs), p) for p in priors], label="Bayes: knows the priors")
risks.plot(priors, risk(threshold(0.5, None), priors), "--", label="Maximum likelihood")
risks.plot(priors, risk(threshold(worst.priors[1], costs), priors), "--", label="Minimax")
risks.plot(worst.priors[1], worst.risk, "o", color="0.1", label="The worst priors")
risks.set(xlabel="P(1)", ylabel="Mean cost", title="A miss costs 3, a false alarm 1")
risks.legend()
figure.savefig("bayes_decisions.png", dpi=110)
