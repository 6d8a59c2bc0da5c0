"""Partitioned overlap-save filtering (Soo and Pang, 1990), and its gradient constraint.

Partitions 1 to P - 1 need only past blocks, so their echo is ready when a block starts. Partition
0 is convolved in the time domain as the samples arrive. So the canceller adds no delay.
"""

import numpy as np

from fastinfer._kernels.core.jit import borrowing
from fastinfer._kernels.core.outline import outlined
from fastinfer._kernels.core.simd import fma, lanes, load, splat, store
from fastinfer._kernels.echo import fft
from fastinfer._kernels.echo.state import (
    ECHO_ESTIMATE,
    ECHO_SPECTRUM,
    FAST,
    HEAD_TAPS,
    RESIDUAL_PSD,
    SLOW,
    TABLES,
    TAIL_ECHO,
    VARIANCE,
    WEIGHTS,
    Pair,
    Path,
    Row,
    block_size,
    load_pair,
    ring_row,
    store_pair,
)


@borrowing
def estimate_echo(path: Path, start: int, stop: int) -> None:
    """Fill both filters' `ECHO_ESTIMATE` for samples `start` to `stop` of this block."""
    rows, size, inputs = path.rows, block_size(path), path.scalars.inputs
    width = lanes(rows)
    step = 2 * width  # two vectors at a time, whose sums the processor overlaps
    for n in range(start & -step, stop, step):
        slow_tail, fast_tail = rows[TAIL_ECHO + SLOW][size:], rows[TAIL_ECHO + FAST][size:]
        slow0, slow1 = load(slow_tail, n) * (1 / size), load(slow_tail, n + width) * (1 / size)
        fast0, fast1 = load(fast_tail, n) * (1 / size), load(fast_tail, n + width) * (1 / size)
        for speaker in range(inputs):
            far, taps = path.far_history[ring_row(path, speaker)], rows[HEAD_TAPS + speaker]
            for lag in range(size):
                x0, x1 = load(far, size + n - lag), load(far, size + n + width - lag)
                # An unsigned index spares Numba's test for a negative one.
                slow_tap, fast_tap = taps[np.uint64(lag)], taps[np.uint64(size + lag)]
                slow0, slow1 = fma(x0, slow_tap, slow0), fma(x1, slow_tap, slow1)
                fast0, fast1 = fma(x0, fast_tap, fast0), fma(x1, fast_tap, fast1)
        store_pair(rows[ECHO_ESTIMATE], n, slow0, fast0)
        store_pair(rows[ECHO_ESTIMATE], n + width, slow1, fast1)


@outlined
def add_entries(path: Path, start: int, stop: int) -> None:
    """Add entries `start` to `stop` of both filters to `ECHO_SPECTRUM` and `RESIDUAL_PSD`."""
    _, _, rows, filters, _, far_spectra = path
    for entry in range(start, stop):
        for k in range(0, block_size(path), lanes(rows)):
            x = load_pair(far_spectra[ring_row(path, entry)], k)
            add_echo(rows[ECHO_SPECTRUM + SLOW], k, x, load_pair(filters[entry, WEIGHTS + SLOW], k))
            add_echo(rows[ECHO_SPECTRUM + FAST], k, x, load_pair(filters[entry, WEIGHTS + FAST], k))
            add_residual(rows[RESIDUAL_PSD], k, x, load_pair(filters[entry, VARIANCE], k))


@borrowing
def add_echo(echo_spectrum: Row, k: int, x: Pair, w: Pair) -> None:
    """Y += X W, for a vector of bins from k on."""
    (xr, xi), (wr, wi) = x, w
    yr, yi = load_pair(echo_spectrum, k)
    store_pair(echo_spectrum, k, fma(xr, wr, fma(-xi, wi, yr)), fma(xr, wi, fma(xi, wr, yi)))


@borrowing
def add_residual(residual_psd: Row, k: int, x: Pair, variances: Pair) -> None:
    """Add V |X|^2 of both filters, for a vector of bins from k on."""
    (xr, xi), (slow_v, fast_v) = x, variances
    power = fma(xr, xr, xi * xi)
    slow, fast = load_pair(residual_psd, k)
    store_pair(residual_psd, k, fma(slow_v, power, slow), fma(fast_v, power, fast))


@borrowing
def constrain(path: Path, all_partitions: bool) -> None:
    """Cut partition 0 of both filters, or all partitions, to B taps, and renew `HEAD_TAPS`."""
    scalars, fft_plan, rows, filters, _, _ = path
    size, inputs, zero = block_size(path), scalars.inputs, splat(np.float32(0))
    entries = len(filters) if all_partitions else inputs
    for entry in range(entries):
        weights = filters[entry][WEIGHTS : WEIGHTS + 2]
        fft.inverse(fft_plan, weights, weights)
    if all_partitions:
        for which in range(2):
            _fold_aliased_taps(path, which)
    for entry in range(entries):
        weights = filters[entry][WEIGHTS : WEIGHTS + 2]
        for n in range(0, size, lanes(rows)):
            slow, fast = load(weights[SLOW], n) * (1 / size), load(weights[FAST], n) * (1 / size)
            store_pair(weights[SLOW], n, slow, zero)
            store_pair(weights[FAST], n, fast, zero)
            if entry < inputs:
                store_pair(rows[HEAD_TAPS + entry], n, slow, fast)
        fft.forward(fft_plan, weights, weights)


@borrowing
def _fold_aliased_taps(path: Path, which: int) -> None:
    """Hand taps B to 2B - 1 of each partition, now in the time domain, to its neighbours.

    Unconstrained updates fill tap B + n. It acts at that lag on B - n samples of a block, and at
    lag n - B, negated, on the other n. Moving it in those shares keeps the mean response, and lets
    a drifting path cross from one partition to the next.
    """
    scalars, _, rows, filters, _, _ = path
    size, inputs, row = block_size(path), scalars.inputs, WEIGHTS + which
    for entry in range(len(filters)):
        earlier, later = entry - inputs, entry + inputs
        for n in range(0, size, lanes(rows)):
            taps, ramp = load(filters[entry, row], n), load(rows[TABLES], size + n)
            if earlier >= 0:
                taps = fma(load(filters[earlier, row], size + n), 1 - ramp, taps)
            if later < len(filters):
                taps = fma(load(filters[later, row], size + n), -ramp, taps)
            store(filters[entry, row], n, taps)
