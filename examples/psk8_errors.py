"""8-PSK: its decision regions, and its symbol error rate bounded, exact and simulated."""

import matplotlib.pyplot as plt
import numpy as np

from fastinfer import plot
from fastinfer.constellations import psk
from fastinfer.montecarlo import simulate
from fastinfer.theory import error_bounds, error_rates, q

c, rng = psk(8), np.random.default_rng(0)
n0 = c.energy / 10**1.2
z = rng.choice(c.points, 3000) + np.sqrt(n0 / 2) * rng.standard_normal(6000).view(complex)

figure, (regions, rates) = plt.subplots(1, 2, figsize=(11.5, 5), layout="constrained")
plot.decision_regions(c, z=z, ax=regions).set_title("Decision regions, at Es/N0 = 12 dB")

snr = np.linspace(-2, 18, 101)
nearest = q(c.min_distance / np.sqrt(2 * c.energy / 10 ** (snr / 10)))
bounds = error_bounds(c, esn0_db=snr)
rates.fill_between(snr, nearest / 8, 7 * nearest, color="0.9", label="From $d_{min}$ alone")
rates.semilogy(snr, bounds.upper, "C1--", label="Union bound")
rates.semilogy(snr, error_rates(c, esn0_db=snr).ser, "C0", label="Exact")
rates.semilogy(snr, bounds.lower, "C2--", label="Nearest rival")
run = simulate(c, esn0_db=snr[::10], symbols=200_000, rng=0)
bars = np.abs(run.ser_interval.T - run.ser)
rates.errorbar(run.esn0_db, run.ser, bars, fmt="o", color="0.1", markersize=4, label="Simulated")
rates.set(xlabel="Es/N0 (dB)", ylabel="Symbol error rate", ylim=(1e-6, 1.5), title="Error rates")
rates.legend(loc="lower left")
figure.savefig("psk8_errors.png", dpi=110)
