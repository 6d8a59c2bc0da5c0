"""The recursion of the partitioned-block frequency-domain Kalman filter.

It follows Enzner and Vary (2006), partitioned as by Kuech, Mabande and Enzner (2014). Covariances
are taken as diagonal, so each bin of each partition is a scalar Kalman filter:

    S = sum V |X|^2 + NOISE_WEIGHT * noise PSD             the innovation's PSD
    W <- A W + V conj(X) E / S
    V <- V (1 - b V |X|^2 / S) + Q                         Q is the process noise; b <= 1

Near-end speech raises the noise PSD and so stops the adaptation, with no double-talk detector.
The papers' transition A is a constant. Here it applies the estimated drift of the delay and, in
the fast filter, the change of gain.
"""

import numpy as np
from numpy.typing import NDArray

from fastinfer._kernels.core.jit import borrowing
from fastinfer._kernels.core.simd import Lanes, fma, lanes, load, splat, store, total
from fastinfer._kernels.echo import alignment, fft, overlap_save, tuning
from fastinfer._kernels.echo.state import (
    ECHO_SPECTRUM,
    ERROR,
    ERROR_SPECTRUM,
    FAST,
    INNOVATION_PSD,
    NOISE_PSD,
    RESIDUAL_PSD,
    SLOW,
    TABLES,
    TINY,
    TRANSITION,
    VARIANCE,
    VARIANCE_STEP,
    WEIGHTED_ERROR,
    WEIGHTS,
    Pair,
    Path,
    Row,
    block_size,
    load_pair,
    partition_count,
    ring_row,
    store_pair,
)


@borrowing
def prepare_update(path: Path) -> None:
    """Form what all partitions share (E / S, 1 / S and A), and update the clock drift.

    The drift has a scalar Kalman filter of its own. A delay of -t samples adds about j omega t Y
    to the error, so the measurement is the regression of E on j omega Y.
    """
    scalars, rows, size = path.scalars, path.rows, block_size(path)
    # A drift that is not significant is mostly noise, which would add up over a long pause.
    square = scalars.drift * scalars.drift
    advance = size * scalars.drift * square / (square + scalars.drift_variance)
    fft.forward(path.fft_plan, rows[ERROR : ERROR + 2], rows[ERROR_SPECTRUM : ERROR_SPECTRUM + 2])
    for which in range(2):
        floor = _innovation_psd(path, which)
        gain, score, information = _weight_error(path, which, floor)
        _set_transition(path, which, gain if which == FAST else 1.0, advance)
        if which == SLOW:  # the fast filter absorbs most of a drift, so tells little of it
            variance = 1 / (1 / scalars.drift_variance + information * size * size)
            drift = scalars.drift + variance * score * size
            scalars.drift = min(max(drift, -tuning.MAX_DRIFT), tuning.MAX_DRIFT)
            scalars.drift_variance = variance + _activity(path) * tuning.DRIFT_PROCESS_NOISE


@borrowing
def _activity(path: Path) -> float:
    """Return the far end's energy as a share of its peak, by which all process noise is scaled.

    If the variances grew through a pause, the weights and the drift would adapt to the near end.
    """
    return float(path.scalars.far_energy / (path.scalars.far_peak_energy + TINY))


@borrowing
def _innovation_psd(path: Path, which: int) -> float:
    """Update the noise PSD and form S. Return the floor to add to S, for spectral leakage."""
    rows, size = path.rows, block_size(path)
    psd_sum = splat(np.float32(0))
    for k in range(0, size, lanes(rows)):
        at = which * size + k
        er, ei = load_pair(rows[ERROR_SPECTRUM + which], k)
        noise = load(rows[NOISE_PSD], at)
        noise = fma(fma(er, er, ei * ei) - noise, tuning.NOISE_RATE, noise)
        psd = fma(noise, tuning.NOISE_WEIGHT[which], load(rows[RESIDUAL_PSD], at))
        store(rows[NOISE_PSD], at, noise)
        store(rows[INNOVATION_PSD], at, psd)
        psd_sum += psd
    return tuning.LEAKAGE_FLOOR * total(psd_sum) / size + TINY


@borrowing
def _weight_error(path: Path, which: int, floor: float) -> tuple[float, float, float]:
    """Divide E by S, and regress it on Y and on j omega Y with the weights 1 / S.

    Return the factor by which the echo's gain has changed, then the delay's score
    sum omega Im(conj(Y) E) / S and its Fisher information sum omega^2 |Y|^2 / S.
    """
    rows, size = path.rows, block_size(path)
    reduction = tuning.SLOW_VARIANCE_REDUCTION if which == SLOW else 1.0
    gain_score = gain_information = delay_score = delay_information = splat(np.float32(0))
    for k in range(0, size, lanes(rows)):
        at = which * size + k
        er, ei = load_pair(rows[ERROR_SPECTRUM + which], k)
        yr, yi = load_pair(rows[ECHO_SPECTRUM + which], k)
        omega = load(rows[TABLES], k)
        precision = 1 / (load(rows[INNOVATION_PSD], at) + floor)
        er, ei = er * precision, ei * precision
        store_pair(rows[WEIGHTED_ERROR + which], k, er, ei)
        store(rows[VARIANCE_STEP], at, precision * reduction)
        weighted_power = fma(yr, yr, yi * yi) * precision
        gain_score = gain_score + fma(yr, er, yi * ei)
        gain_information = gain_information + weighted_power
        delay_score = fma(omega, yr * ei - yi * er, delay_score)
        delay_information = fma(omega * omega, weighted_power, delay_information)
    # E is the spectrum of B samples and Y that of 2B, hence the 2.
    gain = 1 + total(gain_score) / (total(gain_information) / 2 + 1 / tuning.PROCESS_NOISE[FAST])
    return gain, np.float64(total(delay_score)), np.float64(total(delay_information))


@borrowing
def _set_transition(path: Path, which: int, gain: float, advance: float) -> None:
    """Set A = gain (1 + j t) / (1 - j t) with t = omega advance / 2, for an advance in samples.

    That is the all-pass (Pade) approximation of gain exp(j omega advance). No real filter can
    delay the highest frequency by a fraction, and weights near it would grow, so there A is damped
    by the size of its phase.
    """
    rows = path.rows
    for k in range(0, block_size(path), lanes(rows)):
        omega = load(rows[TABLES], k)
        t, edge = omega * (advance / 2), omega * (1 / np.pi)
        for _ in range(tuning.EDGE_SQUARINGS):
            edge = edge * edge
        damped = gain * fma(abs(t), -2 * edge, 1)
        factor = 2 * damped / fma(t, t, 1)
        store_pair(rows[TRANSITION + which], k, factor - damped, factor * t)


@borrowing
def update_weights(path: Path, error_energy: float) -> None:
    """Update W and V of both filters, and transfer between them if one is clearly better.

    The same pass through memory sums Y and V |X|^2 of the next block over partitions 1 to P - 1.
    """
    scalars, _, rows, filters, _, far_spectra = path
    inputs = scalars.inputs
    # Q = absolute + q |W|^2
    activity, far_peak = _activity(path), scalars.far_peak_energy + TINY
    slow_q = np.float32(activity * tuning.PROCESS_NOISE[SLOW])
    fast_q = np.float32(activity * tuning.PROCESS_NOISE[FAST])
    rate = max(1 / scalars.blocks_adapted, tuning.PROCESS_NOISE[FAST])  # at first, a prior
    unexplained = activity * rate * error_energy / far_peak
    fast_better = scalars.fast_advantage > tuning.FAST_MARGIN
    fast_worse = scalars.fast_advantage < -tuning.FAST_MARGIN
    if fast_worse:
        scalars.fast_advantage = 0.0
    share, decay = alignment.envelope(path)
    for partition in range(partition_count(path)):
        absolute = np.float32(unexplained * share)
        share *= decay if partition >= scalars.onset else 1 / decay
        for entry in range(partition * inputs, (partition + 1) * inputs):
            far = far_spectra[ring_row(path, entry)]
            next_far = far_spectra[ring_row(path, max(entry - inputs, 0))]
            slow_w, fast_w = filters[entry, WEIGHTS + SLOW], filters[entry, WEIGHTS + FAST]
            for k in range(0, block_size(path), lanes(rows)):
                x, (slow_v, fast_v) = load_pair(far, k), load_pair(filters[entry, VARIANCE], k)
                slow_re, slow_im, slow_v = _kalman_step(rows, SLOW, k, x, slow_w, slow_v, slow_q)
                fast_re, fast_im, fast_v = _kalman_step(rows, FAST, k, x, fast_w, fast_v, fast_q)
                fast_v += absolute
                if fast_better:
                    gap_re, gap_im = fast_re - slow_re, fast_im - slow_im
                    slow_re = fma(gap_re, tuning.SYLLABLE_RATE, slow_re)
                    slow_im = fma(gap_im, tuning.SYLLABLE_RATE, slow_im)
                    gap = fma(gap_re, gap_re, gap_im * gap_im)
                    slow_v = fma(gap, tuning.VARIANCE_TRANSFER, slow_v)
                elif fast_worse:
                    fast_re, fast_im, fast_v = slow_re, slow_im, slow_v
                store_pair(slow_w, k, slow_re, slow_im)
                store_pair(fast_w, k, fast_re, fast_im)
                store_pair(filters[entry, VARIANCE], k, slow_v, fast_v)
                if partition:
                    x = load_pair(next_far, k)
                    overlap_save.add_echo(rows[ECHO_SPECTRUM + SLOW], k, x, (slow_re, slow_im))
                    overlap_save.add_echo(rows[ECHO_SPECTRUM + FAST], k, x, (fast_re, fast_im))
                    overlap_save.add_residual(rows[RESIDUAL_PSD], k, x, (slow_v, fast_v))


@borrowing
def _kalman_step(
    rows: NDArray[np.float32], which: int, k: int, x: Pair, weights: Row, v: Lanes, q: np.float32
) -> tuple[Lanes, Lanes, Lanes]:
    """Return the new Re W, Im W and V of one entry of one filter, for the bins from k on."""
    (xr, xi), (wr, wi) = x, load_pair(weights, k)
    er, ei = load_pair(rows[WEIGHTED_ERROR + which], k)
    ar, ai = load_pair(rows[TRANSITION + which], k)

    step_re = v * fma(xr, er, xi * ei)  # V conj(X) E / S
    step_im = v * fma(xr, ei, -(xi * er))
    wr, wi = fma(wr, ar, fma(-wi, ai, step_re)), fma(wr, ai, fma(wi, ar, step_im))
    kept = fma(v * fma(xr, xr, xi * xi), -load_pair(rows[VARIANCE_STEP], k)[which], 1)
    return wr, wi, fma(fma(wr, wr, wi * wi), q, v * kept)
