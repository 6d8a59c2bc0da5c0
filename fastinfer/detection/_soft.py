"""Soft decisions: posteriors, their mean, and log-likelihood ratios."""

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks
from fastinfer._checks import Array
from fastinfer._kernels.detection import linear, soft
from fastinfer.constellations import Constellation
from fastinfer.detection.samples import EXP_WORK, Samples

MAX_POSTERIORS = 1 << 32


def posteriors(
    c: Constellation,
    z: ArrayLike,
    n0: ArrayLike,
    *,
    gain: ArrayLike | None = None,
    workers: int | None = None,
) -> Array:
    """Return P(m given z), in proportion to p_m exp(-|z - gain s_m|^2 / n0), as (N, M).

    >>> posteriors(Constellation([-1, 1]), [0.0, 0.5], 2.0).round(4)
    array([[0.5   , 0.5   ],
           [0.2689, 0.7311]])
    """
    samples = Samples(c, z, n0, gain)
    if samples.count * len(c) > MAX_POSTERIORS:
        raise ValueError(
            f"z must give at most {MAX_POSTERIORS} posteriors a call, "
            f"not {samples.count} x {len(c)}"
        )
    out = np.empty((samples.count, len(c)), samples.dtype)
    table = samples.receiver.table
    samples.for_blocks(
        lambda rows: samples.posteriors(rows, table, out[rows]), workers, tried=EXP_WORK * len(c)
    )
    return out


def posterior_mean(
    c: Constellation,
    z: ArrayLike,
    n0: ArrayLike,
    *,
    gain: ArrayLike | None = None,
    workers: int | None = None,
) -> Array:
    """Return the MMSE estimate of each symbol, sum_m s_m P(m given z), shaped like the points.

    >>> posterior_mean(Constellation([-1, 1]), [0.5], 2.0).round(6)  # tanh(2 z / n0)
    array([0.462117])
    """
    samples = Samples(c, z, n0, gain)
    receiver = samples.receiver
    out = np.empty((samples.count, c.coordinates.shape[1]), samples.dtype)
    flat = receiver.planar and out.shape[1] <= 2
    table, stops, ladders, points, _ = receiver.factors if flat else receiver.whole

    def fill(rows: slice) -> None:
        if flat:
            kernel = soft.plane_means(out.dtype)
            kernel(*samples.planes(rows), table, stops, ladders, points, out[rows])
        else:
            out[rows] = samples.posteriors(rows, table) @ points

    samples.for_blocks(fill, workers, tried=EXP_WORK * len(table), held=0 if flat else len(c))
    if receiver.complex:
        out = out.view(np.promote_types(out.dtype, np.complex64))
    return out.reshape(samples.count, *c.points.shape[1:])


def llr(
    c: Constellation,
    z: ArrayLike,
    n0: ArrayLike,
    *,
    method: str = "exact",
    gain: ArrayLike | None = None,
    workers: int | None = None,
) -> Array:
    """Return ln P(1 given z) / P(0 given z) for each bit, most significant first, as (N, bits).

    Each side sums the posteriors of the signals that carry that bit, priors included;
    ``"maxlog"`` keeps only the greatest term. The result is finite at any SNR.

    >>> llr(Constellation([-1, 1]), [0.5, -300.0], 2.0)  # 4 z / n0
    array([[   1.],
           [-600.]])
    """
    exact = _checks.choice(method, "method", ("exact", "maxlog")) == "exact"
    samples = Samples(c, z, n0, gain)
    if (bits := c.bits_per_symbol) is None:
        raise ValueError(f"c must have a power of two of points to carry bits, not {len(c)}")
    receiver = samples.receiver
    table, stops, ladders, _, columns = receiver.bit_factors
    out = np.empty((samples.count, bits), samples.dtype)

    def fill(rows: slice) -> None:
        # With one signal on each side of a bit, the greatest term is the whole sum.
        kernel = soft.llrs(receiver.planar, exact and bits > 1, out.dtype)
        kernel(*samples.planes(rows), table, stops, ladders, columns, out[rows])

    def fill_linearly(rows: slice) -> None:
        pairs, precisions = samples.pairs(rows)
        kernel = linear.llrs(pairs.dtype, pairs.shape[1], bits, out.dtype)
        if not kernel(pairs.ravel(), receiver.bit_lines, precisions, out[rows].ravel()):
            samples.refuse()

    if receiver.bit_lines is None:
        samples.for_blocks(fill, workers, tried=EXP_WORK * len(table))
    else:
        samples.for_blocks(fill_linearly, workers, tried=0)
    return out
