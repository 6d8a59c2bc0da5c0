"""16-QAM on OFDM over multipath fading: what does estimating the channel from pilots cost?"""

import numpy as np

from fastinfer import plot
from fastinfer.constellations import qam
from fastinfer.detection import detect
from fastinfer.montecarlo import Errors, noise, sweep

CARRIERS, TAPS = 64, 8
c = qam(16)


def frames(rng, n, *, esn0_db, estimate):
    """A frame is one OFDM symbol of pilots and one of data. The cyclic prefix covers the taps."""
    n0 = 10 ** (-esn0_db / 10)
    gains = np.fft.fft(noise(rng, (n, TAPS), 1 / TAPS), CARRIERS)
    sent = rng.integers(len(c), size=(n, CARRIERS))
    received = gains * c.points[sent] + noise(rng, sent.shape, n0)
    estimated = gains + noise(rng, sent.shape, n0)  # least squares, from pilots of 1
    if estimate == "cut to 8 taps":
        estimated = np.fft.fft(np.fft.ifft(estimated)[:, :TAPS], CARRIERS)
    elif estimate == "perfect":
        estimated = gains
    decided = detect(c, (received / estimated).ravel(), n0, workers=1).reshape(sent.shape)
    wrong_bits = np.bitwise_count(sent ^ decided).sum(axis=1)
    return {"ber": Errors(wrong_bits, out_of=4 * CARRIERS)}


grid = {"esn0_db": range(10, 36, 5), "estimate": ["least squares", "cut to 8 taps", "perfect"]}
r = sweep(frames, grid, batch=256, rng=1)
for estimate, esn0_db in zip(grid["estimate"], r.crossing("ber", 1e-2).value, strict=True):
    print(f"{estimate}: a BER of 1e-2 at {esn0_db:.1f} dB")

ax = plot.sweep(r)
ax.set(ylabel="Bit error rate", title="OFDM with 64 carriers over 8 Rayleigh taps")
ax.figure.savefig("ofdm_estimated_channel.png", dpi=150)
