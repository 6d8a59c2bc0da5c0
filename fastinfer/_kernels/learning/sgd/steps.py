"""The pieces of a step on a dense row: standardising, the penalties and the average.

All act on `work`, a flat table whose rows ("planes") each hold a value for the d features and then
for the intercept. First come `SHARED_PLANES`, and then `OUTPUT_PLANES` for each output. `size` is
the padded length of a plane, `span` is d + 1 rounded up to whole vectors, and `at` is the offset of
an output's first plane; all count items.
"""

import math
from typing import Any

import numpy as np

from fastinfer._kernels.core import simd
from fastinfer._kernels.core.jit import inline
from fastinfer._kernels.learning.rows import load_masked, load_vector, vector_count

# The current row; the factor of each penalty on each weight, which undoes the standardising; each
# column's centre and 1 / deviation; and the sums of x - centre and of its square.
ROW, L2_FACTOR, L1_FACTOR, CENTRE, SCALE, SUM, SQUARES, SHARED_PLANES = range(8)
# An output's weights, their average, the batch's gradient, and the terms of `truncate`.
WEIGHTS, AVERAGE, GRADIENT, U_PLUS_Q, U_MINUS_Q, OUTPUT_PLANES = range(6)

_WARM_UP_ROWS = 256  # up to here the standardising is updated at each row, ...
_UPDATE_PERIOD = 64  # ... and then once in so many


@inline
def read_row(X: Any, row: Any, later: Any, work: Any, one: Any) -> None:
    """Copy a row to its plane, with the intercept's `one`, and start fetching a later row."""
    d, lanes = X.shape[1], simd.lanes(X)
    last = (vector_count(d + 1, X) - 1) * lanes
    j = 0
    while j < last:
        simd.prefetch(X, later * d + j)
        simd.store(work, j, load_vector(X, row * d + j, work))
        j += lanes
    simd.prefetch(X, later * d + last)
    simd.prefetch(X, later * d + last + lanes - 1)  # a masked load waits for this line too
    simd.store(work, last, load_masked(X, row * d + last, d - last, work) + one)


@inline
def dot(work: Any, at: int, span: int) -> Any:
    """Return the product of the row and the plane at `at`."""
    sums, j = simd.load(work, 0) * simd.load(work, at), simd.lanes(work)
    while j < span:
        sums = simd.fma(simd.load(work, j), simd.load(work, at + j), sums)
        j += simd.lanes(work)
    return simd.total(sums)


@inline
def add_row(work: Any, at: int, span: int, factor: Any) -> None:
    """Add `factor` times the row to the plane at `at`."""
    for j in range(0, span, simd.lanes(work)):
        simd.store(work, at + j, simd.fma(simd.load(work, j), factor, simd.load(work, at + j)))


@inline
def gradient_step(
    work: Any, at: int, size: int, span: int, source: int, gain: Any, decay: Any
) -> None:
    """w <- max(1 - decay, 0) w + gain source. The changes are summed first: each may be tiny."""
    j = 0
    while j < span:
        w = simd.load(work, at + j)
        shrink = simd.maximum(simd.load(work, L2_FACTOR * size + j) * -decay, -1) * w
        simd.store(work, at + j, w + simd.fma(simd.load(work, source + j), gain, shrink))
        j += simd.lanes(work)


@inline
def truncate(work: Any, at: int, size: int, span: int, amount: Any) -> None:
    """Pull the weights toward zero by all the L1 penalty they still owe, but not past it.

    It is the cumulative penalty of Tsuruoka, Tsujii and Ananiadou (2009): u is the total penalty
    due and q the total applied. Keeping u + q and u - q avoids their cancellation.
    """
    for j in range(0, span, simd.lanes(work)):
        due = simd.load(work, L1_FACTOR * size + j) * amount
        above = simd.load(work, at + U_PLUS_Q * size + j) + due
        below = simd.load(work, at + U_MINUS_Q * size + j) + due
        w = simd.load(work, at + j)
        paid = simd.maximum(-below, simd.minimum(above, w))
        simd.store(work, at + j, w - paid)
        simd.store(work, at + U_PLUS_Q * size + j, above - paid)
        simd.store(work, at + U_MINUS_Q * size + j, below + paid)


@inline
def update_average(work: Any, at: int, size: int, span: int, share: Any) -> None:
    """average <- average + share (w - average)."""
    for j in range(0, span, simd.lanes(work)):
        mean = simd.load(work, at + AVERAGE * size + j)
        mean = simd.fma(simd.load(work, at + j) - mean, share, mean)
        simd.store(work, at + AVERAGE * size + j, mean)


@inline
def update_moments(work: Any, size: int, span: int) -> None:
    """Add the row to the running moments."""
    j = 0
    while j < span:
        x = simd.load(work, j) - simd.load(work, CENTRE * size + j)
        simd.store(work, SUM * size + j, simd.load(work, SUM * size + j) + x)
        simd.store(work, SQUARES * size + j, simd.fma(x, x, simd.load(work, SQUARES * size + j)))
        j += simd.lanes(work)


@inline
def rows_to_absorb(seen: int) -> int:
    """Return the number of rows since the last update if one is due, and otherwise 0."""
    return 1 if seen <= _WARM_UP_ROWS else _UPDATE_PERIOD * (seen & (_UPDATE_PERIOD - 1) == 0)


@inline
def update_scaling(
    work: Any, d: int, size: int, outputs: int, seen: int, l2: float, centred: bool
) -> None:
    """Update the centre and scale from the running moments, and the weights to match.

    The scores stay as they were, unless a column's spread has jumped: a weight learned while the
    column was nearly constant would be far too large, so it shrinks by the jump.
    """
    growth = 1 + 2 * rows_to_absorb(seen) / seen
    for j in range(0, d, simd.lanes(work)):
        feature = simd.iota(np.int64, 8) < d - j
        moved = simd.select(feature, simd.load(work, SUM * size + j) * (centred / seen), 0)
        squares = simd.maximum(simd.load(work, SQUARES * size + j) - moved * moved * seen, 0)
        spread = squares * (1 / seen) + l2
        old = simd.load(work, SCALE * size + j)
        scale = simd.select(spread > 1e-300, 1 / simd.sqrt(spread), 0)
        ratio = simd.select(feature, simd.minimum(old / scale, growth), 1)
        scale = simd.select(feature, scale, 0)
        simd.store(work, CENTRE * size + j, simd.load(work, CENTRE * size + j) + moved)
        simd.store(work, SCALE * size + j, simd.select(feature, scale, old))
        simd.store(work, SUM * size + j, moved * 0)
        simd.store(work, SQUARES * size + j, squares)
        simd.store(work, L1_FACTOR * size + j, scale)
        simd.store(work, L2_FACTOR * size + j, scale * scale)
        for k in range(2 * outputs):  # the weights and their average
            at = (SHARED_PLANES + (k >> 1) * OUTPUT_PLANES + (k & 1)) * size
            w = simd.load(work, at + j) * ratio
            simd.store(work, at + j, w)
            work[np.uint64(at + d)] += simd.total(w * scale * moved)


@inline
def standardise(work: Any, size: int, span: int) -> float:
    """Replace the row by (row - centre) scale, and return its squared length."""
    norm, j = simd.splat(0.0), 0
    while j < span:
        z = simd.load(work, j) - simd.load(work, CENTRE * size + j)
        z *= simd.load(work, SCALE * size + j)
        simd.store(work, j, z)
        norm = simd.fma(z, z, norm)
        j += simd.lanes(work)
    return simd.total(norm)


@inline
def write_model(work: Any, at: int, d: int, size: int, model: Any, output: int) -> bool:
    """Write a plane to `model` in the user's units, intercepts last; tell if it is finite."""
    outputs = len(model) // (d + 1)
    shift = simd.splat(work.dtype.type(0))
    for j in range(0, d, simd.lanes(work)):
        w = simd.load(work, at + j) * simd.load(work, SCALE * size + j)
        simd.store_partial(model, output * d + j, d - j, w)
        shift = simd.fma(w, simd.load(work, CENTRE * size + j), shift)
    intercept = work[at + d] - simd.total(shift)
    model[outputs * d + output] = intercept
    return math.isfinite(intercept)
