"""The recursion of the partitioned-block frequency-domain Kalman filter.

It follows Enzner and Vary (2006), partitioned as by Kuech, Mabande and Enzner (2014). Covariances
are taken as diagonal, so each bin of each partition is a scalar Kalman filter:

    S = sum V |X|^2 + NOISE_WEIGHT * noise PSD             the innovation's PSD
    W <- A W + V conj(X) E / S
    V <- V (1 - VARIANCE_REDUCTION * V |X|^2 / S) + Q      Q is the process noise

Near-end speech raises the noise PSD and so stops the adaptation, with no double-talk detector.
The papers' transition A is a constant. Here it applies the estimated change of gain and of delay.
"""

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
from fastinfer._kernels.echo import fft, overlap_save, tuning
from fastinfer._kernels.echo.state import (
    ECHO_ESTIMATE,
    ECHO_SPECTRUM,
    ERROR,
    ERROR_SPECTRUM,
    FAST,
    INNOVATION_PSD,
    MIC,
    NOISE_PSD,
    RESIDUAL_PSD,
    SLOW,
    TABLES,
    TRANSITION,
    VARIANCE,
    VARIANCE_STEP,
    WEIGHTED_ERROR,
    WEIGHTS,
    KernelState,
    Pair,
    block_size,
    load_pair,
    partition_count,
    ring_row,
    store_pair,
)

# Q = absolute + relative |W|^2, and the cap on V before the relative part is added.
ProcessNoise = tuple[float, float, float]


@borrowing
def prepare_update(state: KernelState) -> None:
    """Form what all partitions share (E / S, 1 / S and A), and update the clock drift.

    The drift has a scalar Kalman filter of its own. A delay of -t samples adds about j omega t Y
    to the error, so the measurement is the regression of E on j omega Y.
    """
    scalars, rows, size = state.scalars, state.rows, block_size(state)
    advance = size * scalars.drift**3 / (scalars.drift**2 + tuning.DRIFT_DEAD_ZONE**2)
    score = information = 0.0
    for which in range(2):
        fft.forward(state.fft_plan, rows[ERROR + which], rows[ERROR_SPECTRUM + which])
        floor = _innovation_psd(state, which)
        gain, delay_score, delay_information = _weight_error(state, which, floor)
        _set_transition(state, which, gain, advance)
        score += tuning.DRIFT_FILTER_WEIGHT[which] * delay_score * size
        information += tuning.DRIFT_FILTER_WEIGHT[which] * delay_information * size**2
    prior = scalars.drift_variance
    posterior = prior / (1 + tuning.DRIFT_INFORMATION_WEIGHT * prior * information)
    scalars.drift = min(max(scalars.drift + posterior * score, -tuning.MAX_DRIFT), tuning.MAX_DRIFT)
    scalars.drift_variance = min(
        posterior + tuning.DRIFT_PROCESS_NOISE, tuning.DRIFT_PRIOR_VARIANCE
    )


@borrowing
def _innovation_psd(state: KernelState, which: int) -> float:
    """Update the noise PSD and form S. Return the floor to add to S, for spectral leakage."""
    rows, size = state.rows, block_size(state)
    psd_sum = splat(np.float32(0))
    for k in range(0, size, lanes(rows)):
        at = which * size + k
        er, ei = load_pair(rows[ERROR_SPECTRUM + which], k)
        noise = load(rows[NOISE_PSD], at)
        noise = fma(fma(er, er, ei * ei) - noise, tuning.NOISE_RATE[which], noise)
        psd = fma(noise, tuning.NOISE_WEIGHT[which], load(rows[RESIDUAL_PSD], at))
        store(rows[NOISE_PSD], at, noise)
        store(rows[INNOVATION_PSD], at, psd)
        psd_sum += psd
    return tuning.LEAKAGE_FLOOR * total(psd_sum) / size + tuning.TINY


@borrowing
def _weight_error(state: KernelState, which: int, floor: float) -> tuple[float, float, float]:
    """Divide E by S, and regress it on Y and on j omega Y with the weights 1 / S.

    Return the factor by which the echo's gain has changed, then the delay's score
    sum omega Im(conj(Y) E) / S and its Fisher information sum omega^2 |Y|^2 / S.
    """
    rows, size = state.rows, block_size(state)
    gain_score = gain_information = delay_score = delay_information = splat(np.float32(0))
    for k in range(0, size, lanes(rows)):
        at = which * size + k
        er, ei = load_pair(rows[ERROR_SPECTRUM + which], k)
        yr, yi = load_pair(rows[ECHO_SPECTRUM + which], k)
        omega = load(rows[TABLES], k)
        precision = 1 / (load(rows[INNOVATION_PSD], at) + floor)
        er, ei = er * precision, ei * precision
        store_pair(rows[WEIGHTED_ERROR + which], k, er, ei)
        store(rows[VARIANCE_STEP], at, precision * tuning.VARIANCE_REDUCTION[which])
        weighted_power = fma(yr, yr, yi * yi) * precision
        gain_score = gain_score + fma(yr, er, yi * ei)
        gain_information = gain_information + weighted_power
        delay_score = fma(omega, yr * ei - yi * er, delay_score)
        delay_information = fma(omega * omega, weighted_power, delay_information)
    # E is the spectrum of B samples and Y that of 2B, hence the 2.
    gain = 1 + total(gain_score) / (total(gain_information) / 2 + 1 / tuning.GAIN_VARIANCE[which])
    return gain, np.float64(total(delay_score)), np.float64(total(delay_information))


@borrowing
def _set_transition(state: KernelState, which: int, gain: float, advance: float) -> None:
    """Set A = gain (1 + j t) / (1 - j t) with t = omega advance / 2, for an advance in samples.

    That is the all-pass (Pade) approximation of gain exp(j omega advance).
    """
    rows = state.rows
    for k in range(0, block_size(state), lanes(rows)):
        t = load(rows[TABLES], k) * (advance / 2)
        factor = 2 * gain / fma(t, t, 1)
        store_pair(rows[TRANSITION + which], k, factor - gain, factor * t)


@borrowing
def update_weights(state: KernelState) -> None:
    """Update W and V of both filters, and transfer between them if one is clearly better.

    The same pass through memory sums Y and V |X|^2 of the next block over partitions 1 to P - 1.
    """
    scalars, _, rows, far_spectra, filters = state
    inputs = scalars.inputs
    slow_noise, fast_noise = _process_noise(state)
    fast_better = scalars.fast_error_energy < tuning.FAST_BETTER_RATIO * scalars.slow_error_energy
    fast_worse = scalars.fast_error_energy > tuning.FAST_WORSE_RATIO * scalars.slow_error_energy
    if fast_worse:
        scalars.fast_error_energy = scalars.slow_error_energy
    for entry in range(len(filters)):
        far = far_spectra[ring_row(state, entry)]
        next_far = far_spectra[ring_row(state, max(entry - inputs, 0))]
        for k in range(0, block_size(state), lanes(rows)):
            x = load_pair(far, k)
            slow_re, slow_im, slow_v = _kalman_step(state, entry, SLOW, k, x, slow_noise)
            fast_re, fast_im, fast_v = _kalman_step(state, entry, FAST, k, x, fast_noise)
            if fast_better:
                slow_re = fma(fast_re - slow_re, tuning.WEIGHT_TRANSFER_RATE, slow_re)
                slow_im = fma(fast_im - slow_im, tuning.WEIGHT_TRANSFER_RATE, slow_im)
                slow_v = fma(maximum(fast_v - slow_v, 0), tuning.VARIANCE_TRANSFER_RATE, slow_v)
            elif fast_worse:
                fast_re, fast_im = slow_re, slow_im
            store_pair(filters[entry, WEIGHTS + SLOW], k, slow_re, slow_im)
            store_pair(filters[entry, WEIGHTS + FAST], k, fast_re, fast_im)
            store_pair(filters[entry, VARIANCE], k, slow_v, fast_v)
            if entry >= inputs:
                x = load_pair(next_far, k)
                overlap_save.add_echo(rows[ECHO_SPECTRUM + SLOW], k, x, (slow_re, slow_im))
                overlap_save.add_echo(rows[ECHO_SPECTRUM + FAST], k, x, (fast_re, fast_im))
                overlap_save.add_residual(rows[RESIDUAL_PSD], k, x, (slow_v, fast_v))


@borrowing
def _kalman_step(
    state: KernelState, entry: int, which: int, k: int, x: Pair, process_noise: ProcessNoise
) -> tuple[Lanes, Lanes, Lanes]:
    """Return the new Re W, Im W and V of one entry of one filter, for the bins from k on."""
    rows, filters, at = state.rows, state.filters, which * block_size(state) + k
    absolute, relative, max_variance = process_noise
    xr, xi = x
    wr, wi = load_pair(filters[entry, WEIGHTS + which], k)
    v = load(filters[entry, VARIANCE], at)
    er, ei = load_pair(rows[WEIGHTED_ERROR + which], k)
    ar, ai = load_pair(rows[TRANSITION + which], k)

    step_re = v * fma(xr, er, xi * ei)  # V conj(X) E / S
    step_im = v * fma(xr, ei, -(xi * er))
    wr, wi = fma(wr, ar, fma(-wi, ai, step_re)), fma(wr, ai, fma(wi, ar, step_im))
    kept = fma(v * fma(xr, xr, xi * xi), -load(rows[VARIANCE_STEP], at), 1)
    v = minimum(fma(v, kept, absolute), max_variance)
    return wr, wi, fma(fma(wr, wr, wi * wi), relative, v)


@borrowing
def _process_noise(state: KernelState) -> tuple[ProcessNoise, ProcessNoise]:
    """Return that of the slow filter and of the fast one. Both grow with the unexplained echo."""
    scalars, partitions = state.scalars, partition_count(state)
    far_peak, mic_peak = scalars.far_peak_energy, scalars.mic_peak_energy
    partition_gain = mic_peak / far_peak / partitions  # |W|^2 if the microphone were all echo
    max_variance = tuning.MAX_VARIANCE * partition_gain

    # If V grew through a pause, the slow filter would then adapt to noise.
    activity = min(1.0, scalars.far_energy / (tuning.PAUSE_ENERGY * far_peak))
    error_energy = min(scalars.slow_error_energy, scalars.fast_error_energy)
    slow = activity * tuning.ERROR_PROCESS_NOISE[SLOW] * error_energy / far_peak / partitions

    unexplained = min(1.0, scalars.fast_error_energy / mic_peak)
    length_factor = min(1.0, tuning.FULL_RATE_PARTITIONS / partitions)
    fast = tuning.ERROR_PROCESS_NOISE[FAST] * length_factor * unexplained**2 * partition_gain
    return (
        (slow, activity * tuning.RELATIVE_PROCESS_NOISE[SLOW], max_variance),
        (fast, tuning.RELATIVE_PROCESS_NOISE[FAST], max_variance),
    )


@borrowing
def clear_diverged(state: KernelState) -> None:
    """Zero a filter whose estimate is far louder than the microphone has lately been."""
    scalars, _, rows, _, filters = state
    size, zero = block_size(state), splat(np.float32(0))
    for which in range(2):
        mic_energy = echo_energy = zero
        for n in range(0, size, lanes(rows)):
            d, y = load(rows[MIC], size + n), load(rows[ECHO_ESTIMATE], which * size + n)
            mic_energy, echo_energy = fma(d, d, mic_energy), fma(y, y, echo_energy)
        limit = tuning.DIVERGENCE_RATIO * max(total(mic_energy), scalars.mic_peak_energy)
        if total(echo_energy) > limit:
            for k in range(0, size, lanes(rows)):
                store(rows[ECHO_ESTIMATE], which * size + k, zero)
                store_pair(rows[ECHO_SPECTRUM + which], k, zero, zero)
                for entry in range(len(filters)):
                    store_pair(filters[entry, WEIGHTS + which], k, zero, zero)
