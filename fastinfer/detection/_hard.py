"""Hard decisions: by the MAP rule, the ML rule, or the least Bayes risk."""

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks
from fastinfer._checks import Array
from fastinfer._kernels.detection.search import search
from fastinfer._kernels.detection.slicer import UNDECIDED, slice_samples
from fastinfer._kernels.detection.statistics import LANES
from fastinfer.constellations import Constellation
from fastinfer.constellations.constellation import settle_ties
from fastinfer.detection._bayes_risk import best_decisions, utilities_of
from fastinfer.detection._blocks import EXP_WORK, MULTIPLY_ADDS_PER_METRIC
from fastinfer.detection._receiver import Slicer
from fastinfer.detection._short_blocks import try_slicing
from fastinfer.detection.samples import Rows, Samples


def detect(
    c: Constellation,
    z: ArrayLike,
    n0: ArrayLike,
    *,
    rule: str = "map",
    costs: ArrayLike | None = None,
    gain: ArrayLike | None = None,
    workers: int | None = None,
) -> Array:
    """Decide which signal was sent, for each sample.

    The MAP rule minimises ``|z - gain s_m|^2 / n0 - ln p_m`` over m. With `costs`, the Bayes rule
    minimises ``sum_i costs[i, j] P(i | z)`` over j.

    Parameters
    ----------
    c : Constellation
        The signals s_m and their priors p_m.
    z : array_like, shape (N,) or (N, D)
        Samples ``gain * s + noise``, each shaped like a row of ``c.points``.
    n0 : float or array_like, shape (N,)
        The noise level: the variance is ``n0 / 2`` in each real dimension.
    rule : {"map", "ml"}, default "map"
        ``"ml"`` takes the priors as equal.
    costs : array_like, shape (M, K), optional
        ``costs[i, j]`` is the cost of deciding j when i was sent. Columns past M are extra
        decisions, such as an erasure.
    gain : complex or array_like, shape (N,), optional
        The channel's known gain. The default is 1.
    workers : int, optional
        The most threads to use; by default, one for each core. It never changes the result.

    Returns
    -------
    ndarray of int64, shape (N,)
        The index of each decision; on a tie, the first.

    References
    ----------
    .. [1] J. G. Proakis and M. Salehi, *Digital Communications*, 5th ed., 2008, chapter 4.

    Examples
    --------
    >>> from fastinfer.constellations import Constellation
    >>> from fastinfer.detection import detect
    >>> c = Constellation([-1, 1], priors=[0.1, 0.9])
    >>> detect(c, [-1.2, -1.0, 0.5], 2.0), detect(c, [-1.2, -1.0, 0.5], 2.0, rule="ml")
    (array([0, 1, 1]), array([0, 0, 1]))
    """
    z = _checks.unmasked(z, "z")
    if gain is None and costs is None:
        decisions = try_slicing(c, z, n0, rule, workers)
        if decisions is not None:
            return decisions

    _checks.choice(rule, "rule", ("map", "ml"))
    samples = Samples(c, z, n0, gain)
    receiver = samples.receiver
    use_priors = rule == "map" and not receiver.equiprobable
    out = np.empty(samples.count, np.int64)
    if costs is not None:
        table = receiver.table if use_priors else receiver.ml_table
        utilities = utilities_of(costs, len(c))
        samples.for_blocks(
            lambda rows: best_decisions(samples.posteriors(rows, table), utilities, out[rows]),
            workers,
            work=EXP_WORK * len(c) + utilities.size // MULTIPLY_ADDS_PER_METRIC,
            memory=max(utilities.shape),
        )
    elif not use_priors and (slicer := receiver.slicer) is not None:
        # Counting a share of the search keeps a block brief even if all of it is left undecided.
        work = len(c) // 1024
        samples.for_blocks(
            lambda rows: _slice(samples, rows, slicer, out[rows]), workers, work=work
        )
    else:
        samples.for_blocks(
            lambda rows: _search(samples, rows, use_priors, out[rows]), workers, work=len(c)
        )
    return settle_ties(c, out, use_priors) if costs is None else out


def _search(samples: Samples, rows: Rows, use_priors: bool, out: Array) -> None:
    """Decide `rows` by trying every signal."""
    receiver = samples.receiver
    table = receiver.table if use_priors else receiver.ml_table
    statistics, precisions = samples.statistics(rows)
    search(receiver.planar, use_priors)(statistics, table, precisions, out)


def _slice(samples: Samples, rows: slice, slicer: Slicer, out: Array) -> None:
    """Decide `rows` by rounding, and search for those that lie too near a boundary."""
    if len(out) < LANES:
        _search(samples, rows, False, out)
        return
    z, _ = samples.projected(rows)
    kernel = slice_samples(slicer.ring, z.dtype, z.shape[1])
    if kernel(z.ravel(), out, *slicer.parameters):
        undecided = np.flatnonzero(out == UNDECIDED)
        decisions = np.empty(len(undecided), np.int64)
        _search(samples, undecided + rows.start, False, decisions)
        out[undecided] = decisions
