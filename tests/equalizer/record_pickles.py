"""Record equalisers of 0.2.0 in mid-stream. Run it with that version, and only with it."""

import gzip
import pickle
from pathlib import Path

import numpy as np

from fastinfer.adaptive import Equalizer
from fastinfer.constellations import pam, qam

PATH = Path(__file__).with_name("0.2.0.pickle.gz")
# Each is a constellation, the settings, the symbols of training and those before the pickle.
STOPS = {
    "before the first output": (qam(16), {"algorithm": "lms", "step": 0.02}, 150, 2),
    "LMS in training": (pam(4), {"algorithm": "lms", "step": 0.02}, 150, 40),
    "RLS in training": (qam(16), {"algorithm": "rls"}, 150, 12),
    "RLS on decisions": (qam(16), {"algorithm": "rls", "step": 0.99}, 50, 150),
    "RLS in a blind start": (pam(4), {"algorithm": "rls"}, 0, 30),
}


def blocks(c, samples):
    """Return the symbols, and their signal at two samples each, cut after so many samples."""
    rng = np.random.default_rng(0)
    sent = rng.integers(len(c), size=400)
    z = np.convolve(np.repeat(c.points[sent], 2), [1, 0.1])[:800] + 0.02 * rng.normal(size=800)
    return sent, z[:samples], z[samples:]


if __name__ == "__main__":
    records = {}
    for name, (c, settings, trained, symbols) in STOPS.items():
        sent, first, rest = blocks(c, 2 * symbols + 1)
        eq = Equalizer(c, 9, delay=3, samples_per_symbol=2, **settings)
        eq.process(first, training=sent[:trained])
        records[name] = pickle.dumps(eq), eq.process(rest)[0]
    PATH.write_bytes(gzip.compress(pickle.dumps(records), mtime=0))
