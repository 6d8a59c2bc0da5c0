"""A cell-averaging CFAR detector at a Pfa of 1e-6: what does estimating the noise cost?"""

import numpy as np

from fastinfer import plot
from fastinfer.montecarlo import noise, sweep

PFA = 1e-6


def threshold(cells):
    """Solve Pfa = (1 + t)^-cells for t, which multiplies the power summed over the cells."""
    return PFA ** (-1 / cells) - 1


def looks(rng, n, *, snr_db, cells):
    """The target's amplitude is Rayleigh (Swerling I), and the noise has unit power."""
    under_test = noise(rng, n, 10 ** (snr_db / 10)) + noise(rng, n, 1)
    reference = (abs(noise(rng, (n, cells), 1)) ** 2).sum(axis=1)
    return {"pd": abs(under_test) ** 2 > threshold(cells) * reference}


r = sweep(looks, {"snr_db": range(6, 31, 2), "cells": [8, 16, 64]}, trials=10_000, rng=1)
ax = plot.sweep(r, linestyle="none")
levels = np.linspace(6, 30)
for k, cells in enumerate(r.grid["cells"]):
    print(f"{cells} cells: a Pd of 0.9 at {r.crossing('pd', 0.9).value[k]:.1f} dB")
    ax.plot(levels, (1 + threshold(cells) / (1 + 10 ** (levels / 10))) ** -cells, f"C{k}")
ax.set(yscale="linear", ylabel="Probability of detection", title="Marks: simulated. Lines: exact")
ax.figure.savefig("cfar_detection.png", dpi=150)
