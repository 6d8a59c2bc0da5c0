"""Eight antennas learn, from 200 known symbols, to null two jammers 30 dB over the signal."""

import matplotlib.pyplot as plt
import numpy as np

from fastinfer import plot
from fastinfer.adaptive import RLS
from fastinfer.constellations import qam

ANTENNAS, SIGNAL, JAMMERS = 8, 10, (-35, 40)  # directions in degrees from broadside


def steering(degrees):
    """Return a plane wave's phase at antennas half a wavelength apart, a row per direction."""
    return np.exp(1j * np.pi * np.outer(np.sin(np.radians(degrees)), np.arange(ANTENNAS)))


def noise(*shape):
    return (rng.normal(size=shape) + 1j * rng.normal(size=shape)) / np.sqrt(2)


rng = np.random.default_rng(0)
c = qam(4)
symbols = c.points[rng.integers(len(c), size=2000)]
x = symbols[:, None] * steering(SIGNAL) + 0.3 * noise(len(symbols), ANTENNAS)
x += 10 ** (30 / 20) * noise(len(symbols), len(JAMMERS)) @ steering(JAMMERS)

array = RLS(1, inputs=ANTENNAS)
y, _ = array.process(x, symbols, adapt=np.arange(len(x)) < 200)


def gain_db(degrees):
    return 20 * np.log10(abs(steering(degrees) @ array.weights[0]))


print("gain toward the jammers:", gain_db(JAMMERS).round(1), "dB")

figure, (one, pattern, combined) = plt.subplots(1, 3, figsize=(13, 4.2), layout="constrained")
plot.constellation(c, x[200:, 0], labels=False, ax=one).set_title("One antenna")
angles = np.linspace(-90, 90, 3601)
pattern.plot(angles, gain_db(angles))
pattern.axvline(SIGNAL, color="tab:green", linestyle="--", label="Signal")
pattern.vlines(JAMMERS, -80, 10, color="tab:red", linestyle=":", label="Jammers")
pattern.set(xlabel="Direction (degrees)", ylabel="Gain (dB)", xlim=(-90, 90), ylim=(-80, 10))
pattern.set_title("The learned pattern")
pattern.legend(loc="upper left", framealpha=1)
plot.constellation(c, y[200:], labels=False, ax=combined).set_title("The array's output")
figure.savefig("antenna_array.png", dpi=150)
