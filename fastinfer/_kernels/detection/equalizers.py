"""Linear and decision-feedback equalisers of infinite length, with one frame in each lane.

With the channel H and the factored spectrum |H|^2 + noise = gain |G|^2, where G is monic and of
minimum phase, both filter the samples by the whitened matched filter H* / (gain G*), which runs
backward in time. Then they subtract G - 1 applied to their past outputs or decisions.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastinfer._kernels.constellations.nearest import nearest_in_plane
from fastinfer._kernels.core import jit, local, machine, simd
from fastinfer._kernels.core.simd import Lanes, fma, load_like, store
from fastinfer._kernels.core.workspace import aligned_zeros

LANES = 16
_TILE = 8  # rows and samples that are transposed at a time


class Filters(NamedTuple):
    """Complex numbers are rows of two reals. The filters have m + 1 taps."""

    matched: Any = np.empty((0, 2))  # conj(h) / gain
    anticausal: Any = np.empty((0, 2))  # -conj(g)
    causal: Any = np.empty((0, 2))  # -g
    feeds_decisions: bool = False
    unbias: float = 1.0
    points: Any = np.empty((0, 2))
    table: Any = np.empty((0, 4))  # for `nearest_in_plane`
    grid_labels: Any = np.empty((0, 0), np.uint32)  # (rows, columns), or empty to use `table`
    grid_axes: Any = np.empty((0, 3))  # (x, y, 1) to a column, and to a row


@jit.borrowing
def _decide(filters: Filters, x: Lanes, y: Lanes) -> Lanes:
    rows, columns = filters.grid_labels.shape
    if not rows:
        return nearest_in_plane(x, y, filters.table, False, x)
    column = _level(filters.grid_axes, 0, x, y, columns)
    row = _level(filters.grid_axes, 1, x, y, rows)
    return simd.gather(filters.grid_labels, row * columns + column)


@jit.borrowing
def _level(axes: Any, axis: int, x: Lanes, y: Lanes, levels: int) -> Lanes:
    position = fma(x, axes[axis, 0], fma(y, axes[axis, 1], axes[axis, 2] + 0.5))
    return simd.convert(simd.minimum(simd.maximum(position, 0), levels - 1), np.int32)


@functools.cache
def equalizer(parts: int) -> Callable[..., None]:
    """Return the kernel ``equalize(filters, samples, history, decided)``.

    `samples` is (parts, rows, length), with rows in multiples of `LANES` and a length of at least
    8. `history` holds the m symbols before each row, as (m, 2). `decided` is (rows, length).
    """
    step = parts * LANES  # between two samples of a lane
    transpose, transpose_back = (local.transposer(kind, _TILE) for kind in (np.float64, np.uint32))

    @jit.borrowing
    @jit.specialised
    def convolve(
        taps: Any, least: int, signal: Any, at: int, stride: int, x: Lanes, y: Lanes
    ) -> Any:
        """Add the taps from `least` on to x + jy. The newest sample comes last, to wait least."""
        for k in range(len(taps) - 1, least - 1, -1):
            real, imaginary = taps[np.uint64(k), 0], taps[np.uint64(k), 1]
            a = load_like(x, signal, at + k * stride)
            x = fma(a, real, x)
            if parts == 2:
                b = load_like(x, signal, at + k * stride + LANES)
                x, y = fma(b, -imaginary, x), fma(b, real, fma(a, imaginary, y))
        return x, y

    @jit.borrowing
    @jit.specialised
    def put(signal: Any, at: int, x: Lanes, y: Lanes) -> None:
        store(signal, at, x)
        if parts == 2:
            store(signal, at + LANES, y)

    inputs = jit.type_of(Filters()), jit.array(np.float64, 3), jit.array(np.float64, 2)

    @jit.kernel(*inputs, jit.array(np.uint32, 2, writable=True))
    def equalize(filters: Filters, samples: Any, history: Any, decided: Any) -> None:
        machine.align_frame()
        (_, rows, length), memory = samples.shape, len(history)
        received = aligned_zeros((length + memory) * step)
        outputs = aligned_zeros((memory + length + memory) * step)
        labels = aligned_zeros(length * LANES, np.uint32)
        zero = simd.splat_like(simd.iota(np.int32, LANES), 0.0)
        for k in range(memory):
            put(outputs, k * step, zero + history[k, 0], zero + history[k, 1])
        for first in range(0, rows, LANES):
            for lane in range(0, LANES, _TILE):
                for tile in range(0, length, _TILE):
                    n = min(tile, length - _TILE)  # the last tile overlaps the one before
                    for part in range(parts):
                        start = (part * rows + first + lane) * length + n
                        to = n * step + part * LANES + lane
                        transpose(samples, start, length, received, to, step)

            for n in range(length - 1, -1, -1):
                at = (memory + n) * step
                x, y = convolve(filters.matched, 0, received, n * step, step, zero, zero)
                x, y = convolve(filters.anticausal, 1, outputs, at, step, x, y)
                put(outputs, at, x, y)
            for n in range(length):
                at = (memory + n) * step
                x = load_like(zero, outputs, at)
                y = load_like(zero, outputs, at + LANES) if parts == 2 else zero
                x, y = convolve(filters.causal, 1, outputs, at, -step, x, y)
                label = _decide(filters, x * filters.unbias, y * filters.unbias)
                store(labels, n * LANES, label)
                if filters.feeds_decisions:
                    x = simd.gather(filters.points, label + label)
                    y = simd.gather(filters.points, label + label + 1)
                put(outputs, at, x, y)

            for lane in range(0, LANES, _TILE):
                for tile in range(0, length, _TILE):
                    n = min(tile, length - _TILE)
                    to = (first + lane) * length + n
                    transpose_back(labels, n * LANES + lane, LANES, decided, to, length)

    return equalize
