"""Shaped 64-QAM under phase noise: its GMI, and the SNR that a BER of 1e-3 takes."""

import matplotlib.pyplot as plt
import numpy as np

from fastinfer import plot
from fastinfer.constellations import Constellation, qam
from fastinfer.detection import llr
from fastinfer.montecarlo import Errors, noise, sweep

points = qam(64).points
weights = np.exp(-1.2 * abs(points) ** 2)  # a Maxwell-Boltzmann law
c = Constellation(points, priors=weights / weights.sum())


def symbols(rng, n, *, esn0_db, sigma):
    """The phase error has a deviation of `sigma` radians. The receiver treats it as noise."""
    n0 = c.energy / 10 ** (esn0_db / 10)
    sent = rng.choice(len(c), n, p=c.priors)
    z = points[sent] * np.exp(1j * sigma * rng.standard_normal(n)) + noise(rng, n, n0)
    bits = (sent[:, None] >> np.arange(5, -1, -1)) & 1
    against = llr(c, z, n0 + c.energy * sigma**2, workers=1) * (1 - 2 * bits)  # > 0 if wrong
    return {
        "ber": Errors((against > 0).sum(axis=1), out_of=6),
        "gmi": c.entropy - np.logaddexp(0, against).sum(axis=1) / np.log(2),
    }


grid = {"esn0_db": range(12, 28, 2), "sigma": [0, 0.03, 0.05]}
r = sweep(symbols, grid, precision=0.15, floor=2e-4, batch=4096, rng=1)
x = r.crossing("ber", 1e-3)
for sigma, value, low, high in zip(grid["sigma"], x.value, x.low, x.high, strict=True):
    print(f"sigma = {sigma}: a BER of 1e-3 at {value:.2f} dB ({low:.2f} to {high:.2f})")

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4.2), layout="constrained")
plot.sweep(r, "gmi", ax=left).set(ylabel="GMI (bits a symbol)", title="Shaped 64-QAM")
plot.sweep(r, "ber", ax=right).set(ylabel="Bit error rate", title="Before decoding")
right.axhline(1e-3, color="0.4", linestyle=":")
figure.savefig("shaping_phase_noise.png", dpi=150)
