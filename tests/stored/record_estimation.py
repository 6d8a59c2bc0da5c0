"""Record Gaussians and moments as 0.2.0 pickled them. Run this with that release on the path."""

import gzip
import pickle
from pathlib import Path

import numpy as np

from fastinfer.estimation import Gaussian, Moments, gaussian_map

PATH = Path(__file__).with_name("0.2.0-estimation.pickle.gz")


def gaussians():
    rng = np.random.default_rng(0)
    root, X = rng.standard_normal((6, 2)), rng.standard_normal((30, 3))
    singular = Gaussian(rng.standard_normal(6), root @ root.T)
    single = Gaussian(0, np.float32(root @ root.T))
    x = singular.sample(rng=0)
    tied = np.eye(5) + 0.5 + 1e-13 * rng.standard_normal((5, 5))
    complex_root = rng.standard_normal((4, 6)).view(complex)
    return {
        "singular": singular,
        "float32": single,
        "float32 marginal": single.marginal([0, 1, 2, 3]),
        "asymmetric, with tied pivots": Gaussian(0, tied),
        "complex": Gaussian(0, complex_root @ complex_root.conj().T),
        "fit on float32": Gaussian.fit(np.float32(np.c_[X, X[:, 0] + X[:, 1]])),
        "condition": singular.condition([0], x[:1]),
        "condition to a point": singular.condition([0, 1], x[:2]),
        "gaussian_map": gaussian_map(X, X[:, 0], noise_var=1, prior_var=2),
    }


def answers(g):
    """Return the rank, seeded samples, and log densities on, beside and off the support."""
    x = g.sample(3, rng=1)
    return g.rank, x, g.logpdf(np.vstack([x, x + 1e-12, x + 0.1]))


def moments():
    return Moments(workers=1).update(1e15 + np.array([[0, 1], [1, 1], [1, 2]]))


if __name__ == "__main__":
    records = {}
    for name, g in gaussians().items():
        before_use = pickle.dumps(g)
        expected = answers(g)
        records[name] = [before_use, pickle.dumps(g)], expected
    PATH.write_bytes(gzip.compress(pickle.dumps((records, pickle.dumps(moments()))), mtime=0))
