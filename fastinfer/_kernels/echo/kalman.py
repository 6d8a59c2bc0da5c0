"""One block of the canceller. `fastinfer.reference.echo` has the same steps in NumPy.

Each partition and bin of a filter is a scalar Kalman filter with weight W and variance V:

    S = sum V |X|^2 + margin noise,   W += V conj(X) E / S,   V *= 1 - learning V |X|^2 / S.

Near-end speech raises the noise and so stops the adaptation. No constant depends on a level.
"""

import math
from typing import Any

import numpy as np

from fastinfer._kernels.core.jit import borrowing
from fastinfer._kernels.core.simd import (
    Lanes,
    fma,
    lanes,
    load,
    maximum,
    minimum,
    splat,
    store,
    total,
)
from fastinfer._kernels.echo import fourier
from fastinfer._kernels.echo.layout import (
    BINS,
    DOUBT,
    ECHO,
    ERROR,
    ESTIMATE,
    FAR,
    FAST,
    MIC,
    NOISE,
    OFFSETS,
    SHRINK,
    SLOW,
    TAIL,
    TURN,
    VARIANCE,
    WEIGHTS,
    State,
)

# Rates are for one block, which lasts about 4 ms. Pairs are (slow, fast).
MARGIN = 6.5, 0.085
NOISE_RATE = 0.4, 0.05
LEARNING = 0.18, 0.85
SLOW_WANDER, FAST_WANDER = 8e-6, 4e-3  # V gains this share of |W|^2
PAUSE = 0.01  # of the far end's peak energy
VOLUME_VARIANCE = 3e-5, 2.8e-3  # of a change in the echo's overall gain
SLOW_OPENING, FAST_OPENING, CEILING = 1.7e-5, 0.0034, 25.0
FAR_DECAY, MIC_DECAY = 1 - 2.5e-4, 1 - 2.7e-3
ERROR_RATE, MIX_RATE, OFFSET_RATE = 0.065, 0.02, 5e-4
MIX_DOUBT = 0.24
HARMLESS_OFFSET = 1e-4  # of the far end's peak energy
TRUST_LEAK, TRUST_LOW, TRUST_SPAN, TRUST_MOST = 0.015, 1.5, 1.5, 20.0
FAST_WINS, FAST_LOSES, WEIGHT_PULL, VARIANCE_PULL = 0.82, 1.4, 0.008, 0.04
DRIFT_START, DRIFT_WANDER, DRIFT_MOST, DRIFT_LEAST = 2.5e-8, 6e-14, 1e-3, 3e-6
DRIFT_SHARE, DRIFT_WEIGHT = (1.0, 0.05), 1.7
USUAL_PARTS = 48  # a longer filter opens less, as it takes longer to settle
FOLD_EVERY = 12
LEAKAGE = 0.025
RUNAWAY = 100.0
TINY, QUIETEST = 1e-24, 1e-14

Pair = tuple[Lanes, Lanes]  # real and imaginary, or slow and fast


@borrowing
def estimate(state: State, start: int, stop: int) -> None:
    """Estimate the echo in these samples of the block with both filters.

    The first partition is a plain convolution, so it needs no sample that is yet to come.
    """
    status, _, rows, _, _ = state
    bins, width, inputs = rows.shape[1] >> 1, lanes(rows), status.inputs
    for k in range(start & -(2 * width), stop, 2 * width):  # two vectors, to overlap their sums
        slow, fast = rows[TAIL + SLOW][bins:], rows[TAIL + FAST][bins:]
        s0, s1 = load(slow, k) * (1 / bins), load(slow, k + width) * (1 / bins)
        f0, f1 = load(fast, k) * (1 / bins), load(fast, k + width) * (1 / bins)
        for speaker in range(inputs):
            far, taps = rows[FAR + speaker], rows[FAR + inputs + speaker]
            for lag in range(bins):
                x0, x1 = load(far, bins + k - lag), load(far, bins + k + width - lag)
                a, b = taps[np.uint64(lag)], taps[np.uint64(bins + lag)]
                s0, s1, f0, f1 = fma(x0, a, s0), fma(x1, a, s1), fma(x0, b, f0), fma(x1, b, f1)
        _put(rows[ESTIMATE], k, s0, f0)
        _put(rows[ESTIMATE], k + width, s1, f1)


@borrowing
def finish(state: State) -> None:
    """Adapt to a whole block, whose echo has been estimated, and start the next."""
    status, plan, rows, history, _ = state
    bins, nothing = rows.shape[1] >> 1, splat(np.float32(0))
    for speaker in range(status.inputs):
        fourier.forward(plan, rows[FAR + speaker], history[status.newest + speaker])
    if status.heard:
        _accumulate(state, 0, status.inputs)
        _clear_runaways(state)
        _judge(state)
        _follow_offsets(state)
        _weigh(state)
    for k in range(0, bins, lanes(rows)):
        for row in range(FAR, FAR + status.inputs):
            _put(rows[row], k, load(rows[row], bins + k), nothing)
        for row in range(DOUBT, ECHO + 2):
            _put(rows[row], k, nothing, nothing)
    if status.heard:
        _update(state)
        status.blocks += 1
    status.newest = (status.newest or len(history)) - status.inputs
    if not status.heard:  # a muted microphone teaches nothing, and must not be given an echo
        status.trust = status.slow_share = status.fast_share = 0.0
        _accumulate(state, status.inputs, len(history))
    for which in range(2):
        fourier.inverse(plan, rows[ECHO + which], rows[TAIL + which])
        if status.heard:
            _constrain(state, which, status.blocks % FOLD_EVERY == 0)
    status.heard = 0


@borrowing
def _get(row: Any, k: int) -> Pair:
    return load(row, k), load(row, (len(row) >> 1) + k)


@borrowing
def _put(row: Any, k: int, first: Lanes, second: Lanes) -> None:
    store(row, k, first)
    store(row, (len(row) >> 1) + k, second)


@borrowing
def _ring_row(state: State, j: int) -> int:
    row = state.status.newest + j
    return row - len(state.history) if row >= len(state.history) else row


@borrowing
def _accumulate(state: State, start: int, stop: int) -> None:
    """Add X W of these entries of the bank to the echoes, and V |X|^2 to the doubts."""
    _, _, rows, history, bank = state
    bins = rows.shape[1] >> 1
    for j in range(start, stop):
        for k in range(0, bins, lanes(rows)):
            x = _get(history[_ring_row(state, j)], k)
            _add_product(rows[ECHO + SLOW], k, x, _get(bank[j, WEIGHTS + SLOW], k))
            _add_product(rows[ECHO + FAST], k, x, _get(bank[j, WEIGHTS + FAST], k))
            _add_doubt(rows[DOUBT], k, x, _get(bank[j, VARIANCE], k))


@borrowing
def _add_product(row: Any, k: int, x: Pair, w: Pair) -> None:
    (xr, xi), (wr, wi), (yr, yi) = x, w, _get(row, k)
    _put(row, k, fma(xr, wr, fma(-xi, wi, yr)), fma(xr, wi, fma(xi, wr, yi)))


@borrowing
def _add_doubt(row: Any, k: int, x: Pair, variances: Pair) -> None:
    power, (slow, fast) = fma(x[0], x[0], x[1] * x[1]), _get(row, k)
    _put(row, k, fma(variances[0], power, slow), fma(variances[1], power, fast))


@borrowing
def _clear_runaways(state: State) -> None:
    """Clear a filter whose echo is far over anything heard of late: it was fitted to noise."""
    status, _, rows, _, bank = state
    bins, nothing = rows.shape[1] >> 1, splat(np.float32(0))
    for which in range(2):
        mic = echo = nothing
        for k in range(0, bins, lanes(rows)):
            d, y = load(rows[MIC], bins + k), load(rows[ESTIMATE], which * bins + k)
            mic, echo = fma(d, d, mic), fma(y, y, echo)
        if total(echo) > RUNAWAY * max(total(mic), status.mic_peak):
            for k in range(0, bins, lanes(rows)):
                store(rows[ESTIMATE], which * bins + k, nothing)
                _put(rows[ECHO + which], k, nothing, nothing)
                for j in range(len(bank)):
                    _put(bank[j, WEIGHTS + which], k, nothing, nothing)


@borrowing
def _judge(state: State) -> None:
    """Form both errors, follow the levels, and choose the next block's mix of the two filters."""
    status, _, rows, _, bank = state
    bins, nothing = rows.shape[1] >> 1, splat(np.float32(0))
    parts = len(bank) // status.inputs
    far = mic = mean = slow = fast = cross = gap = nothing
    for k in range(0, bins, lanes(rows)):
        d = load(rows[MIC], bins + k) - status.offset
        a, b = d - load(rows[ESTIMATE], k), d - load(rows[ESTIMATE], bins + k)
        _put(rows[ERROR + SLOW], k, nothing, a)
        _put(rows[ERROR + FAST], k, nothing, b)
        mic, mean, slow, fast = fma(d, d, mic), mean + d, fma(a, a, slow), fma(b, b, fast)
        cross, gap = fma(a, a - b, cross), fma(a - b, a - b, gap)
        for row in range(FAR, FAR + status.inputs):
            x = load(rows[row], bins + k)
            far = fma(x, x, far)
    # Not the error's mean: that and the filters' gain at DC would chase each other without end.
    status.offset += max(1 / (status.blocks + 1), OFFSET_RATE) * total(mean) / bins
    status.far_energy += (total(far) - status.far_energy) / parts
    status.mic_energy += (total(mic) - status.mic_energy) / parts
    # Digital silence, however long, says nothing about the level of the far end.
    decayed = status.far_peak * (FAR_DECAY if total(far) > 0 else 1.0)
    status.far_peak = max(status.far_energy, decayed, QUIETEST)
    status.mic_peak = max(status.mic_energy, status.mic_peak * MIC_DECAY, QUIETEST)
    status.slow_error += ERROR_RATE * (total(slow) - status.slow_error)
    status.fast_error += ERROR_RATE * (total(fast) - status.fast_error)

    least = min(total(slow), total(fast))
    status.lead += MIX_RATE * (total(cross) - MIX_DOUBT * least - status.lead)
    status.gap += MIX_RATE * (total(gap) - status.gap)
    mix = min(max(status.lead / (status.gap + TINY), 0.0), 1.0)
    mixed = nothing
    for k in range(bins, 2 * bins, lanes(rows)):
        a, b = load(rows[ERROR + SLOW], k), load(rows[ERROR + FAST], k)
        mixed = fma(fma(b - a, mix, a), fma(b - a, mix, a), mixed)
    # Trust is a running log-likelihood ratio: is there less in the error than in the microphone?
    evidence = math.log((total(mic) + TINY) / (total(mixed) + TINY))
    leak = TRUST_LEAK if status.trust < TRUST_LOW else 0.0
    status.trust = min(max(status.trust + evidence - leak, 0.0), TRUST_MOST)
    share = min(max((status.trust - TRUST_LOW) / TRUST_SPAN, 0.0), 1.0)
    status.slow_share, status.fast_share = share * (1 - mix), share * mix


@borrowing
def _follow_offsets(state: State) -> None:
    """Find each loudspeaker's DC, as in unsigned samples: it is not played, and drowns the rest."""
    status, _, rows, _, _ = state
    bins, rate = rows.shape[1] >> 1, max(1 / (status.blocks + 1), OFFSET_RATE)
    for speaker in range(status.inputs):
        sums, mean = splat(np.float32(0)), rows[OFFSETS, speaker]
        for k in range(bins, 2 * bins, lanes(rows)):
            sums += load(rows[FAR + speaker], k)
        mean += rate * (total(sums) / bins + rows[OFFSETS, bins + speaker] - mean)
        share = max(1 - HARMLESS_OFFSET * status.far_peak / (bins * mean * mean + TINY), 0.0)
        rows[OFFSETS, speaker], rows[OFFSETS, bins + speaker] = mean, share * mean


@borrowing
def _weigh(state: State) -> None:
    """Prepare both filters' updates, and track the drift, itself with a Kalman filter."""
    status, plan, rows, _, _ = state
    bins = rows.shape[1] >> 1
    # A drift too small to be told from none would add up over a long pause.
    shift = bins * status.drift**3 / (status.drift**2 + DRIFT_LEAST**2)
    slope = curvature = 0.0
    for which in range(2):
        fourier.forward(plan, rows[ERROR + which], rows[ERROR + which])
        volume, across, spread = _weigh_error(rows, which)
        slope += DRIFT_SHARE[which] * across * bins
        curvature += DRIFT_SHARE[which] * spread * bins**2
        # volume (1 + j t) / (1 - j t) with t = shift omega / 2: a small step in time
        for k in range(0, bins, lanes(rows)):
            t = load(rows[BINS], k) * (shift / 2)
            twice = 2 * volume / fma(t, t, 1)
            _put(rows[TURN + which], k, twice - volume, twice * t)
    variance = status.drift_variance / (1 + DRIFT_WEIGHT * status.drift_variance * curvature)
    status.drift = min(max(status.drift + variance * slope, -DRIFT_MOST), DRIFT_MOST)
    status.drift_variance = min(variance + DRIFT_WANDER, DRIFT_START)


@borrowing
def _weigh_error(rows: Any, which: int) -> tuple[float, float, float]:
    """Divide the error by S, and regress it on the echo and on the echo's slope in time.

    Return the change in volume, and the two sums that give the change in delay.
    """
    bins = rows.shape[1] >> 1
    along = size = across = spread = level = splat(np.float32(0))
    for k in range(0, bins, lanes(rows)):
        (er, ei), at = _get(rows[ERROR + which], k), which * bins + k
        noise = load(rows[NOISE], at)
        noise = fma(fma(er, er, ei * ei) - noise, NOISE_RATE[which], noise)
        s = fma(noise, MARGIN[which], load(rows[DOUBT], at))
        store(rows[NOISE], at, noise)
        store(rows[DOUBT], at, s)
        level += s
    # A bin far under the rest holds only what leaks from them.
    floor = LEAKAGE * total(level) / bins + TINY
    for k in range(0, bins, lanes(rows)):
        (er, ei), (yr, yi) = _get(rows[ERROR + which], k), _get(rows[ECHO + which], k)
        inverse = 1 / (load(rows[DOUBT], which * bins + k) + floor)
        er, ei, omega = er * inverse, ei * inverse, load(rows[BINS], k)
        _put(rows[ERROR + which], k, er, ei)
        store(rows[SHRINK], which * bins + k, inverse * LEARNING[which])
        power = fma(yr, yr, yi * yi) * inverse
        along, size = along + fma(yr, er, yi * ei), size + power
        across, spread = fma(omega, yr * ei - yi * er, across), fma(omega * omega, power, spread)
    # The error fills half of its row and the echo all of it, hence the 2.
    volume = 1 + total(along) / (total(size) / 2 + 1 / VOLUME_VARIANCE[which])
    return volume, np.float64(total(across)), np.float64(total(spread))


@borrowing
def _update(state: State) -> None:
    """Update both filters and sum the next block's echo, in one trip through the memory.

    The slow filter is drawn after a fast one that wins; a fast one that loses is put back.
    """
    status, _, rows, history, bank = state
    bins, inputs, parts = rows.shape[1] >> 1, status.inputs, len(bank) // status.inputs
    gain = status.mic_peak / status.far_peak / parts  # the most that a partition can hold
    least_error = min(status.slow_error, status.fast_error)
    # In a pause the slow filter must not come to doubt itself, and then learn from noise.
    activity = min(1.0, status.far_energy / (PAUSE * status.far_peak))
    slow = activity * SLOW_OPENING * least_error / status.far_peak / parts, activity * SLOW_WANDER
    missed = min(1.0, status.fast_error / status.mic_peak)
    fast = FAST_OPENING * min(1.0, USUAL_PARTS / parts) * missed**2 * gain, FAST_WANDER
    wins = status.fast_error < FAST_WINS * status.slow_error
    loses = status.fast_error > FAST_LOSES * status.slow_error
    if loses:
        status.fast_error = status.slow_error
    for j in range(len(bank)):
        now, then = history[_ring_row(state, j)], history[_ring_row(state, max(j - inputs, 0))]
        for k in range(0, bins, lanes(rows)):
            x = _get(now, k)
            sr, si, sv = _step(rows, bank[j], SLOW, k, x, slow, CEILING * gain)
            fr, fi, fv = _step(rows, bank[j], FAST, k, x, fast, CEILING * gain)
            if wins:
                sr, si = fma(fr - sr, WEIGHT_PULL, sr), fma(fi - si, WEIGHT_PULL, si)
                sv = fma(maximum(fv - sv, 0), VARIANCE_PULL, sv)
            elif loses:
                fr, fi = sr, si
            _put(bank[j, WEIGHTS + SLOW], k, sr, si)
            _put(bank[j, WEIGHTS + FAST], k, fr, fi)
            _put(bank[j, VARIANCE], k, sv, fv)
            if j >= inputs:
                x = _get(then, k)
                _add_product(rows[ECHO + SLOW], k, x, (sr, si))
                _add_product(rows[ECHO + FAST], k, x, (fr, fi))
                _add_doubt(rows[DOUBT], k, x, (sv, fv))


@borrowing
def _step(
    rows: Any, entry: Any, which: int, k: int, x: Pair, growth: tuple[float, float], ceiling: float
) -> tuple[Lanes, Lanes, Lanes]:
    """Return the new W and V of one filter, for a vector of bins of one entry of the bank.

    V grows by ``growth[0] + growth[1] |W|^2``.
    """
    at = which * (rows.shape[1] >> 1) + k
    (xr, xi), (wr, wi), v = x, _get(entry[WEIGHTS + which], k), load(entry[VARIANCE], at)
    (er, ei), (tr, ti) = _get(rows[ERROR + which], k), _get(rows[TURN + which], k)
    gr, gi = v * fma(xr, er, xi * ei), v * fma(xr, ei, -(xi * er))
    wr, wi = fma(wr, tr, fma(-wi, ti, gr)), fma(wr, ti, fma(wi, tr, gi))
    v = fma(v, fma(v * fma(xr, xr, xi * xi), -load(rows[SHRINK], at), 1), growth[0])
    return wr, wi, fma(fma(wr, wr, wi * wi), growth[1], minimum(v, ceiling))


@borrowing
def _constrain(state: State, which: int, fold: bool) -> None:
    """Cut the first partition of a filter to B taps, or with `fold` all of them.

    The update spills into taps B + n, which act at that lag on B - n samples of a block, and at
    lag n - B, negated, on the other n. To `fold` is to hand them to the neighbouring partitions in
    those shares. That keeps the mean response, and lets a drifting path cross between partitions.
    """
    status, plan, rows, _, bank = state
    bins, step, nothing = rows.shape[1] >> 1, status.inputs, splat(np.float32(0))
    count = len(bank) if fold else status.inputs
    for j in range(count):
        fourier.inverse(plan, bank[j, WEIGHTS + which], bank[j, WEIGHTS + which])
    for j in range(count if fold else 0):
        for k in range(0, bins, lanes(rows)):
            taps, ramp = load(bank[j, WEIGHTS + which], k), load(rows[BINS], bins + k)
            if j >= step:
                taps = fma(load(bank[j - step, WEIGHTS + which], bins + k), 1 - ramp, taps)
            if j + step < count:
                taps = fma(load(bank[j + step, WEIGHTS + which], bins + k), -ramp, taps)
            store(bank[j, WEIGHTS + which], k, taps)
    for j in range(count):
        weights = bank[j, WEIGHTS + which]
        for k in range(0, bins, lanes(rows)):
            taps = load(weights, k) * (1 / bins)
            _put(weights, k, taps, nothing)
            if j < step:
                store(rows[FAR + step + j], which * bins + k, taps)
        fourier.forward(plan, weights, weights)
