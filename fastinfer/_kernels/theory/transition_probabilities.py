"""The probability P(j | i) that noise carries signal i into the decision region of signal j.

With standard noise, Craig's (1991) integral over an edge at distance h is h / (2 pi) times the
integral of exp(-r^2 / 2) / r^2 along it. P(j | i) is 1 if region j holds signal i, plus the
integrals over the edges that face i, less those over the others. Each lane holds one signal i.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastinfer._kernels.core import elementary, jit, simd
from fastinfer._kernels.core.jit import borrowing, inline
from fastinfer._kernels.core.simd import Lanes, fma, select

LANES = 8
DEFERRED_COLUMNS = 5  # height, low, high, signed prior, wrong bits
_SIGNED_PRIOR = 3
_EDGES_PER_CALL = 1 << 20  # some tens of milliseconds, so that Ctrl-C is answered
_NEGLIGIBLE_NATS = 32.0  # an edge e^32 times less likely than the nearest boundary is left out
_UNDERFLOW_RADIUS = 39.0  # in sigmas: the integral over a further edge is zero in double precision
_NUDGE = 1e-8  # in sigmas
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(8)


class Regions(NamedTuple):
    """M signals, padded to P, a multiple of `LANES`, and the E edges of their decision regions."""

    inverse_sigma: float
    xs: NDArray[np.float64]  # (P,), in the points' units
    ys: NDArray[np.float64]  # (P,)
    penalties: NDArray[np.float64]  # (P,): ln(max prior / prior)
    priors: NDArray[np.float64]  # (P,)
    labels: NDArray[np.int64]  # (P,)
    margins: NDArray[np.float64]  # (P,): sigmas to the region's boundary; 0 outside, NaN in padding
    starts: NDArray[np.int64]  # (M + 1,): where each region's edges start
    edges: NDArray[np.float64]  # (E, 5): normal x, normal y, then height, low and high in sigmas


@inline
def _craig_integral(height: Lanes, middle: Lanes, length: float) -> Lanes:
    """Integrate over a short edge by Gauss-Legendre quadrature; the sign is that of `height`."""
    total = simd.splat(0.0)
    for k in range(len(_NODES)):
        t = middle + _NODES[k] * length / 2
        r_squared = fma(t, t, height * height)
        total = fma(elementary.exp(r_squared * -0.5) / r_squared, _WEIGHTS[k], total)
    return total * height * (length / (4 * np.pi))


@borrowing
def _add_transitions(
    regions: Regions,
    decided: int,
    first_sent: int,
    sums: NDArray[np.float64],
    deferred: NDArray[np.float64],
    count: int,
) -> int:
    """Add the errors from `LANES` signals into one region; return the new `count` of `deferred`."""
    # The signals sent, in sigmas from the signal decided.
    x = (simd.load(regions.xs, first_sent) - regions.xs[decided]) * regions.inverse_sigma
    y = (simd.load(regions.ys, first_sent) - regions.ys[decided]) * regions.inverse_sigma
    distance_squared = fma(x, x, y * y)
    margin = simd.load(regions.margins, first_sent)
    cutoff_squared = fma(margin, margin, 2 * _NEGLIGIBLE_NATS)
    cutoff_squared = simd.minimum(simd.splat(_UNDERFLOW_RADIUS**2), cutoff_squared)
    # The region lies beyond the pair's own boundary, which is metric_gap / distance away.
    prior_gap = regions.penalties[decided] - simd.load(regions.penalties, first_sent)
    metric_gap = distance_squared * 0.5 + prior_gap
    differing = simd.load(regions.labels, first_sent) ^ regions.labels[decided]
    active = (metric_gap <= simd.sqrt(cutoff_squared * distance_squared)) & (differing != 0)
    if not simd.any_lane(active):
        return count

    # A rare signal amid symmetric rivals sits on a vertex of their regions, where rounding alone
    # would set the angles. Moving it aside changes its error probability, at least 1/2, by 1e-8.
    nudge = select(margin < _NUDGE, simd.splat(_NUDGE), 0.0)
    x, y = fma(nudge, np.cos(1), x), fma(nudge, np.sin(1), y)
    priors = select(active, simd.load(regions.priors, first_sent), 0.0)
    wrong_bits = simd.convert(simd.popcount(differing), np.float64)

    edges = regions.edges
    inside = active
    probability = simd.splat(0.0)
    for e in range(regions.starts[decided], regions.starts[decided + 1]):
        # The edge as seen from each signal sent.
        normal_x, normal_y = edges[e, 0], edges[e, 1]
        height = edges[e, 2] - x * normal_x - y * normal_y
        shift = y * normal_x - x * normal_y
        low, high = edges[e, 3] - shift, edges[e, 4] - shift
        length = edges[e, 4] - edges[e, 3]
        inside = inside & (height >= 0.0)

        nearest_t = simd.maximum(simd.maximum(low, -high), simd.splat(0.0))
        nearest_squared = fma(nearest_t, nearest_t, height * height)
        needed = active & (nearest_squared < cutoff_squared)
        # Quadrature keeps eight digits on an edge that is short, is at least its length away, and
        # along which the exponent changes little.
        smooth = needed & (nearest_squared >= length * length) & (nearest_t * length < 5.0)
        if length <= 2 and simd.any_lane(smooth):
            integral = _craig_integral(height, (low + high) * 0.5, length)
            probability = probability - select(smooth, integral, 0.0)
            needed = needed & ~smooth
        if simd.any_lane(needed):
            signed_priors = select(needed, select(height < 0.0, priors, -priors), 0.0)
            row = abs(height), low, high, signed_priors, wrong_bits
            for lane in range(LANES):
                for column, values in enumerate(row):
                    deferred[count, column] = simd.lane(values, lane)
                count += deferred[count, _SIGNED_PRIOR] != 0  # or else the row is overwritten
    errors = select(inside, probability + 1.0, probability) * priors
    sums[0] += simd.total(errors)
    sums[1] += simd.total(errors * wrong_bits)
    return count


@functools.cache
def add_errors() -> Callable[..., tuple[int, int]]:
    """Return the kernel that sums errors over pairs of a region and a vector of signals.

    The pairs are numbered region by region. Edges that are too long or too close for quadrature
    are deferred to the caller. The kernel returns the pairs done, and the rows deferred.
    """
    reals, integers = np.empty(0), np.empty(0, np.int64)
    example = Regions(0.0, reals, reals, reals, reals, integers, reals, integers, np.empty((0, 5)))
    outputs = jit.array(np.float64, writable=True), jit.array(np.float64, 2, writable=True)

    @jit.kernel(jit.type_of(example), jit.scalar(np.int64), *outputs)
    def add_errors(
        regions: Regions,
        pairs_done: int,
        sums: NDArray[np.float64],  # in and out: (symbol errors, bit errors) per symbol
        deferred: NDArray[np.float64],  # out: (at least LANES * M, DEFERRED_COLUMNS)
    ) -> tuple[int, int]:
        size = len(regions.starts) - 1
        vectors = len(regions.xs) // LANES
        edges_done = count = 0
        for decided in range(pairs_done // vectors, size):
            edge_count = regions.starts[decided + 1] - regions.starts[decided]
            if edge_count == 0:  # this signal is never decided
                continue
            for vector in range(max(pairs_done - decided * vectors, 0), vectors):
                if edges_done > _EDGES_PER_CALL or count + LANES * edge_count > len(deferred):
                    return decided * vectors + vector, count
                count = _add_transitions(regions, decided, vector * LANES, sums, deferred, count)
                edges_done += edge_count
        return vectors * size, count

    return add_errors
