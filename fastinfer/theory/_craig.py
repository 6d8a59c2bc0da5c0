"""Craig's integral: the probability that planar Gaussian noise crosses a segment of a line.

For standard noise and a segment at distance h, from t = low to high along its line (Craig, 1991)::

    1 / (2 pi) integral exp(-r^2 / 2) d(theta) = h / (2 pi) integral exp(-r^2 / 2) / r^2 dt

where r^2 = h^2 + t^2. It is the Gaussian measure of the region behind the segment, as seen from the
origin. All lengths here are in sigmas.
"""

import functools

import numpy as np
from scipy import special

from fastinfer._checks import Array

_UNDERFLOW_RADIUS = 39  # Q of this is zero in double precision
# Owen's T loses digits to cancellation as t grows, and 14 Laguerre nodes gain them. Both keep
# eight digits at this t.
_LAGUERRE_FROM = 3.5
_LAGUERRE_NODES = 14


def over_segment(heights: Array, lows: Array, highs: Array) -> Array:
    """Return the integral from `lows` to `highs`, either of which may be infinite."""
    low_tail, high_tail = over_ray(np.array([heights, heights]), np.abs([lows, highs]))
    whole_line = special.ndtr(-heights)
    straddles_zero = (lows < 0) & (highs > 0)
    both_sides = whole_line - low_tail - high_tail
    return np.asarray(np.where(straddles_zero, both_sides, np.abs(low_tail - high_tail)))


def over_ray(heights: Array, starts: Array) -> Array:
    """Return the integral from t = `starts` >= 0 on: Q(h) / 2 - T(h, t / h), with Owen's T."""
    result = np.zeros_like(heights)
    nonzero = np.hypot(heights, starts) < _UNDERFLOW_RADIUS

    near = nonzero & (starts < _LAGUERRE_FROM)
    h, t = heights[near], starts[near]
    result[near] = special.ndtr(-h) / 2 - special.owens_t(h, t / np.maximum(h, 1e-300))

    # With v half the growth of r^2 along the ray, the integrand is e^-v times a smooth factor.
    far = nonzero & ~near
    h, t = heights[far], starts[far]
    r_squared = h * h + t * t
    v, weights = _gauss_laguerre()
    integral = weights @ (1 / ((r_squared + 2 * v) * np.sqrt(t * t + 2 * v)))
    result[far] = h * np.exp(-r_squared / 2) * integral / (2 * np.pi)
    return result


@functools.cache
def _gauss_laguerre() -> tuple[Array, Array]:
    nodes, weights = np.polynomial.laguerre.laggauss(_LAGUERRE_NODES)
    return nodes[:, None], weights
