"""Record a filter in each memory layout of 0.2.0. Run it with that version, and only with it."""

import gzip
import pickle
from pathlib import Path

import numpy as np

from fastinfer.adaptive import LMS, RLS

PATH = Path(__file__).with_name("layouts-0.2.0.pickle.gz")
# Each is a filter and the dtype of its signals. Banks of 2 run one by one, the others side by side.
LAYOUTS = {
    "two groups of scaled RLS": (lambda: RLS(2, 0.95, inputs=2, bank=15), "complex128"),
    "a bank of RLS one by one": (lambda: RLS(11, 0.95, bank=2), "float64"),
    "a bank of block LMS": (
        lambda: LMS(3, 0.01, sign="both", block=7, inputs=2, bank=31),
        "float32",
    ),
}


def blocks(f, dtype):
    """Return two blocks (x, d)."""
    rng = np.random.default_rng(0)
    values = rng.standard_normal((2, 40, f.inputs + 1, f.bank, 2)) @ [1, 1j]
    values = (values if np.dtype(dtype).kind == "c" else values.real).astype(dtype)
    return [(block[:, 1:], block[:, 0]) for block in values]


if __name__ == "__main__":
    records = {}
    for name, (make, dtype) in LAYOUTS.items():
        f = make()
        first, second = blocks(f, dtype)
        f.process(*first)
        records[name] = pickle.dumps(f, 0), second, f.process(*second)[0]
    PATH.write_bytes(gzip.compress(pickle.dumps(records), mtime=0))
