"""16-QAM through a channel with echoes: train on 300 symbols, then follow the decisions."""

import matplotlib.pyplot as plt
import numpy as np

from fastinfer import plot
from fastinfer.adaptive import Equalizer
from fastinfer.constellations import qam

rng = np.random.default_rng(0)
c = qam(16)
sent = rng.integers(len(c), size=8000)
z = np.convolve(c.points[sent], [0.2j, 0.8 + 0.3j, -0.4, 0.15j])[: len(sent)]
z += 0.03 * (rng.normal(size=len(z)) + 1j * rng.normal(size=len(z)))

figure, (before, after, curves) = plt.subplots(1, 3, figsize=(13, 4.2), layout="constrained")
plot.constellation(c, z[-3000:], labels=False, ax=before).set_title("Received")

for algorithm, training in ("cma", None), ("nlms", sent[:300]), ("rls", sent[:300]):
    eq = Equalizer(c, 11, algorithm=algorithm)
    soft, indices = eq.process(z, training=training)
    plot.equalizer_error(c, soft, window=100, label=algorithm.upper(), ax=curves)
    if training is not None:
        errors = np.count_nonzero(indices[300 + eq.delay :] != sent[300 : -eq.delay])
        print(f"{algorithm}: {errors} symbol errors after training")

plot.constellation(c, soft[-3000:], labels=False, ax=after).set_title("Equalised by RLS, 11 taps")
curves.set_title("Convergence; CMA has no training")
figure.savefig("equalized_link.png", dpi=150)
