"""A gain for each input of RLS, since several inputs need not share a scale.

The recursion runs on g v, where each input's gain g brings its slow peak near 1; w stays as it is,
and moves by g k e. Least squares does not depend on g, as long as a new gain divides that input's
rows and columns of Q. Only P0 and the bound on P do.
"""

from typing import NamedTuple

from fastinfer._kernels.adaptive.levels import SLOW_DECAY, Peaks, is_quiet
from fastinfer._kernels.adaptive.memory_layout import Parameters, Reals
from fastinfer._kernels.adaptive.rls_matrix import (
    INFLATION_MARGIN,
    PAUSE_RATIO,
    START_INFLATION,
    Matrix,
    entry_offset,
)
from fastinfer._kernels.adaptive.windows import load_window, sum_taps
from fastinfer._kernels.core.complex_lanes import (
    add_parts,
    conj,
    fetch,
    filled,
    power,
    real,
    resized,
    width,
)
from fastinfer._kernels.core.jit import borrowing
from fastinfer._kernels.core.simd import Lanes, any_lane, fma, maximum, select, sqrt, store

_MAX_DRIFT = 5.0  # of g^2 times the peak power from 1; each new gain costs a pass over Q
_ONSET = 5.0  # of the old gain over the new; an input that grows steadily gives sqrt(_MAX_DRIFT)


class InputScaling(NamedTuple):
    gains: Reals  # g, a cell for each entry of the window; 0 until that input is not zero
    peaks: Reals  # of |x|^2, a cell for each input
    scaled_v: Reals  # receives g v
    hop: int  # the real entries of one sample of all inputs


@borrowing
def input_peak_decay(level: Lanes, peaks: Peaks, params: Parameters) -> Lanes:
    """Return the decay of each input's peak.

    It holds in a pause of all inputs, which `min_precision` deals with. It is fast if d has become
    quiet though the inputs go on, since whatever was loud on one of them is then over.
    """
    decay = select(is_quiet(peaks), params.recent_decay, filled(level, SLOW_DECAY))
    return select(level * PAUSE_RATIO < peaks.energy, 1, decay)


@borrowing
def update_input_peaks(
    cell: Lanes, scaling: InputScaling, newest: Reals, active: Lanes, decay: Lanes
) -> bool:
    """Take the `newest` sample of each input into its peak; tell whether a gain is out of date."""
    zero = filled(active, 0)
    drifted = False
    for i in range(0, scaling.hop, width(zero)):
        x_power = power(load_window(zero, cell, newest, 0, i, scaling.hop)) * active
        decayed = real(fetch(zero, scaling.peaks, i)) * select(x_power > 0, decay, 1)
        peak = maximum(decayed, x_power)
        store(scaling.peaks, i, peak)
        drifted |= any_lane(_has_drifted(peak, real(fetch(zero, scaling.gains, i))))
    return drifted


@borrowing
def update_gains(
    zero: Lanes,
    cell: Lanes,
    scaling: InputScaling,
    matrix: Matrix,
    weights: Reals,
    pending_scale: Lanes,
    r: Lanes,
    precision_floor: Lanes,
    runaway: Lanes,
) -> None:
    """Bring the peaks that have drifted back to 1, and rescale Q to match.

    What near-silence taught about a weight is worthless once its input is loud. Such a P_ii starts
    anew, uncorrelated with the others; so does the weight, from zero, where `runaway` is positive.
    """
    q, size, u, _ = matrix
    step = width(cell)
    pending_scale_cell, r_cell = resized(cell, pending_scale), resized(cell, r)
    start_precision = filled(cell, scaling.hop / size / START_INFLATION)
    half_start = r_cell / maximum(resized(cell, precision_floor), start_precision) * 0.5
    start_diagonal = half_start + conj(half_start)  # with no imaginary part
    for i in range(0, size, step):
        peak = fetch(cell, scaling.peaks, i % scaling.hop)
        gain = real(fetch(cell, scaling.gains, i))
        drifted = _has_drifted(peak, gain)
        ratio = select(drifted & (gain > 0), gain * sqrt(peak), 1)  # the old gain over the new
        diagonal_at = entry_offset(zero, cell, size, i, i)
        diagonal = real(fetch(cell, q, diagonal_at))
        diagonal = fma(pending_scale_cell, power(fetch(cell, u, i)), diagonal)
        diagonal = abs(diagonal) * ratio * ratio
        clear_weight = (resized(cell, runaway) > 0) & (diagonal > r_cell)
        if not any_lane(drifted | clear_weight):
            continue
        inflated = (ratio > _ONSET) & (diagonal > half_start * (2 * INFLATION_MARGIN))
        restart = clear_weight | inflated
        ratio = select(restart, 0, ratio)
        for j in range(0, size, step):
            for at in entry_offset(zero, cell, size, i, j), entry_offset(zero, cell, size, j, i):
                store(q, at, fetch(cell, q, at) * ratio)
        store(q, diagonal_at, select(restart, start_diagonal, fetch(cell, q, diagonal_at)))
        store(u, i, fetch(cell, u, i) * ratio)
        store(weights, i, select(clear_weight, 0, fetch(cell, weights, i)))
        store(scaling.gains, i, select(drifted, 1 / sqrt(peak), gain))


@borrowing
def scale_window(zero: Lanes, cell: Lanes, scaling: InputScaling, v: Reals, size: int) -> Lanes:
    """Form g v, and return |g v|^2."""
    energy = zero
    for i in range(0, size, width(zero)):
        values = load_window(zero, cell, v, 0, i, size) * real(fetch(zero, scaling.gains, i))
        store(scaling.scaled_v, i, values)
        energy = fma(values, values, energy)
    return add_parts(sum_taps(cell, energy))


@borrowing
def _has_drifted(peak: Lanes, gain: Lanes) -> Lanes:
    scaled_peak = peak * gain * gain
    return (peak > 0) & ((scaled_peak > _MAX_DRIFT) | (scaled_peak < 1 / _MAX_DRIFT))
