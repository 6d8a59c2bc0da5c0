"""Hard decisions."""

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks
from fastinfer._checks import Array
from fastinfer._kernels.detection import hard, soft
from fastinfer._kernels.detection.front import LANES
from fastinfer.constellations import Constellation
from fastinfer.detection._bayes import cheapest, savings
from fastinfer.detection._samples import EXP_WORK, Rows, Samples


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
    """Return the index of the signal decided for each sample; of equals, the first.

    ``"map"`` minimises |z - gain s_m|^2 / n0 - ln p_m, and ``"ml"`` takes the priors as equal.
    With `costs`, where ``costs[i, j]`` is the cost of deciding j when i was sent, the decision
    minimises sum_i costs[i, j] P(i given z). Extra columns are extra decisions, such as "erase".

    >>> c = Constellation([-1, 1], priors=[0.1, 0.9])
    >>> detect(c, [-1.2, -1.0, 0.5], 2.0), detect(c, [-1.2, -1.0, 0.5], 2.0, rule="ml")
    (array([0, 1, 1]), array([0, 0, 1]))
    """
    _checks.choice(rule, "rule", ("map", "ml"))
    samples = Samples(c, z, n0, gain)
    receiver = samples.receiver
    weighted = rule == "map" and not receiver.equiprobable
    table = receiver.table if weighted else receiver.unweighted_table
    out = np.empty(samples.count, np.int64)

    def search(rows: Rows, found: Array) -> Array:
        planes, precisions = samples.planes(rows)
        hard.search(receiver.planar, weighted)(planes, table, precisions, found)
        return found

    if costs is not None:
        gains = savings(costs, len(c))

        def weigh(rows: slice) -> None:
            planes, precisions = samples.planes(rows)
            chances = np.empty((rows.stop - rows.start, len(c)))
            soft.posteriors(receiver.planar, chances.dtype)(planes, table, precisions, chances)
            cheapest(chances, gains, out[rows])

        samples.for_blocks(
            weigh, workers, tried=EXP_WORK * len(c) + gains.size // 4, held=max(gains.shape)
        )
    elif not weighted and (shortcut := receiver.shortcut) is not None:

        def locate(rows: slice) -> None:
            block = out[rows]
            if len(block) < LANES:
                search(rows, block)
                return
            pairs = samples.pairs(rows)[0]
            kernel = hard.shortcut(shortcut.ring, pairs.dtype, pairs.shape[1])
            if kernel(pairs, *shortcut[1:], block):
                doubtful = np.flatnonzero(block < 0)
                block[doubtful] = search(doubtful + rows.start, np.empty_like(doubtful))

        samples.for_blocks(locate, workers, tried=len(c) // 1024)  # in case all are in doubt
    else:
        samples.for_blocks(lambda rows: search(rows, out[rows]), workers, tried=len(c))
    return out
