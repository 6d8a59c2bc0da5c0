"""The minimax test of two signals in Gaussian noise."""

import math

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks
from fastinfer._checks import Array
from fastinfer._results import Result
from fastinfer.constellations import Constellation

_MAX_DISTANCE = 2e4  # in sigmas; signals further apart have the same worst priors to eight digits
_BRACKET_MARGIN = 60  # in sigmas past each signal; Q(60) is below any ratio of two costs
_ZERO_ONE_COSTS = 1 - np.eye(2)


class Minimax(Result):
    """The result of `minimax`.

    Attributes
    ----------
    priors : ndarray, shape (2,)
        The least favourable priors.
    risk : float
        The risk that the Bayes rule for those priors never exceeds, whatever the true priors.

    Examples
    --------
    >>> from fastinfer.constellations import Constellation
    >>> from fastinfer.detection import minimax
    >>> worst = minimax(Constellation([-1, 1]), 2.0)
    >>> worst.priors.round(6).tolist(), round(worst.risk, 6)
    ([0.5, 0.5], 0.158655)
    """

    priors: Array
    risk: float


def minimax(c: Constellation, n0: float, *, costs: ArrayLike | None = None) -> Minimax:
    """Return the least favourable priors of two signals, and the minimax risk.

    The Bayes rule for those priors has the least risk in the worst case. Its threshold makes the
    two conditional risks equal, where it can::

        c00 + (c01 - c00) P(decide 1 | 0) = c11 + (c10 - c11) P(decide 0 | 1)

    Parameters
    ----------
    c : Constellation
        Two signals. Their priors are ignored.
    n0 : float
        The noise level: the variance is ``n0 / 2`` in each real dimension.
    costs : array_like, shape (2, 2), optional
        ``costs[i, j]`` is the cost of deciding j when i was sent. An error must cost more than the
        right decision. By default, an error costs 1 and a right decision 0.

    Returns
    -------
    Minimax
        `priors` and `risk`.

    References
    ----------
    .. [1] H. L. Van Trees, *Detection, Estimation, and Modulation Theory*, part I, 1968, chapter 2.

    Examples
    --------
    >>> from fastinfer.constellations import Constellation
    >>> from fastinfer.detection import minimax
    >>> r = minimax(Constellation([0, 2]), 2.0, costs=[[0, 1], [3, 0]])
    >>> r.priors.round(6).tolist(), round(r.risk, 6)
    ([0.593744, 0.406256], 0.260948)
    """
    from scipy.optimize import brentq
    from scipy.special import expit, log_ndtr, ndtr

    if len(_checks.instance(c, "c", Constellation)) != 2:
        raise ValueError(f"c must have two signals for minimax, not {len(c)}")
    distance = c.min_distance * math.sqrt(2) / math.sqrt(_checks.number(n0, "n0", above=0))
    distance = min(distance, _MAX_DISTANCE)
    table = _checks.array(_ZERO_ONE_COSTS if costs is None else costs, "costs", dtype=np.float64)
    if table.shape != (2, 2) or table[0, 1] <= table[0, 0] or table[1, 0] <= table[1, 1]:
        raise ValueError(
            f"costs must be 2 x 2, each error dearer than the right decision, not {table.tolist()}"
        )
    (c00, c01), (c10, c11) = table.tolist()
    log_regret0, log_regret1 = math.log(c01 - c00), math.log(c10 - c11)

    def log_risk_ratio(threshold: float) -> float:
        """Compare R_0 and R_1, less min(c00, c11), for a threshold in sigmas past the midpoint."""
        log_risk0 = log_regret0 + log_ndtr(-threshold - distance / 2)
        log_risk1 = log_regret1 + log_ndtr(threshold - distance / 2)
        if c00 > c11:
            log_risk0 = np.logaddexp(log_risk0, math.log(c00 - c11))
        elif c11 > c00:
            log_risk1 = np.logaddexp(log_risk1, math.log(c11 - c00))
        return float(log_risk0 - log_risk1)

    bracket = distance / 2 + _BRACKET_MARGIN
    if not log_risk_ratio(bracket) < 0 < log_risk_ratio(-bracket):
        # One signal costs more whatever is decided, so the worst prior always sends it.
        return Minimax(np.eye(2)[int(c11 > c00)], max(c00, c11))
    threshold = brentq(log_risk_ratio, -bracket, bracket, xtol=1e-15, maxiter=500)
    log_odds = threshold * distance + log_regret1 - log_regret0  # ln(p_0 / p_1)
    risk0 = c00 + (c01 - c00) * ndtr(-threshold - distance / 2)
    risk1 = c11 + (c10 - c11) * ndtr(threshold - distance / 2)
    return Minimax(expit([log_odds, -log_odds]), float(max(risk0, risk1)))
