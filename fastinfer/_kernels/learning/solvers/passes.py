"""One pass over dense rows: form their scores, apply a loss, and add the rows back up.

The rows go eight at a time, one in each lane of a table that has a vector for each output. They are
first copied to a `block`, less the `centre`, which is padded to whole vectors and whose entry after
the last column is minus that of the intercept's column. theta is (outputs, len(centre)).
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fastinfer._kernels.core import jit, machine, simd
from fastinfer._kernels.core.shuffle import evens, odds
from fastinfer._kernels.core.simd import Lanes
from fastinfer._kernels.core.workspace import aligned_zeros
from fastinfer._kernels.learning.losses import LOSSES, targets_offset

LANES = 8
_AHEAD = 8192  # bytes


@jit.inline
def load_masked(X: Any, at: int, count: int) -> Lanes:
    """Load at most `count` items as float64; the other lanes are zero."""
    return simd.convert(simd.load_partial(X, at, count), np.float64)


@jit.inline
def _fold(a: Lanes, b: Lanes) -> Lanes:
    return evens(a, b) + odds(a, b)


@jit.borrowing
def _read_rows(matrix: Any, rows: Any, start: int, block: Any) -> None:
    """Copy eight centred rows to `block`; past the end, the last row repeats."""
    X, centre = matrix
    d, tail, last = X.shape[1], len(centre) - simd.lanes(X), len(rows) - 1
    ahead = _AHEAD // (d * X.itemsize) + 1
    for r in range(LANES):
        row = np.int64(rows[np.uint64(min(start + r, last))]) * d
        later, j = np.int64(rows[np.uint64(min(start + r + ahead, last))]) * d, 0
        while j < tail:
            simd.prefetch(X, later + j)
            x = simd.convert(simd.load(X, row + j), np.float64)
            simd.store(block, r * len(centre) + j, x - simd.load_like(x, centre, j))
            j += simd.lanes(X)
        simd.prefetch(X, later + tail)
        x = load_masked(X, row + tail, d - tail)
        simd.store(block, r * len(centre) + tail, x - simd.load_like(x, centre, tail))


@jit.borrowing
def _score_two_rows(block: Any, at: int, theta: Any, start: int, size: int) -> Lanes:
    """Return partial sums of a row's score in the first half of the lanes, and of the next's."""
    first = second = simd.splat(0.0)
    for j in range(0, size, LANES):
        w = simd.load(theta, start + j)
        first = simd.fma(w, simd.load(block, at + j), first)
        second = simd.fma(w, simd.load(block, at + size + j), second)
    return _fold(first, second)


@jit.borrowing
def _score_rows(block: Any, theta: Any, start: int, size: int) -> Lanes:
    """Return each row's score under the weights of theta that begin at `start`."""
    s01 = _score_two_rows(block, 0, theta, start, size)
    s23 = _score_two_rows(block, 2 * size, theta, start, size)
    s45 = _score_two_rows(block, 4 * size, theta, start, size)
    s67 = _score_two_rows(block, 6 * size, theta, start, size)
    return _fold(_fold(s01, s23), _fold(s45, s67))


@jit.borrowing
def _add_rows(block: Any, factors: Lanes, total: Any, start: int, size: int, squared: bool) -> None:
    for j in range(0, size, LANES):
        sums = simd.load(total, start + j)
        for r in range(LANES):
            x = simd.load(block, r * size + j)
            sums = simd.fma(x * x if squared else x, simd.lane(factors, r), sums)
        simd.store(total, start + j, sums)


@functools.cache
def sweep(dtype: np.dtype[Any], single: bool, loss_name: str | None) -> Callable[..., float]:
    """Return the kernel that takes the listed `rows` of the `matrix`, (X, centre), in three stages.

    1. Their scores come from `theta` or, if that is empty, from the first plane of `terms`.
    2. A loss turns scores into slopes, and the kernel returns its sum under the weights.
    3. Unless `total` is empty, it gains the rows, or their squares, times the results so far.

    `rule` is (targets, weights, epsilon, squared). The planes of `terms`, as many as it has,
    receive the scores, slopes and curvatures. Each is (outputs, rows), as the targets are.
    """
    loss, has_loss = LOSSES[loss_name or "squared_error"].over_outputs, loss_name is not None
    X, row = np.frombuffer(b"", dtype).reshape(0, 0), np.frombuffer(b"").reshape(0, 0)  # read-only
    given = jit.type_of((X, row.ravel())), jit.array(np.uint32), jit.type_of((row, row, 0.0, False))
    theta, total, terms = (jit.array(np.float64, ndim, writable=True) for ndim in (1, 1, 3))

    @jit.kernel(*given, theta, total, terms)
    def run(matrix: Any, rows: Any, rule: Any, theta: Any, total: Any, terms: Any) -> float:
        machine.align_frame()
        (targets, weights, epsilon, squared), n, size = rule, len(rows), len(matrix[1])
        outputs, value = 1 if single else len(targets), simd.splat(0.0)
        targets_at = targets_offset(outputs, LANES)
        table = aligned_zeros(2 * targets_at, total.dtype)
        block = aligned_zeros(LANES * size, total.dtype)
        for i in range(0, n, LANES):
            count, factor = min(LANES, n - i), simd.splat(1.0)
            if size:
                _read_rows(matrix, rows, i, block)
            for c in range(outputs):
                if len(theta):
                    scores = _score_rows(block, theta, c * size, size)
                    if len(terms):
                        simd.store_partial(terms, c * n + i, count, scores)
                else:
                    scores = simd.load_partial(terms, c * n + i, count)
                simd.store(table, c * LANES, scores)
                if has_loss:
                    goals = simd.load_partial(targets, c * n + i, count)
                    simd.store(table, targets_at + c * LANES, goals)
            if has_loss:
                losses, curvature = loss(simd.splat(0.0), LANES, table, 0, outputs, epsilon)
                factor = simd.load_partial(weights, i, count)
                value = simd.fma(losses, factor, value)
                if len(terms):
                    simd.store_partial(terms, 2 * outputs * n + i, count, curvature)
            for c in range(outputs):
                u = simd.load(table, c * LANES)
                if has_loss and len(terms):
                    simd.store_partial(terms, (outputs + c) * n + i, count, u)
                if len(total):
                    _add_rows(block, u * factor, total, c * size, size, squared and not has_loss)
        return simd.total(value)

    return run
