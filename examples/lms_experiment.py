"""Identify an FIR system with LMS: one run, 500 averaged, other steps and SNRs, too few taps."""

import matplotlib.pyplot as plt
import numpy as np
from scipy.signal import lfilter

from fastinfer import plot
from fastinfer.adaptive import LMS, learning_curve

SYSTEM = np.array([1.0, 0.5, -0.4, 0.25])
SAMPLES = 400


def draw(ax, label, taps=4, step=0.05, snr_db=10, runs=500):
    curve = learning_curve(
        LMS(taps, step), SYSTEM, samples=SAMPLES, runs=runs, snr_db=snr_db, rng=0
    )
    plot.learning_curve(curve, label=label, ax=ax)


figure, axes = plt.subplots(2, 3, figsize=(14, 8), layout="constrained")
weights, single, averaged, steps, snrs, short = axes.flat

rng = np.random.default_rng(0)
x = rng.standard_normal(SAMPLES)
noise = np.sqrt(SYSTEM @ SYSTEM / 10) * rng.standard_normal(SAMPLES)
y, e, history = LMS(4, 0.05).process(x, lfilter(SYSTEM, 1, x) + noise, history=True)
weights.plot(history, linewidth=1)
weights.hlines(SYSTEM, 0, SAMPLES, colors="0.1", linestyles=":", linewidths=1)
weights.set(title="The weights of one run", xlabel="Sample", ylabel="Weight", xlim=(0, SAMPLES))

draw(single, None, runs=1)
single.set(title="One run: step 0.05, SNR 10 dB", ylim=(-40, 15))
draw(averaged, None)
averaged.set_title("The mean of 500 runs")
for step in 0.01, 0.05, 0.15:
    draw(steps, f"step {step}", step=step)
steps.set_title("A larger step is faster, and noisier")
for snr_db in 3, 10, 20:
    draw(snrs, f"SNR {snr_db} dB", snr_db=snr_db)
snrs.set(title="The noise sets the floor", ylim=(-20, 12))
for taps in 2, 3, 4:
    draw(short, f"{taps} taps", taps=taps)
short.set_title("So do the taps that a short filter lacks")

figure.savefig("lms_experiment.png", dpi=100)
