"""One pass over the listed rows, in double precision: a loss and its gradient.

`weights` is indexed by row and may be empty, which stands for all ones.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fastinfer._kernels.core import jit, machine, simd
from fastinfer._kernels.core.shuffle import evens, odds
from fastinfer._kernels.core.simd import Lanes
from fastinfer._kernels.core.workspace import aligned_zeros, padded
from fastinfer._kernels.learning.losses import LOSSES, SMOOTH_HINGE, target_of, targets_offset
from fastinfer._kernels.learning.rows import load_masked, load_vector, row_and_weight, vector_count

_DOUBLES = jit.array(np.float64)
_OUT = jit.array(np.float64, writable=True)
_ROWS = jit.array(np.uint32)
_AHEAD = 8192  # bytes
_LANES, _GROUPS = 8, 2
_NEGLIGIBLE = 1e-25  # a slope whose products could be subnormal in float32, and slow
_BLOCK = _LANES * _GROUPS


@jit.inline
def _centre(X: Any, row: Any, later: Any, frame: Any, block: Any, at: int) -> Lanes:
    """Copy a row less the first half of `frame`, and fetch ahead from item `later` of X.

    Return a vector whose total is the row's leverage.
    """
    d, half, lanes = X.shape[1], len(frame) >> 1, simd.lanes(X)
    tail = (vector_count(d + 1, X) - 1) * lanes
    simd.prefetch(X, later + tail)
    simd.prefetch(X, later + tail + lanes - 1)
    x = load_masked(X, row * d + tail, d - tail, block)
    x -= simd.load_like(x, frame, tail)
    simd.store(block, at + tail, x)
    norm, j = x * x * simd.load_like(x, frame, half + tail), 0
    while j < tail:
        simd.prefetch(X, later + j)
        x = load_vector(X, row * d + j, block)
        x -= simd.load_like(x, frame, j)
        simd.store(block, at + j, x)
        norm = simd.fma(x * x, simd.load_like(x, frame, half + j), norm)
        j += lanes
    return norm


@jit.inline
def _fold(a: Lanes, b: Lanes) -> Lanes:
    return evens(a, b) + odds(a, b)


@jit.inline
def _scores(block: Any, at: int, size: int, span: int, theta: Any, first: int) -> Lanes:
    """Return the products of eight rows of the block with one output's weights."""
    s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = simd.splat(block.dtype.type(0))
    j = 0
    while j < span:
        w, k = simd.load(theta, first + j), at + j
        s0 = simd.fma(w, simd.load(block, k), s0)
        s1 = simd.fma(w, simd.load(block, k + size), s1)
        s2 = simd.fma(w, simd.load(block, k + 2 * size), s2)
        s3 = simd.fma(w, simd.load(block, k + 3 * size), s3)
        s4 = simd.fma(w, simd.load(block, k + 4 * size), s4)
        s5 = simd.fma(w, simd.load(block, k + 5 * size), s5)
        s6 = simd.fma(w, simd.load(block, k + 6 * size), s6)
        s7 = simd.fma(w, simd.load(block, k + 7 * size), s7)
        j += simd.lanes(block)
    return _fold(_fold(_fold(s0, s1), _fold(s2, s3)), _fold(_fold(s4, s5), _fold(s6, s7)))


@jit.inline
def _add_rows(
    sums: Any, first: int, span: int, block: Any, at: int, size: int, by: Lanes, fetch: bool
) -> None:
    """Add eight rows of the block, each times its lane of `by`, and perhaps `fetch` the next."""
    j = 0
    while j < span:
        total = simd.load(sums, first + j)
        for r in range(_LANES):
            if fetch:
                simd.prefetch(block, at + (r + _LANES) * size + j)
            total = simd.fma(simd.load(block, at + r * size + j), simd.lane(by, r), total)
        simd.store(sums, first + j, total)
        j += simd.lanes(block)


@functools.cache
def gather(dtype: np.dtype[Any]) -> Callable[..., None]:
    """Return the kernel that copies scattered rows as `gradient` sees them, with leverages.

    If any `columns` are listed it keeps only those.
    """
    inputs = jit.array(dtype, 2), _ROWS, jit.array(np.intp), _DOUBLES

    @jit.kernel(*inputs, jit.array(np.float64, 2, writable=True), _OUT)
    def copy_rows(X: Any, rows: Any, columns: Any, frame: Any, block: Any, leverages: Any) -> None:
        row = aligned_zeros(len(frame) >> 1, leverages.dtype)
        ahead = min(_AHEAD // (X.shape[1] * X.itemsize) + 1, _LANES)
        for r in range(len(rows)):
            later = np.int64(rows[min(r + ahead, len(rows) - 1)]) * X.shape[1]
            if len(columns):
                norm = _centre(X, np.int64(rows[r]), later, frame, row, 0)
                for k, column in enumerate(columns):
                    block[r, k] = row[np.uint64(column)]
            else:
                norm = _centre(X, np.int64(rows[r]), later, frame, block, r * block.shape[1])
            leverages[r] = simd.total(norm)

    return copy_rows


@functools.cache
def gradient(dtype: np.dtype[Any], name: str, single: bool) -> Callable[..., float]:
    """Return the kernel that sums a loss over rows and adds its gradient to `total`.

    Rows are taken less the first half of `frame`, whose entry after the last column is -1 and so
    makes the intercept's column. The second half weighs their squares into a leverage;
    `importance` receives each row's weight times its curvature times its leverage.
    """
    loss = LOSSES[name].over_outputs if name in LOSSES else SMOOTH_HINGE
    classifies = name not in LOSSES or LOSSES[name].classifies
    inputs = _DOUBLES, _ROWS, _DOUBLES, _DOUBLES, _DOUBLES, jit.scalar(np.float64)

    @jit.kernel(jit.array(dtype, 2), *inputs, _OUT, _OUT)
    def add_gradient(
        X: Any,
        y: Any,
        rows: Any,
        weights: Any,
        frame: Any,
        theta: Any,
        width: float,
        total: Any,
        importance: Any,
    ) -> float:
        machine.align_frame()
        d, zero = X.shape[1], simd.splat(0.0)
        size, span = padded(d + 1), vector_count(d + 1, total) * _LANES
        outputs, ahead = 1 if single else len(theta) // size, _AHEAD // (d * X.itemsize) + 1
        # For each group of eight rows: the loss's table, then the weights and the leverages.
        goals = targets_offset(outputs, _LANES)
        extras, group = 2 * goals, 2 * goals + 2 * _LANES
        block = aligned_zeros(_BLOCK * size, total.dtype)
        sums = aligned_zeros(outputs * size, total.dtype)
        table = aligned_zeros(_GROUPS * group, total.dtype)
        value, last = zero, len(rows) - 1
        for start in range(0, len(rows), _BLOCK):
            for r in range(_BLOCK):  # a short block repeats its last row, with no weight
                row = np.int64(rows[np.uint64(min(start + r, last))])
                later = np.int64(rows[np.uint64(min(start + r + ahead, last))]) * d
                at = (r >> 3) * group + (r & 7)
                weight = weights[np.uint64(row)] if len(weights) else 1.0
                table[np.uint64(at + extras)] = weight if start + r <= last else 0.0
                norm = _centre(X, row, later, frame, block, r * size)
                table[np.uint64(at + extras + _LANES)] = simd.total(norm)
                for c in range(outputs):
                    target = target_of(y, row, c, outputs, classifies)
                    table[np.uint64(at + goals + c * _LANES)] = target
            for c in range(outputs):
                for g in range(_GROUPS):
                    scores = _scores(block, g * _LANES * size, size, span, theta, c * size)
                    simd.store(table, g * group + c * _LANES, scores)
            for g in range(_GROUPS):
                at, first = g * group, start + g * _LANES
                term, curvature = loss(zero, _LANES, table, at, outputs, width)
                shares = simd.load(table, at + extras)
                value = simd.fma(term, shares, value)
                bend = curvature * shares * simd.load(table, at + extras + _LANES)
                simd.store_partial(importance, first, len(rows) - first, bend)
            for c in range(outputs):
                for g in range(_GROUPS):
                    at = g * group
                    slopes = simd.load(table, at + c * _LANES) * simd.load(table, at + extras)
                    _add_rows(sums, c * size, span, block, g * _LANES * size, size, slopes, False)
        for j in range(len(total)):
            total[j] += sums[j]
        return simd.total(value)

    return add_gradient


@functools.cache
def standardise(dtype: np.dtype[Any]) -> Callable[..., None]:
    """Return a kernel like `gather` that writes float32 rows, whose squares sum to the leverage."""

    @jit.kernel(jit.array(dtype, 2), _ROWS, _DOUBLES, jit.array(np.float32, 2, writable=True), _OUT)
    def copy_rows(X: Any, rows: Any, frame: Any, block: Any, leverages: Any) -> None:
        d, size = X.shape[1], block.shape[1]
        row, scale = aligned_zeros(size, leverages.dtype), aligned_zeros(size, leverages.dtype)
        for j in range(0, size, _LANES):
            simd.store(scale, j, simd.sqrt(simd.load(frame, size + j)))
        for r in range(len(rows)):
            later = np.int64(rows[r]) * d + _AHEAD // X.itemsize
            leverages[r] = simd.total(_centre(X, np.int64(rows[r]), later, frame, row, 0))
            for j in range(0, size, _LANES):
                z = simd.load(row, j) * simd.load(scale, j)
                simd.store(block, r * size + j, simd.convert(z, np.float32))

    return copy_rows


@functools.cache
def float32_gradient(name: str) -> Callable[..., float]:
    """Return a kernel like `gradient` for standardised float32 rows, in whole groups of eight.

    It adds to their `scores`, laid out by group and output, those of `step` times ``units[0]``.
    The gradient in `total` is in units of ``units[1]``.
    """
    loss = LOSSES[name].over_outputs if name in LOSSES else SMOOTH_HINGE
    classifies = name not in LOSSES or LOSSES[name].classifies
    singles = jit.array(np.float32, 2)
    inputs = _DOUBLES, _ROWS, _DOUBLES, singles, jit.type_of((1.0, 1.0))

    @jit.kernel(singles, *inputs, _OUT, jit.array(np.float32, 2, writable=True), _OUT)
    def add_gradient(
        Z: Any,
        y: Any,
        rows: Any,
        weights: Any,
        step: Any,
        units: Any,
        scores: Any,
        total: Any,
        curvatures: Any,
    ) -> float:
        (outputs, size), n, zero = step.shape, len(rows), simd.splat(0.0)
        value, goals = zero, targets_offset(outputs, _LANES)
        table, spare = (
            aligned_zeros(2 * goals + _LANES, scores.dtype),
            aligned_zeros(2 * _LANES, Z.dtype),
        )
        for start in range(0, n, _LANES):
            for r in range(_LANES):
                row, table[2 * goals + r] = row_and_weight(rows, weights, start + r, 1)
                for c in range(outputs):
                    table[goals + c * _LANES + r] = target_of(y, row, c, outputs, classifies)
            for c in range(outputs):
                halves, at = _scores(Z, start * size, size, size, step, c * size), c * _LANES
                simd.store(spare, 0, _fold(halves, halves))
                change = simd.convert(simd.load_like(zero, spare, 0), np.float64)
                score = simd.fma(change, units[0], simd.load(scores, start * outputs + at))
                simd.store(scores, start * outputs + at, score)
                simd.store(table, at, score)
            term, curvature = loss(zero, _LANES, table, 0, outputs, 1.0)
            shares = simd.load(table, 2 * goals)
            value = simd.fma(term, shares, value)
            simd.store_partial(curvatures, start, n - start, curvature * shares)
            for c in range(outputs):
                slopes = simd.load(table, c * _LANES) * shares * (1 / units[1])
                slopes = simd.convert(
                    simd.select(abs(slopes) < _NEGLIGIBLE, 0.0, slopes), np.float32
                )
                _add_rows(total, c * size, size, Z, start * size, size, slopes, c == outputs - 1)
        return simd.total(value)

    return add_gradient


@functools.cache
def stratified() -> Callable[..., None]:
    """Return the kernel that finds where the running sum of `masses` passes each rising point."""
    doubles = jit.array(np.float64)

    @jit.kernel(doubles, doubles, jit.array(np.int64, writable=True))
    def find(masses: Any, points: Any, places: Any) -> None:
        place, running = 0, masses[0]
        for k, point in enumerate(points):
            while running <= point and place < len(masses) - 1:
                place += 1
                running += masses[np.uint64(place)]
            places[k] = place

    return find
