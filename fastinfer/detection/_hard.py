"""Hard decisions."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks
from fastinfer._checks import Array
from fastinfer._kernels.detection import hard, soft
from fastinfer._kernels.detection.front import LANES
from fastinfer._parallel import MAX_WORKERS
from fastinfer.constellations import Constellation
from fastinfer.detection._bayes import cheapest, savings
from fastinfer.detection._receiver import receiver_of
from fastinfer.detection._samples import EXP_WORK, Rows, Samples

_MOST_AT_ONCE = 1 << 16
# The dtype of a sample's numbers, and how many it has.
_PARTS = {np.dtype(code): (np.dtype(code.lower()), 1 + code.isupper()) for code in "fdFD"}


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
    if gain is None and costs is None and (out := _at_once(c, z, n0, rule, workers)) is not None:
        return out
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
            if kernel(pairs.ravel(), shortcut.layout, block):
                doubtful = np.flatnonzero(block < 0)
                block[doubtful] = search(doubtful + rows.start, np.empty_like(doubtful))

        samples.for_blocks(locate, workers, tried=len(c) // 1024)  # in case all are in doubt
    else:
        samples.for_blocks(lambda rows: search(rows, out[rows]), workers, tried=len(c))
    return out


def _at_once(c: Constellation, z: Any, n0: Any, rule: Any, workers: Any) -> Array | None:
    """Decide a short, plain array on a grid or ring, in less time than `Samples` takes to set up.

    Return None for anything else, which includes all bad input and any sample in doubt.
    """
    receiver = receiver_of(c)
    if not (
        type(z) is np.ndarray
        and z.ndim == 1
        and LANES <= len(z) <= _MOST_AT_ONCE
        and z.dtype in _PARTS
        and z.dtype.kind == receiver.scalar_kind
        and z.flags.c_contiguous
        and z.flags.aligned
        and (isinstance(n0, float) or type(n0) is int)
        and 0 < n0 < math.inf
        and type(rule) is str
        and (rule == "ml" or (rule == "map" and receiver.equiprobable))
        and (workers is None or (type(workers) is int and 1 <= workers <= MAX_WORKERS))
        and (shortcut := receiver.shortcut) is not None
    ):
        return None
    part, width = _PARTS[z.dtype]
    out = np.empty(len(z), np.int64)
    kernel = hard.shortcut(shortcut.ring, part, width)
    return None if kernel(z.view(part) if width == 2 else z, shortcut.layout, out) else out
