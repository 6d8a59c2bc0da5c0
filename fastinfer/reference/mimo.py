"""Detectors for z = H s + w by batched linear algebra, and a link that uses them.

`points` is (M,), z is (N, R), and H is (N, R, T) or (R, T). Each detector returns (N, T) indices.
"""

import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastinfer.reference.detection import slicer

Array = NDArray[Any]


def nearest(points: Array, x: Array) -> Array:
    """Return the index of the point nearest to each x."""
    dtype = np.result_type(x, np.complex64)
    signals, z = (np.ascontiguousarray(v, dtype).reshape(-1, 1) for v in (points, x))
    return slicer(signals.view(z.real.dtype))(z.view(z.real.dtype)).reshape(x.shape)


def metrics(points: Array, priors: Array, z: Array, H: Array, n0: float, s: Array) -> Array:
    """Return |z - H s|^2 - n0 ln P(s) for the (K, T) vectors of indices `s`, as (N, K)."""
    distances = np.square(np.abs(z[:, :, None] - H @ points[s].T)).sum(axis=1)
    return np.asarray(distances - n0 * np.log(priors[s] / priors.max()).sum(axis=1))


def exhaustive(points: Array, priors: Array, z: Array, H: Array, n0: float) -> Array:
    """Return the MAP decisions, by trying all M^T vectors."""
    vectors = np.array([*itertools.product(range(len(points)), repeat=H.shape[-1])])
    return np.asarray(vectors[metrics(points, priors, z, H, n0, vectors).argmin(axis=1)])


def zero_forcing(points: Array, z: Array, H: Array) -> Array:
    if H.ndim == 2:
        return nearest(points, z @ np.linalg.pinv(H).T)
    column = z[..., None]
    if H.shape[1] > H.shape[2]:
        H, column = H.conj().mT @ H, H.conj().mT @ column
    return nearest(points, np.linalg.solve(H, column)[..., 0])


def _mmse_estimates(
    points: Array, priors: Array, z: Array, H: Array, n0: float
) -> tuple[Array, Array]:
    """Return the unbiased estimates, and the variances of the biased ones' errors over n0."""
    mean = complex(priors @ points)
    regulariser = n0 / float(priors @ np.abs(points - mean) ** 2)
    adjoint = H.conj().mT
    P = np.linalg.inv(adjoint @ H + regulariser * np.eye(H.shape[-1], dtype=H.dtype))
    variances = P.diagonal(axis1=-2, axis2=-1).real
    z = z - mean * np.einsum("...t->...", H)
    x = z @ (P @ adjoint).T if H.ndim == 2 else (P @ (adjoint @ z[..., None]))[..., 0]
    return mean + x / (1 - regulariser * variances), variances


def mmse(points: Array, priors: Array, z: Array, H: Array, n0: float) -> Array:
    return nearest(points, _mmse_estimates(points, priors, z, H, n0)[0])


def decision_feedback(points: Array, priors: Array, z: Array, H: Array, n0: float) -> Array:
    """V-BLAST: decide the best estimate, take its antenna out of the problem, and start again."""
    each, transmit = np.arange(len(z)), H.shape[-1]
    H = np.broadcast_to(H, (len(z), *H.shape[-2:]))
    antennas = np.tile(np.arange(transmit), (len(z), 1))
    decided = np.empty_like(antennas)
    for left in reversed(range(transmit)):
        estimates, variances = _mmse_estimates(points, priors, z, H, n0)
        best = variances.argmin(axis=1)
        decided[each, antennas[each, best]] = found = nearest(points, estimates[each, best])
        z = z - H[each, :, best] * points[found, None]
        others = np.arange(left) + (np.arange(left) >= best[:, None])
        H = np.take_along_axis(H, others[:, None], axis=2)
        antennas = np.take_along_axis(antennas, others, axis=1)
    return decided


def detect(points: Array, priors: Array, z: Array, H: Array, n0: float, rule: str) -> Array:
    if rule == "zf":
        return zero_forcing(points, z, H)
    if rule == "ml":
        return exhaustive(points, np.ones(len(points)), z, H, n0)
    return {"map": exhaustive, "mmse": mmse, "dfe": decision_feedback}[rule](
        points, priors, z, H, n0
    )


def gaussians(rng: np.random.Generator, power: float, *shape: int) -> Array:
    """Draw circular complex Gaussians of mean square `power`, in single precision."""
    pairs = rng.standard_normal((*shape, 2), np.float32) * np.float32(np.sqrt(power / 2))
    return pairs.view(np.complex64)[..., 0]


def link(
    points: Array,
    priors: Array,
    n0: float,
    shape: tuple[int, int, int],
    rule: str,
    rng: np.random.Generator,
) -> tuple[int, int]:
    """Count the symbol and bit errors over Rayleigh channels H of `shape`, in single precision."""
    count, receive, transmit = shape
    points = points.astype(np.complex64)
    if np.ptp(priors):
        sent = rng.choice(len(points), (count, transmit), p=priors)
    else:
        sent = rng.integers(len(points), size=(count, transmit))
    H = gaussians(rng, 1, *shape)
    z = np.einsum("nrt,nt->nr", H, points[sent]) + gaussians(rng, n0, count, receive)
    apart = detect(points, priors, z, H, n0, rule) ^ sent
    return int(np.count_nonzero(apart)), int(np.bitwise_count(apart).sum())
