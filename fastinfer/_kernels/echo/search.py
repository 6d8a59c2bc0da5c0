"""The search for the echo's delay: cross-correlation with the phase transform (GCC-PHAT).

It follows Knapp and Carter (1976). The signals are decimated, and cut into Hann frames that
overlap by half. Each bin is divided by its magnitude, so no frame or harmonic outweighs another.
The microphone's frame times the far end's of l hops ago adds to a running cross-spectrum, whose
inverse transform is the correlation within half a hop of that lag. Each block does its share of l.
"""

from typing import Any

import numpy as np

from fastinfer._kernels.core.jit import borrowing
from fastinfer._kernels.core.shuffle import evens, odds
from fastinfer._kernels.core.simd import any_lane, fma, lane, lanes, load, splat, sqrt, store, total
from fastinfer._kernels.echo import fft, tuning, vectors
from fastinfer._kernels.echo.state import (
    FRAMES,
    HOP,
    MIC_SPECTRUM,
    SCRATCH,
    TINY,
    WINDOW,
    KernelState,
    Row,
    load_pair,
    slot,
    store_pair,
)

_BLOCK, _HOP_BLOCKS = tuning.SEARCH_BLOCK, tuning.SEARCH_HOP_BLOCKS
_PEAK_POWER = tuning.PEAK_DEVIATIONS**2
_MEMORY = 1 - _HOP_BLOCKS / tuning.REPLAY_BLOCKS


@borrowing
def add_block(state: KernelState, channel: int, samples: Row) -> None:
    """Decimate a whole block of a loudspeaker or the microphone, by sums, into its frame."""
    scratch, width = state.search_rows[SCRATCH], lanes(samples)
    while len(samples) > _BLOCK:
        for n in range(0, len(samples), 2 * width):
            first, second = load(samples, n), load(samples, n + width)
            store(scratch, n >> 1, evens(first, second) + odds(first, second))
        samples = scratch[: len(samples) >> 1]
    start = HOP + state.scalars.block % _HOP_BLOCKS * _BLOCK
    vectors.copy(samples, state.search_rows[FRAMES + channel][start:])


@borrowing
def advance(state: KernelState, path: Any) -> int:
    """Do the work that follows a block. Return the echo's lag in blocks if a scan ends with one.

    Otherwise return -1. The better the `path` in use does, by its scalars, the less is searched.
    """
    scalars, rows, inputs = state.scalars, state.search_rows, state.scalars.inputs
    cross_spectra = FRAMES + inputs + 1
    hops = (len(rows) - cross_spectra) // (2 * inputs)
    far_spectra = cross_spectra + hops * inputs
    hop, step = divmod(scalars.block, _HOP_BLOCKS)
    if step == 0:
        scalars.searching = path.score < tuning.SURE_SCORE
        unsettled = not path.trusted or path.fast_advantage > tuning.FAST_MARGIN
        scalars.scanning = unsettled or hop % tuning.SCAN_PERIOD == 0
        for channel in range(inputs + scalars.searching):
            newest = far_spectra + slot(hop, hops) * inputs + channel
            _whiten(
                state, rows[FRAMES + channel], rows[newest if channel < inputs else MIC_SPECTRUM]
            )
        for row in range(FRAMES, cross_spectra):
            vectors.copy(rows[row][HOP:], rows[row])
        scalars.peak_power = scalars.power_sum = 0.0
        scalars.lags_summed = 0

    if not scalars.searching:
        return -1

    # A scan takes the first quarter of the hop, so that it reports early.
    share = -(-hops * tuning.SCAN_PERIOD // _HOP_BLOCKS)
    for age in range(step * share, min((step + 1) * share, hops)):
        for speaker in range(inputs):
            far = rows[far_spectra + slot(hop - age, hops) * inputs + speaker]
            cross = rows[cross_spectra + age * inputs + speaker]
            _accumulate(cross, rows[MIC_SPECTRUM], far)
            if scalars.scanning:
                _scan(state, cross, age)
    if not scalars.scanning or step != (hops - 1) // share:
        return -1
    mean_power = scalars.power_sum / max(scalars.lags_summed, 1)
    significant = scalars.peak_power > _PEAK_POWER * mean_power
    return int(max(scalars.peak_lag, 0)) if significant else -1


@borrowing
def _whiten(state: KernelState, frame: Row, spectrum: Row) -> None:
    """Put the phases of the windowed frame in `spectrum`."""
    for n in range(0, 2 * HOP, lanes(frame)):
        store(spectrum, n, load(frame, n) * load(state.search_rows[WINDOW], n))
    fft.forward(state.search_plan, spectrum, spectrum)
    for k in range(0, HOP, lanes(frame)):
        re, im = load_pair(spectrum, k)
        factor = 1 / sqrt(fma(re, re, fma(im, im, TINY)))
        store_pair(spectrum, k, re * factor, im * factor)


@borrowing
def _accumulate(cross: Row, mic: Row, far: Row) -> None:
    """C <- memory C + D conj(X)."""
    for k in range(0, HOP, lanes(cross)):
        (cr, ci), (dr, di), (xr, xi) = load_pair(cross, k), load_pair(mic, k), load_pair(far, k)
        cr = fma(dr, xr, fma(di, xi, cr * _MEMORY))
        ci = fma(di, xr, fma(-dr, xi, ci * _MEMORY))
        store_pair(cross, k, cr, ci)


@borrowing
def _scan(state: KernelState, cross: Row, age: int) -> None:
    """Add the lags within half a hop of `age` hops to the scan's peak and mean."""
    scalars, correlation = state.scalars, state.search_rows[SCRATCH]
    fft.inverse(state.search_plan, cross, correlation)
    sums = splat(np.float32(0))
    for lag in range(-HOP // 2, HOP // 2, lanes(cross)):
        values = load(correlation, lag % (2 * HOP))
        powers = values * values
        sums += powers
        if any_lane(powers > scalars.peak_power):
            scalars.peak_lag = (age * HOP + lag) // _BLOCK
            for n in range(lanes(cross)):
                scalars.peak_power = max(scalars.peak_power, lane(powers, n))
    if total(sums) > 0:  # lags that have met only silence are no sample of chance
        scalars.power_sum += total(sums)
        scalars.lags_summed += HOP
