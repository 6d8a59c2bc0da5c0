"""Soft decisions: posteriors, their mean, and log-likelihood ratios."""

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks
from fastinfer._checks import Array
from fastinfer._kernels.detection import linear_llr
from fastinfer._kernels.detection.llr import llrs
from fastinfer._kernels.detection.posteriors import planar_means
from fastinfer.constellations import Constellation
from fastinfer.detection._blocks import EXP_WORK
from fastinfer.detection.samples import Samples

MAX_POSTERIORS = 1 << 32


def posteriors(
    c: Constellation,
    z: ArrayLike,
    n0: ArrayLike,
    *,
    gain: ArrayLike | None = None,
    workers: int | None = None,
) -> Array:
    """Return the posterior probability of each signal, for each sample.

    ``P(m | z)`` is in proportion to ``p_m exp(-|z - gain s_m|^2 / n0)``.

    Parameters
    ----------
    c : Constellation
        The signals s_m and their priors p_m.
    z : array_like, shape (N,) or (N, D)
        Samples ``gain * s + noise``, each shaped like a row of ``c.points``.
    n0 : float or array_like, shape (N,)
        The noise level: the variance is ``n0 / 2`` in each real dimension.
    gain : complex or array_like, shape (N,), optional
        The channel's known gain. The default is 1.
    workers : int, optional
        The most threads to use; by default, one for each core. It never changes the result.

    Returns
    -------
    ndarray, shape (N, M)
        Rows that sum to 1, in the precision of `z`. N M may be at most 2^32.

    References
    ----------
    .. [1] J. G. Proakis and M. Salehi, *Digital Communications*, 5th ed., 2008, chapter 4.

    Examples
    --------
    >>> from fastinfer.constellations import Constellation
    >>> from fastinfer.detection import posteriors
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
        lambda rows: samples.posteriors(rows, table, out[rows]), workers, work=EXP_WORK * len(c)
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
    """Return the MMSE estimate of each symbol, ``sum_m s_m P(m | z)``.

    Parameters
    ----------
    c : Constellation
        The signals s_m and their priors p_m.
    z : array_like, shape (N,) or (N, D)
        Samples ``gain * s + noise``, each shaped like a row of ``c.points``.
    n0 : float or array_like, shape (N,)
        The noise level: the variance is ``n0 / 2`` in each real dimension.
    gain : complex or array_like, shape (N,), optional
        The channel's known gain. The default is 1.
    workers : int, optional
        The most threads to use; by default, one for each core. It never changes the result.

    Returns
    -------
    ndarray, shape (N,) or (N, D)
        The soft symbols, real or complex as the points are, in the precision of `z`.

    References
    ----------
    .. [1] H. L. Van Trees, *Detection, Estimation, and Modulation Theory*, part I, 1968, chapter 2.

    Examples
    --------
    >>> from fastinfer.constellations import Constellation
    >>> from fastinfer.detection import posterior_mean
    >>> posterior_mean(Constellation([-1, 1]), [0.5], 2.0).round(6)  # tanh(2 z / n0)
    array([0.462117])
    """
    samples = Samples(c, z, n0, gain)
    receiver = samples.receiver
    out = np.empty((samples.count, c.coordinates.shape[1]), samples.dtype)
    in_plane = receiver.planar and out.shape[1] <= 2
    table, stops, level_order, points, _ = (
        receiver.symbol_factors if in_plane else receiver.single_factor
    )

    def fill(rows: slice) -> None:
        if in_plane:
            statistics, precisions = samples.statistics(rows)
            kernel = planar_means(out.dtype)
            kernel(statistics, precisions, table, stops, level_order, points, out[rows])
        else:
            out[rows] = samples.posteriors(rows, table) @ points

    samples.for_blocks(fill, workers, work=EXP_WORK * len(table), memory=0 if in_plane else len(c))
    if receiver.is_complex:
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
    """Return the log-likelihood ratio ln P(1 | z) / P(0 | z) of each bit, priors included.

    With ``w_m = p_m exp(-|z - gain s_m|^2 / n0)``, the LLR of bit k is::

        ln sum(w_m where bit k of m is 1) - ln sum(w_m where bit k of m is 0)

    Parameters
    ----------
    c : Constellation
        The signals s_m and their priors p_m.
    z : array_like, shape (N,) or (N, D)
        Samples ``gain * s + noise``, each shaped like a row of ``c.points``.
    n0 : float or array_like, shape (N,)
        The noise level: the variance is ``n0 / 2`` in each real dimension.
    method : {"exact", "maxlog"}, default "exact"
        ``"maxlog"`` keeps only the greatest term of each sum.
    gain : complex or array_like, shape (N,), optional
        The channel's known gain. The default is 1.
    workers : int, optional
        The most threads to use; by default, one for each core. It never changes the result.

    Returns
    -------
    ndarray, shape (N, log2 M)
        LLRs in nats, most significant bit first, in the precision of `z`. They are finite at any
        SNR.

    Raises
    ------
    ValueError
        If M is not a power of two.

    References
    ----------
    .. [1] G. Caire, G. Taricco and E. Biglieri, "Bit-interleaved coded modulation", IEEE
       Transactions on Information Theory, 1998.

    Examples
    --------
    >>> from fastinfer.constellations import Constellation
    >>> from fastinfer.detection import llr
    >>> llr(Constellation([-1, 1]), [0.5, -300.0], 2.0)  # 4 z / n0
    array([[   1.],
           [-600.]])
    """
    exact = _checks.choice(method, "method", ("exact", "maxlog")) == "exact"
    samples = Samples(c, z, n0, gain)
    if (bits := c.bits_per_symbol) is None:
        raise ValueError(f"c must have a power of two of points to carry bits, not {len(c)}")
    receiver = samples.receiver
    table, stops, level_order, _, columns = receiver.bit_factors
    coefficients = receiver.linear_llr_coefficients
    out = np.empty((samples.count, bits), samples.dtype)

    def fill(rows: slice) -> None:
        statistics, precisions = samples.statistics(rows)
        # With one signal on each side of a bit, max-log is exact.
        kernel = llrs(receiver.planar, exact and bits > 1, out.dtype)
        kernel(statistics, precisions, table, stops, level_order, columns, out[rows])

    def fill_linear(rows: slice) -> None:
        projected, precisions = samples.projected(rows)
        kernel = linear_llr.llrs(projected.dtype, projected.shape[1], bits, out.dtype)
        if not kernel(projected.ravel(), coefficients, precisions, out[rows].ravel()):
            samples.raise_not_finite()

    if coefficients is None:
        samples.for_blocks(fill, workers, work=EXP_WORK * len(table))
    else:
        samples.for_blocks(fill_linear, workers, work=0)
    return out
