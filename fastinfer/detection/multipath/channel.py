"""A constellation and a channel's taps, in the plain form that the receivers work in."""

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks
from fastinfer._checks import Array
from fastinfer._kernels.trellis import sequence
from fastinfer.constellations import Constellation
from fastinfer.constellations.constellation import spacing
from fastinfer.constellations.geometry import geometry

MAX_TAPS = 1024
_MIN_PEAK, _MAX_PEAK = 1e-100, 1e100  # of taps, and of samples beside the signal: squares then fit


def checked_taps(taps: ArrayLike) -> Array:
    """Return the taps in double precision, and real unless one has an imaginary part."""
    values = _checks.array(taps, "taps", ndim=1, allow_complex=True, dtype=np.float64)
    _checks.integer(len(values), "the number of taps", 1, MAX_TAPS)
    peak = np.abs(values).max()
    if not _MIN_PEAK <= peak <= _MAX_PEAK:
        raise ValueError(f"taps must peak between 1e-100 and 1e100, not at {peak:g}")
    return values if values.imag.any() else values.real


class Channel:
    """z = lfilter(taps, 1, s) + w, after a shift, a turn and a scaling that change no decision.

    `points` have zero mean and unit variance under the priors, and are real if they lie on a line.
    `taps` have unit energy, and neither start nor end with a zero: `delay` counts the leading ones.
    `unit` is the length, in the units of z, that has become 1.
    """

    def __init__(self, c: Constellation, taps: Array) -> None:
        self.geometry = geometry(c)
        dimensions = c.coordinates.shape[1]
        if dimensions > 2:
            raise ValueError(f"a multipath channel takes points in a plane, not in {dimensions}-D")
        points = c.coordinates @ np.array([1, 1j])[:dimensions]
        mean = c.priors @ points
        points = points - mean
        scale = np.sqrt(c.priors @ np.abs(points) ** 2)
        if self.geometry.rank == 1:
            farthest = points[np.abs(points).argmax()]
            scale = scale * farthest / abs(farthest)
        self.points = (points / scale).real if self.geometry.rank == 1 else points / scale
        self.spacing = spacing(c) / float(abs(scale))

        used = np.flatnonzero(taps)
        taps, self.delay = taps[used[0] : used[-1] + 1], int(used[0])
        gain = np.linalg.norm(taps)
        self.taps, self.memory = taps / gain, len(taps) - 1
        self.parts = 2 if np.iscomplexobj(self.points) or np.iscomplexobj(taps) else 1
        self.unit = float(abs(scale) * gain)
        self._factor = complex(1 / (scale * gain))
        self._offsets = mean * np.cumsum(taps) * self._factor  # the mean, as the channel fills

    def split(self, values: Array) -> Array:
        """Return the real parts, and the imaginary ones where they matter, along a new axis 0."""
        return np.stack([values.real, values.imag][: self.parts])

    def samples(self, z: Array, start: int, out: Array) -> None:
        """Fill the (parts, count) `out` from z[start:], and then zeros. z has lost its delay."""
        given = z[start : start + out.shape[1]]
        given = given.astype(np.promote_types(z.dtype, np.float64), copy=False)
        convert = sequence.sample_converter(given.dtype)
        convert(given, _MAX_PEAK * self.unit, self._factor, self._offsets, start, out)

    def penalties(self, rule: str, sigma: float) -> Array:
        """Return N0 ln(max prior / prior) for MAP, and zeros for the other rules."""
        return 2 * sigma**2 * (rule == "map") * self.geometry.penalties
