"""Bayes decisions for any model, and the minimax priors of two signals."""

import math

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks
from fastinfer._checks import Array
from fastinfer._kernels.detection.rows import column_maxima, row_maxima, row_weights
from fastinfer._results import Result
from fastinfer.constellations import Constellation
from fastinfer.detection.samples import EXP_WORK, in_blocks, received

# Signals further apart, in standard deviations, have the same worst priors to eight digits.
_CERTAIN = 2e4
_ERRORS = 1 - np.eye(2)


class Minimax(Result):
    """The least favourable priors, and the risk that their Bayes rule never exceeds."""

    priors: Array
    risk: float


def bayes_decide(
    log_likelihoods: ArrayLike,
    *,
    priors: ArrayLike | None = None,
    costs: ArrayLike | None = None,
    workers: int | None = None,
) -> Array:
    """Return, for each row of ln p(z given i), the j that minimises sum_i costs[i, j] P(i given z).

    The defaults are equal priors and a cost of 1 for any error. A log-likelihood of -inf or a
    prior of zero rules a hypothesis out. `costs` may have any number of columns (decisions).

    >>> bayes_decide([[-1.0, -2.0], [-900.0, -800.0]], priors=[0.2, 0.8])
    array([1, 1])
    """
    name = "log_likelihoods"
    values = received(log_likelihoods, name)
    if values.ndim == 1:
        values = values[None]
    if values.ndim != 2 or not values.shape[1]:
        raise ValueError(f"{name} must have a column for each hypothesis, not shape {values.shape}")
    count, size = values.shape
    offsets = np.zeros(size)
    if priors is not None:
        chances = _checks.probabilities(priors, "priors")
        if len(chances) != size:
            raise ValueError(f"priors must have {size} entries, one a column, not {len(chances)}")
        offsets = np.log(chances, out=offsets - np.inf, where=chances > 0)
    gains = None if costs is None else savings(costs, size)
    out = np.empty(count, np.int64)

    def decide(rows: slice) -> None:
        maxima = np.empty(rows.stop - rows.start)
        if gains is None and not values.flags.c_contiguous:
            valid = column_maxima(values.dtype)(values.T, rows.start, offsets, out[rows], maxima)
        else:
            block = np.ascontiguousarray(values[rows])
            valid = row_maxima(values.dtype)(block, offsets, out[rows], maxima)
        if not valid:
            _checks.finite(np.maximum(values, 0), name)
            row = rows.start + int(maxima.argmin())
            raise ValueError(f"{name} and priors rule out every hypothesis in row {row}")
        if gains is not None:
            weights = np.empty((len(maxima), size))
            row_weights(values.dtype)(block, offsets, maxima, weights)
            cheapest(weights, gains, out[rows])

    if gains is None:
        in_blocks(decide, count, workers, tried=4 * size, held=1)
    else:
        in_blocks(
            decide, count, workers, tried=EXP_WORK * size + gains.size // 4, held=sum(gains.shape)
        )
    return out


def minimax(c: Constellation, n0: float, *, costs: ArrayLike | None = None) -> Minimax:
    """Return the priors of two signals under which the Bayes risk is greatest, and that risk.

    The Bayes rule for those priors has the least risk in the worst case. The priors of `c` are
    ignored. ``costs[i, j]`` is the cost of deciding j when i was sent; errors must cost more.

    >>> r = minimax(Constellation([0, 2]), 2.0, costs=[[0, 1], [3, 0]])
    >>> r.priors.round(6).tolist(), round(r.risk, 6)
    ([0.593744, 0.406256], 0.260948)
    """
    from scipy.optimize import brentq
    from scipy.special import expit, log_ndtr, ndtr

    if len(_checks.instance(c, "c", Constellation)) != 2:
        raise ValueError(f"c must have two signals for minimax, not {len(c)}")
    distance = c.min_distance * math.sqrt(2) / math.sqrt(_checks.number(n0, "n0", above=0))
    distance = min(distance, _CERTAIN)
    table = _checks.array(_ERRORS if costs is None else costs, "costs", dtype=np.float64)
    if table.shape != (2, 2) or table[0, 1] <= table[0, 0] or table[1, 0] <= table[1, 1]:
        raise ValueError(
            f"costs must be 2 x 2, each error dearer than the right decision, not {table.tolist()}"
        )
    (floor0, wrong0), (wrong1, floor1) = table.tolist()
    log_regret0, log_regret1 = math.log(wrong0 - floor0), math.log(wrong1 - floor1)

    def imbalance(shift: float) -> float:
        """Compare the signals' risks for a threshold `shift` deviations past the midpoint."""
        first = log_regret0 + log_ndtr(-shift - distance / 2)
        second = log_regret1 + log_ndtr(shift - distance / 2)
        if floor0 > floor1:
            first = np.logaddexp(first, math.log(floor0 - floor1))
        elif floor1 > floor0:
            second = np.logaddexp(second, math.log(floor1 - floor0))
        return float(first - second)

    reach = distance / 2 + 60
    if not imbalance(reach) < 0 < imbalance(-reach):  # one signal is the dearer whatever is decided
        return Minimax(np.eye(2)[int(floor1 > floor0)], max(floor0, floor1))
    shift = brentq(imbalance, -reach, reach, xtol=1e-15, maxiter=500)
    log_odds = shift * distance + log_regret1 - log_regret0
    risk0 = floor0 + (wrong0 - floor0) * ndtr(-shift - distance / 2)
    risk1 = floor1 + (wrong1 - floor1) * ndtr(shift - distance / 2)
    return Minimax(expit([log_odds, -log_odds]), float(max(risk0, risk1)))


def savings(costs: ArrayLike, size: int) -> Array:
    """Check `costs`, and turn them into gains of at most zero that give the same decisions.

    Removing each row's least cost keeps a large common part from swamping small posteriors.
    """
    table = _checks.array(costs, "costs", ndim=2, dtype=np.float64)
    if len(table) != size or not table.size:
        raise ValueError(f"costs must have {size} rows, one a hypothesis, not shape {table.shape}")
    table = np.ldexp(table, -1 - size.bit_length())  # so that no difference or sum overflows
    return np.asarray(table.min(axis=1, keepdims=True) - table)


def cheapest(weights: Array, gains: Array, out: Array) -> None:
    """Write the best decision for each row of `weights`, which are in proportion to posteriors."""
    row_maxima(gains.dtype)(weights @ gains, np.zeros(gains.shape[1]), out, np.empty(len(out)))
