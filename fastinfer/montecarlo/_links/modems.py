"""The part of a coded link between the encoder and the decoder: from code bits to their LLRs."""

from typing import Any

import numpy as np

from fastinfer._checks import Array
from fastinfer._kernels.montecarlo import coded
from fastinfer.constellations import Constellation
from fastinfer.constellations.constellation import spacing
from fastinfer.constellations.geometry import geometry
from fastinfer.detection import llr

_MIN_FLOAT32_DISTANCE = 1e-3  # points that are closer, beside their size, are sent in float64
_CUBE_TOLERANCE = 1e-9  # in edges; far under float32's rounding


class Modem:
    """Maps bits to points, adds the noise and finds the LLRs, in the space that the points span."""

    def __init__(self, points: Array) -> None:
        self.label_bits = len(points).bit_length() - 1
        self.unit = float(np.abs(points).max())  # of length, for `n0`
        self._signals = Constellation(points / self.unit)
        far_apart = spacing(self._signals) > _MIN_FLOAT32_DISTANCE
        self._dtype: Any = np.float32 if far_apart else np.float64

    def send(self, key: np.uint64, frames: range, bits: Array, n0: Array, out: Array) -> None:
        """Write the LLRs of frames of whole labels. `n0` is one value, or one for each symbol."""
        dtype, points = self._dtype, self._signals.coordinates
        dimensions = points.shape[1]
        normals = coded.normals(key, frames, bits.shape[1] // self.label_bits * dimensions)
        samples, n0 = normals.astype(dtype, copy=False).ravel(), n0.astype(dtype, copy=False)
        modulate = coded.modulator(self.label_bits, dimensions, dtype)
        modulate(bits.ravel(), points.astype(dtype).ravel(), n0, samples)
        llrs = llr(self._signals, samples.reshape(-1, dimensions), n0, workers=1)
        out[:] = llrs.reshape(out.shape)


class CubeModem(Modem):
    """For BPSK and Gray QPSK. Each bit has an axis of its own, and an LLR in proportion to z."""

    def __init__(self, points: Array, half_edge: float) -> None:
        super().__init__(points)
        self.unit = half_edge
        self._slope = float(llr(Constellation([-1, 1]), 1.0, 1.0)[0, 0])

    def send(self, key: np.uint64, frames: range, bits: Array, n0: Array, out: Array) -> None:
        if len(n0) > 1 and self.label_bits > 1:
            n0 = np.column_stack([n0] * self.label_bits).ravel()
        normals = coded.normals(key, frames, bits.shape[1]).ravel()
        coded.antipodal_channel()(bits.ravel(), normals, n0, self._slope, out.ravel())


def modem_for(c: Constellation) -> Modem:
    """Return the quickest modem that serves a constellation of 2^b points."""
    space = geometry(c)
    points = space.points[:, : space.rank]
    # In a cube, each bit of a label moves the point along an edge of its own.
    axes = np.arange(len(c).bit_length() - 1)
    edges = points[1 << axes] - points[0]
    length = float(np.linalg.norm(edges[0]))
    corners = points[0] + (np.arange(len(c))[:, None] >> axes & 1) @ edges
    tolerance = _CUBE_TOLERANCE * length
    is_sum = np.abs(corners - points).max() < tolerance
    is_square = np.abs(edges @ edges.T - length**2 * np.eye(len(axes))).max() < tolerance * length
    return CubeModem(points, length / 2) if is_sum and is_square else Modem(points)
