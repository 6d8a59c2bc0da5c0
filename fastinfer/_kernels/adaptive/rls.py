"""The recursion of exponentially weighted recursive least squares.

The inverse correlation matrix is held as P = Q / r, which turns the textbook recursion (Haykin,
Adaptive Filter Theory) into

    r <- forgetting r,   u = Q conj(v),   k = u / (r + v . u),   w <- w + k e,   Q <- Q - k u^H.

Forgetting thus costs one product, not one for each entry. The update of Q is left pending, so that
one sweep applies it and forms the next sample's u. `rls_matrix` does that sweep and bounds P.
"""

import functools
from collections.abc import Callable

from fastinfer._kernels.adaptive.levels import is_runaway, update_peaks, usual_energy
from fastinfer._kernels.adaptive.memory_layout import (
    CURSOR,
    DIVISOR,
    INPUT_LEVEL,
    MAX_DIAGONAL,
    PENDING_SCALE,
    SLOTS,
    START_POWER,
    Chunk,
    Layout,
    Parameters,
    Reals,
    load_peaks,
    save_peaks,
    set_slot,
    slot,
)
from fastinfer._kernels.adaptive.rls_matrix import (
    MIN_EXCITATION,
    START_INFLATION,
    Matrix,
    bounded_sweep,
    min_precision,
)
from fastinfer._kernels.adaptive.rls_scaling import (
    InputScaling,
    input_peak_decay,
    scale_window,
    update_gains,
    update_input_peaks,
)
from fastinfer._kernels.adaptive.windows import load_cell, load_window, sum_taps
from fastinfer._kernels.core.complex_lanes import (
    add_parts,
    fetch,
    filled,
    multiply_add,
    power,
    real,
    resized,
    width,
)
from fastinfer._kernels.core.jit import borrowing, specialised
from fastinfer._kernels.core.machine import reals
from fastinfer._kernels.core.simd import Lanes, any_lane, fma, maximum, minimum, select, store

_ONSET_RATIO = 30.0  # a window with this many times the level so far outweighs all before it


@functools.cache
def recursion(scales_inputs: bool) -> Callable[..., None]:
    """Return the recursion, with or without `rls_scaling`.

    A record's extra state is u, Q and, with scaling, the gains and the inputs' peaks.
    """

    @borrowing
    @specialised
    def rls(zero: Lanes, cell: Lanes, chunk: Chunk, layout: Layout, params: Parameters) -> None:
        record, size = chunk.record, layout.window_size
        lanes, step = width(zero), width(cell)
        hop = layout.inputs * step
        padded_size = layout.extra_offset - layout.delay_offset
        weights = reals(record, SLOTS * lanes)
        u = reals(record, layout.extra_offset)
        matrix = Matrix(reals(u, padded_size), size, u, chunk.scratch)
        if scales_inputs:
            gains = reals(matrix.q, size // step * padded_size)
            input_peaks = reals(gains, padded_size)
            scaling = InputScaling(gains, input_peaks, reals(chunk.scratch, padded_size), hop)
        peaks = load_peaks(zero, record)
        cursor = step * int(record[CURSOR * lanes])
        r = slot(zero, record, DIVISOR)
        level = slot(zero, record, INPUT_LEVEL)
        max_diagonal = slot(zero, record, MAX_DIAGONAL)
        pending_scale = slot(zero, record, PENDING_SCALE)
        start_power = slot(zero, record, START_POWER)

        for n in range(chunk.samples):
            v = reals(chunk.x, lanes + n * hop)
            y, energy = _output_and_energy(zero, cell, weights, v, size)
            d = load_cell(zero, cell, chunk.d, n * chunk.stride)
            active = load_cell(zero, cell, chunk.active, n * step * chunk.masked)
            if any_lane(active > 0):
                allowance = start_power * energy
                if scales_inputs:
                    decay = input_peak_decay(level, peaks, params)
                    drifted = update_input_peaks(cell, scaling, reals(v, size - hop), active, decay)
                    next_peaks = update_peaks(peaks, level, power(d), params.recent_decay)
                    ran_away = select(is_runaway(power(y), next_peaks, allowance), active, 0)
                    if drifted or any_lane(ran_away > 0):
                        floor = min_precision(level, usual_energy(next_peaks), params)
                        update_gains(
                            zero, cell, scaling, matrix, weights, pending_scale, r, floor, ran_away
                        )
                        y = _output_and_energy(zero, cell, weights, v, size)[0]
                    energy = scale_window(zero, cell, scaling, v, size)
                    v = scaling.scaled_v

                # Follow the input's level, which sets P0 and the bound on P.
                forgetting = select(active > 0, params.forgetting, filled(zero, 1))
                x_power = energy * (step / size)
                onset = energy * active > level * _ONSET_RATIO
                level = fma(level, forgetting, x_power * active)
                cursor = cursor + step if cursor + step < size else 0
                excitation = level * MIN_EXCITATION
                if not cursor:  # all of the diagonal has been seen, so take the least 1 / P_ii
                    diagonal = maximum(real(load_cell(zero, cell, matrix.q, 0)), max_diagonal)
                    precision = select(diagonal > 0, r / diagonal, 0)
                    excitation = maximum(minimum(precision, level), excitation)
                excitation = select(energy > 0, excitation, 0)
                peaks = update_peaks(peaks, excitation, power(d), params.recent_decay)
                usual_precision = usual_energy(peaks) * active
                floor = min_precision(level, usual_precision, params) * active
                if not (
                    scales_inputs or params.regulariser
                ):  # new gains would change what is usual
                    floor = maximum(floor, usual_precision * MIN_EXCITATION)
                if not scales_inputs and layout.inputs > 1:  # judge a faint input by its own power
                    own_power = power(load_cell(zero, cell, v, cursor))
                    floor *= select(own_power > 0, minimum(own_power / x_power, 1), 1)

                # Forget, and form u = Q conj(v) and leverage = v . u. r is 0 until there is input.
                r = select(r > 0, r * forgetting, x_power * active * (1 / START_INFLATION))
                leverage, r, max_diagonal = bounded_sweep(
                    cell, matrix, pending_scale, v, cursor, r, max_diagonal, floor
                )

                # Input far louder than P expects would cancel all the digits of Q.
                min_r = leverage * active * (1 / params.max_inflation)
                too_loud = (min_r > r) | onset
                if any_lane(too_loud):
                    runaway = too_loud & is_runaway(power(y), peaks, allowance)
                    r = maximum(min_r, r)
                    if not params.regulariser:  # the default drops weights fitted to near-silence
                        y = select(runaway, 0, y)
                        for i in range(0, size, lanes):
                            store(weights, i, select(runaway, 0, fetch(zero, weights, i)))

                # w <- w + k e, where -k = pending_scale u and -e = y - d.
                pending_scale = select(leverage * active > 0, -1 / (r + leverage), 0)
                for i in range(0, size, lanes):
                    next_u = fetch(zero, matrix.next_u, i)
                    store(u, i, next_u)
                    minus_k = next_u * pending_scale
                    if scales_inputs:
                        minus_k *= real(fetch(zero, scaling.gains, i))
                    store(weights, i, multiply_add(y - d, minus_k, fetch(zero, weights, i)))
            store(chunk.y, n * chunk.stride, resized(cell, y))

        save_peaks(record, peaks)
        set_slot(record, CURSOR, filled(zero, cursor // step))
        set_slot(record, DIVISOR, r)
        set_slot(record, INPUT_LEVEL, level)
        set_slot(record, MAX_DIAGONAL, max_diagonal)
        set_slot(record, PENDING_SCALE, pending_scale)

    return rls


@borrowing
def _output_and_energy(
    zero: Lanes, cell: Lanes, weights: Reals, v: Reals, size: int
) -> tuple[Lanes, Lanes]:
    """Return w . v and |v|^2."""
    y, energy = zero, zero
    for i in range(0, size, width(zero)):
        values = load_window(zero, cell, v, 0, i, size)
        y = multiply_add(values, fetch(zero, weights, i), y)
        energy = fma(values, values, energy)
    return sum_taps(cell, y), add_parts(sum_taps(cell, energy))
