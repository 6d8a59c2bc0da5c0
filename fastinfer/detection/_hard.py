"""Hard decisions."""

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from fastinfer import _checks
from fastinfer._checks import Array
from fastinfer._kernels.detection import hard
from fastinfer._kernels.detection.front import LANES
from fastinfer._parallel import MAX_WORKERS
from fastinfer.constellations import Constellation
from fastinfer.constellations.constellation import remembered
from fastinfer.detection._bayes import cheapest, savings
from fastinfer.detection._receiver import receiver_of
from fastinfer.detection.samples import EXP_WORK, Rows, Samples

Slicer: TypeAlias = tuple[Any, Array]  # a kernel, and its layout

_MOST_AT_ONCE = 1 << 16
_DTYPES = {*map(np.dtype, "fd")}, {*map(np.dtype, "FD")}  # for real and for complex points
_NUMBERS = float, np.float64, int
_PADDED, _INDEX = np.arange(LANES), np.dtype(np.int64)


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
    if type(z) is not np.ndarray:
        z = _checks.unmasked(z, "z")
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
            cheapest(samples.posteriors(rows, table), gains, out[rows])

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


def _at_once(c: Constellation, z: Array, n0: Any, rule: Any, workers: Any) -> Array | None:
    """Decide a short array of scalars on a grid or ring, sooner than `Samples` is set up.

    Return None for anything else, which includes all bad input and any sample in doubt.
    """
    if not (
        z.ndim == 1
        and 0 < (count := len(z)) <= _MOST_AT_ONCE
        and type(n0) in _NUMBERS
        and 0.0 < n0 < math.inf
        and type(rule) is str
        and (workers is None or (type(workers) is int and 1 <= workers <= MAX_WORKERS))
        and (slicer := _slicers(c).get((z.dtype, rule)) or _new_slicer(c, z.dtype, rule))
    ):
        return None
    kernel, layout = slicer
    if count < LANES:
        out = np.empty(LANES, _INDEX)
        return None if kernel(z.take(_PADDED, mode="clip"), layout, out) else out[:count].copy()
    out = np.empty(count, _INDEX)
    return None if kernel(z if z.flags.carray else z.copy(), layout, out) else out


@remembered
def _slicers(_: Constellation) -> dict[tuple[Any, str], Slicer]:
    return {}


def _new_slicer(c: Constellation, dtype: Any, rule: str) -> Slicer | None:
    """Find and keep the shortcut for scalar samples of `dtype`, if they have one."""
    receiver = receiver_of(c)
    nearest = rule == "ml" or (rule == "map" and receiver.equiprobable)
    fits = receiver.width == 1 and dtype in _DTYPES[receiver.complex]
    if not (nearest and fits and (shortcut := receiver.shortcut)):
        return None
    kernel = hard.shortcut(shortcut.ring, dtype, 1 + receiver.complex)
    return _slicers(c).setdefault((dtype, rule), (kernel, shortcut.layout))
