"""An adaptive equaliser inside a simulation: how much training does a packet need?"""

import numpy as np

from fastinfer import plot
from fastinfer.adaptive import Equalizer
from fastinfer.constellations import psk
from fastinfer.montecarlo import Errors, noise, sweep

PAYLOAD, CHANNEL = 200, np.array([0.3j, 0.8 + 0.3j, -0.4, 0.15j])
c = psk(4)


def packets(rng, n, *, esn0_db, training):
    """A trial is a packet. Its equaliser is new, so that no state passes between trials."""
    errors = np.empty(n, int)
    for packet in range(n):
        eq = Equalizer(c, 11, algorithm="rls")
        sent = rng.integers(len(c), size=training + PAYLOAD + eq.delay)
        z = np.convolve(c.points[sent], CHANNEL)[: len(sent)]
        z += noise(rng, len(z), 10 ** (-esn0_db / 10))
        _, decided = eq.process(z, training=sent[:training])
        errors[packet] = np.count_nonzero(decided[-PAYLOAD:] != sent[training:][:PAYLOAD])
    return {"per": errors > 0, "ser": Errors(errors, out_of=PAYLOAD)}


grid = {"esn0_db": range(8, 17, 2), "training": [16, 24, 64]}
r = sweep(packets, grid, trials=192, batch=32, rng=1)

ax = plot.sweep(r, "per")
ax.set(ylabel="Packet error rate", title="QPSK through echoes, with an RLS equaliser of 11 taps")
ax.figure.savefig("equalizer_in_the_loop.png", dpi=150)
