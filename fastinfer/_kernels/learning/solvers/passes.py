"""One pass over dense or sparse rows: form their scores, apply a rule, and add the rows back up.

The rows go eight at a time, one in each lane of a table that has a vector for each output. Only
`forward` (scores into the table) and `backward` (rows times the table) know how they are stored.

A `matrix` is (values, columns, starts, centre, d). Dense rows lie in `values` alone and are taken
less `centre`; their theta is (outputs, len(centre)). Sparse rows are CSR and never centred; their
theta is (d + 1, outputs), with several outputs padded to whole vectors, and its rows alternate with
those of `total` so that one fetch from memory serves both. The intercept's column is -centre[d] in
the first case and -centre[0] in the second. A `span` is a block's first row, its number of rows,
the number of outputs, and the distance between the rows of theta.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types

from fastinfer._kernels.core import jit, machine, simd
from fastinfer._kernels.core.shuffle import evens, odds
from fastinfer._kernels.core.simd import Lanes
from fastinfer._kernels.core.workspace import aligned_zeros
from fastinfer._kernels.learning.losses import LOSSES, targets_offset
from fastinfer._kernels.learning.rows import load_masked, load_vector, vector_count

LANES = 8
_AHEAD = 8192  # bytes


@jit.inline
def _scalar_zero() -> Lanes:
    return 0.0


@jit.inline
def _vector_zero() -> Lanes:
    return simd.splat(0.0)


@jit.inline
def _fold(a: Lanes, b: Lanes) -> Lanes:
    return evens(a, b) + odds(a, b)


@jit.borrowing
def _read_dense(matrix: Any, rows: Any, start: int, block: Any) -> None:
    """Copy eight centred rows to `block`; past the end, the last row repeats."""
    X, _, _, centre, d = matrix
    tail, last = (vector_count(d + 1, X) - 1) * simd.lanes(X), len(rows) - 1
    ahead = _AHEAD // (d * X.itemsize) + 1
    for r in range(LANES):
        row = np.int64(rows[np.uint64(min(start + r, last))]) * d
        later, j = np.int64(rows[np.uint64(min(start + r + ahead, last))]) * d, 0
        while j < tail:
            simd.prefetch(X, later + j)
            x = load_vector(X, row + j, block)
            simd.store(block, r * len(centre) + j, x - simd.load_like(x, centre, j))
            j += simd.lanes(X)
        simd.prefetch(X, later + tail)
        x = load_masked(X, row + tail, d - tail, block)
        simd.store(block, r * len(centre) + tail, x - simd.load_like(x, centre, tail))


@jit.borrowing
def _forward_dense(matrix: Any, span: Any, block: Any, theta: Any, table: Any, _: Any) -> None:
    outputs, size = span[2:]
    for c in range(outputs):
        s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = simd.splat(0.0)
        for v in range(vector_count(matrix[4] + 1, block)):
            j = v * LANES
            w = simd.load(theta, c * size + j)
            s0 = simd.fma(w, simd.load(block, j), s0)
            s1 = simd.fma(w, simd.load(block, j + size), s1)
            s2 = simd.fma(w, simd.load(block, j + 2 * size), s2)
            s3 = simd.fma(w, simd.load(block, j + 3 * size), s3)
            s4 = simd.fma(w, simd.load(block, j + 4 * size), s4)
            s5 = simd.fma(w, simd.load(block, j + 5 * size), s5)
            s6 = simd.fma(w, simd.load(block, j + 6 * size), s6)
            s7 = simd.fma(w, simd.load(block, j + 7 * size), s7)
        low, high = _fold(_fold(s0, s1), _fold(s2, s3)), _fold(_fold(s4, s5), _fold(s6, s7))
        simd.store(table, c * LANES, _fold(low, high))


@jit.borrowing
def _backward_dense(
    matrix: Any, span: Any, block: Any, total: Any, table: Any, _: Any, squared: bool
) -> None:
    outputs, size = span[2:]
    for c in range(outputs):
        factors = simd.load(table, c * LANES)
        for v in range(vector_count(matrix[4] + 1, block)):
            sums = simd.load(total, c * size + v * LANES)
            for r in range(LANES):
                x = simd.load(block, r * size + v * LANES)
                sums = simd.fma(x * x if squared else x, simd.lane(factors, r), sums)
            simd.store(total, c * size + v * LANES, sums)


@jit.borrowing
def _forward_sparse(
    matrix: Any, span: Any, spare: Any, theta: Any, table: Any, zero: Lanes
) -> None:
    """`zero` is a scalar for one output, and otherwise a vector that runs across the outputs."""
    (values, columns, starts, centre, d), (start, count, outputs, size) = matrix, span
    for r in range(count):
        for c in range(0, outputs, LANES):
            score = simd.load_like(zero, theta, np.uint64(d * size + c)) * -centre[0]
            other = zero  # two sums take turns, so that neither waits for its last addition
            for at in range(starts[start + r], starts[start + r + 1]):
                x, j = np.float64(values[np.uint64(at)]), columns[np.uint64(at)] * size + c
                score, other = other, score + simd.load_like(zero, theta, np.uint64(j)) * x
            simd.store(spare, c, score + other)
        for c in range(outputs):
            table[c * LANES + r] = spare[c]


@jit.borrowing
def _backward_sparse(
    matrix: Any, span: Any, spare: Any, total: Any, table: Any, zero: Lanes, squared: bool
) -> None:
    (values, columns, starts, centre, d), (start, count, outputs, size) = matrix, span
    for r in range(count):
        for c in range(outputs):
            spare[c] = table[c * LANES + r]
        for c in range(0, outputs, LANES):
            factor = simd.load_like(zero, spare, c)
            _add(total, d * size + c, factor * -centre[0])
            for at in range(starts[start + r], starts[start + r + 1]):
                x, j = np.float64(values[np.uint64(at)]), columns[np.uint64(at)] * size + c
                _add(total, j, factor * (x * x if squared else x))


@jit.borrowing
def _add(total: Any, at: int, x: Lanes) -> None:
    simd.store(total, np.uint64(at), simd.load_like(x, total, np.uint64(at)) + x)


@jit.borrowing
def _copy_in(source: Any, span: Any, table: Any, at: int) -> None:
    for c in range(len(source)):
        lanes = simd.load_partial(source, c * source.shape[1] + span[0], span[1])
        simd.store(table, at + c * LANES, lanes)


@jit.borrowing
def _copy_out(table: Any, span: Any, out: Any, plane: int) -> None:
    planes, outputs, n = out.shape
    for c in range(outputs if plane < planes else 0):
        at = (plane * outputs + c) * n + span[0]
        simd.store_partial(out, at, span[1], simd.load(table, c * LANES))


@jit.borrowing
def _softmax_hessian(table: Any, outputs: int, targets_at: int, masses_at: int) -> None:
    """z <- m (z - m'z / sum m). Taking the true class's z from all first keeps the digits."""
    own = mean = mass = simd.splat(0.0)
    for at in range(0, outputs * LANES, LANES):
        own += simd.load(table, at) * simd.load(table, targets_at + at)
    for at in range(0, outputs * LANES, LANES):
        m = simd.load(table, masses_at + at)
        mean, mass = mean + m * (simd.load(table, at) - own), mass + m
    mean = mean / simd.maximum(mass, 1e-300)
    for at in range(0, outputs * LANES, LANES):
        deviation = simd.load(table, at) - own - mean
        simd.store(table, at, deviation * simd.load(table, masses_at + at))


@functools.cache
def sweep(dtype: np.dtype[Any], sparse: bool, single: bool, loss_name: str | None) -> Any:
    """Return the kernel that adds sum_i u_i x_i, or u_i x_i^2 if `squared`, to `total`.

    For a loss, u is its slope times `factors` (one row of weights), and the weighted sum of the
    losses is returned; `out`, unless empty, receives the scores, slopes and curvatures. With no
    loss, u is `factors` itself if theta is empty, and otherwise the scores times the curvatures in
    `factors` (for a softmax, the weighted probabilities); `out` may receive u.

    `rule` is (targets, factors, epsilon, squared); the first two and each plane of `out` are
    (outputs, rows). `rows` lists the dense rows to take; sparse ones are all taken.
    """
    forward = _forward_sparse if sparse else _forward_dense
    backward = _backward_sparse if sparse else _backward_dense
    loss, has_loss = LOSSES[loss_name or "squared_error"].over_outputs, loss_name is not None
    across = _scalar_zero if single else _vector_zero
    doubles, indices, by_output = (
        jit.array(np.float64),
        jit.array(np.uint32),
        jit.array(np.float64, 2),
    )
    storage = types.Tuple([jit.array(dtype), indices, jit.array(np.int64), doubles, types.int64])
    given = types.Tuple([by_output, by_output, types.float64, types.boolean])
    results = jit.array(np.float64, writable=True), jit.array(np.float64, 3, writable=True)

    @jit.kernel(storage, indices, given, doubles, *results)
    def run(matrix: Any, rows: Any, rule: Any, theta: Any, total: Any, out: Any) -> float:
        machine.align_frame()
        targets, factors, epsilon, squared = rule
        outputs = 1 if single else len(targets)
        size = (
            2 * (1 if single else vector_count(outputs, total) * LANES)
            if sparse
            else len(matrix[3])
        )
        targets_at, value = targets_offset(outputs, LANES), simd.splat(0.0)
        table = aligned_zeros(3 * targets_at, total.dtype)
        block = aligned_zeros(LANES * size, total.dtype)
        for start in range(0, len(rows), LANES):
            span = start, min(LANES, len(rows) - start), outputs, size
            if not sparse:
                _read_dense(matrix, rows, start, block)
            if len(theta):
                forward(matrix, span, block, theta, table, across())
            if has_loss:
                _copy_in(targets, span, table, targets_at)
                _copy_out(table, span, out, 0)
                losses, curvature = loss(simd.splat(0.0), LANES, table, 0, outputs, epsilon)
                _copy_out(table, span, out, 1)
                if len(out):
                    simd.store_partial(out, 2 * targets.size + start, span[1], curvature)
                weights = simd.load_partial(factors, start, span[1])
                value = simd.fma(losses, weights, value)
                for at in range(0, outputs * LANES, LANES):
                    simd.store(table, at, simd.load(table, at) * weights)
            elif not len(theta):
                _copy_in(factors, span, table, 0)
            elif single:
                simd.store(table, 0, simd.load(table, 0) * simd.load_partial(factors, *span[:2]))
            else:
                _copy_in(targets, span, table, targets_at)
                _copy_in(factors, span, table, 2 * targets_at)
                _softmax_hessian(table, outputs, targets_at, 2 * targets_at)
            if not has_loss:
                _copy_out(table, span, out, 0)
            backward(matrix, span, block, total, table, across(), squared and not has_loss)
        return simd.total(value)

    return run


@functools.cache
def gather(dtype: np.dtype[Any]) -> Callable[..., None]:
    """Return the kernel that copies a dense part of X - `centre` to `out`, its rows scaled."""
    doubles, out = jit.array(np.float64), jit.array(np.float64, 2, writable=True)

    @jit.kernel(
        jit.array(dtype, 2), jit.array(np.uint32), jit.array(np.int64), doubles, doubles, out
    )
    def run(X: Any, rows: Any, columns: Any, centre: Any, scales: Any, out: Any) -> None:
        for i, row in enumerate(rows):
            if len(columns) < X.shape[1]:
                for k, j in enumerate(columns):
                    out[i, k] = (X[row, j] - centre[j]) * scales[i]
                continue
            for j in range(0, X.shape[1], LANES):
                simd.prefetch(X, rows[min(i + 4, len(rows) - 1)] * X.shape[1] + j)
            for j in range(X.shape[1]):
                out[i, j] = (X[row, j] - centre[j]) * scales[i]

    return run


@functools.cache
def renumber() -> Callable[..., int]:
    """Return the kernel that numbers the columns in use as they first appear, and counts them."""
    indices = jit.array(np.uint32, writable=True)

    @jit.kernel(indices, indices, indices)
    def run(columns: Any, numbers: Any, used: Any) -> int:
        count = 0
        for at, column in enumerate(columns):
            if not numbers[column]:  # they start as zeros, and hold the new number plus one
                used[count] = column
                count += 1
                numbers[column] = count
            columns[at] = numbers[column] - 1
        return count

    return run
