"""A known signal in Gaussian noise: the Neyman-Pearson test in theory and from samples."""

import matplotlib.pyplot as plt
import numpy as np

from fastinfer import plot
from fastinfer.roc import neyman_pearson
from fastinfer.theory import detection_probability, q_inverse

amplitude, pfa = 2.0, 0.1  # in units of the noise's standard deviation
snr_db = 20 * np.log10(amplitude)
present = np.arange(1000) % 2
z = amplitude * present + np.random.default_rng(0).standard_normal(len(present))
measured, pd = neyman_pearson(present, z, pfa=pfa), detection_probability(pfa, snr_db=snr_db)

figure, (scores, curve) = plt.subplots(1, 2, figsize=(11, 4.8), layout="constrained")
for label, name in enumerate(["Noise alone", "Signal and noise"]):
    scores.hist(z[present == label], np.linspace(-4, 6, 41), density=True, alpha=0.5, label=name)
scores.axvline(q_inverse(pfa), color="0.1", linestyle="--", label="Threshold in theory")
scores.axvline(measured.threshold, color="C3", label="Threshold from samples")
scores.set(xlabel="z", ylabel="Density", ylim=(0, 0.6), title=f"A false-alarm limit of {pfa}")
scores.legend(ncols=2, loc="upper center", framealpha=1)

plot.roc(present, z, band=True, snr_db=round(snr_db, 2), rng=0, ax=curve)
curve.plot(pfa, pd, "o", color="0.1", label=f"Pd in theory: {pd:.3f}")
curve.plot(measured.pfa, measured.pd, "o", color="C3", label=f"Pd from samples: {measured.pd:.3f}")
curve.set_title("The ROC, with a 95% band")
curve.legend(loc="lower right")
figure.savefig("neyman_pearson.png", dpi=110)
