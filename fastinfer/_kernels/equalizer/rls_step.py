"""One symbol, laid out as `rls.recursion` reads it."""

import math
from typing import Any, NamedTuple

from fastinfer._kernels.adaptive.memory_layout import SLOTS
from fastinfer._kernels.core.complex_lanes import fetch, filled, first, multiply_add, width
from fastinfer._kernels.core.jit import borrowing, inline
from fastinfer._kernels.core.machine import reals
from fastinfer._kernels.core.simd import Lanes, store


class _Step(NamedTuple):
    """One symbol, as the chunk, the layout and the parameters that `rls.recursion` reads."""

    record: Any
    x: Any
    d: Any
    y: Any
    active: Any
    scratch: Any
    samples: int
    stride: int
    masked: bool
    window_size: int
    inputs: int
    delay_offset: int
    extra_offset: int
    regulariser: float
    forgetting: float
    max_inflation: float
    recent_decay: float


@inline
def stage(
    zero: Lanes, status: Any, record: Any, window: Any, x: Any, gain: Lanes, line: Any, d: Lanes
) -> _Step:
    """Lay out a symbol for RLS. `window` is d, y and a 1 in one vector each, v, then scratch."""
    lanes, size = width(zero), 2 * (status.taps + status.feedback)
    padded = (size + lanes - 1) // lanes * lanes
    active = reals(window, 2 * lanes)
    store(window, 0, d)
    store(active, 0, filled(d, 1))
    for k in range(0, 2 * status.taps, lanes):  # v is gain x, and then the past decisions
        store(active, lanes + k, multiply_add(first(zero, gain), fetch(zero, x, k), zero))
    for k in range(0, 2 * status.feedback, 2):
        store(active, lanes + 2 * status.taps + k, fetch(gain, line, k))
    y, scratch = reals(window, lanes), reals(active, lanes + padded)
    layout = 1, 2, False, size, 1, SLOTS * lanes, SLOTS * lanes + padded
    tuning = 0.0, status.step, status.max_inflation, status.recent_decay
    return _Step(record, active, window, y, active, scratch, *layout, *tuning)


@borrowing
def match_feedback_level(status: Any, f: Any, x: Any, size: int) -> None:
    """Bring the first window's power to Es, since RLS starts from one P for all of its taps."""
    energy = 0.0
    for k in range(size):
        energy += x[k] * x[k]
    if energy > 0:
        f.gain = math.sqrt(status.taps * status.energy / energy)
