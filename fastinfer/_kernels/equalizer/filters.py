"""What `recovery` does to a filter: start it, copy it, and set its range."""

import math
from typing import Any

from fastinfer._kernels.core.jit import borrowing
from fastinfer._kernels.core.loops import keep_rolled
from fastinfer._kernels.core.outline import outlined
from fastinfer._kernels.core.simd import lanes, load_partial, store_partial
from fastinfer._kernels.equalizer.layout import BLOCK, CHECKPOINT, FRONT, Memory

RANGE_DECAY = 0.98  # a block, so that a range spans some 3,000 decisions


@outlined
def start_afresh(status: Any, memory: Memory, role: int) -> None:
    """Clear a filter, but for the front's past decisions and the carrier's frequency."""
    f = memory.filters[role]
    for k in range(memory.records.shape[1]):
        memory.records[role, k] = 0
    copy_row(memory.lines, FRONT, role)
    f.gain, f.frequency, f.advance = 1, status.mean_frequency, status.mean_frequency
    f.warm = f.trained = f.slow = 0
    f.age = f.level = f.energy_peak = f.d_power_peak = f.recent_d_power_peak = 0.0
    f.low, f.high, f.mean = 0.0, math.inf, 0.0
    clear_tally(f)


@borrowing
def clear_tally(f: Any) -> None:
    f.error = f.power = f.forward_power = f.energy = f.turned = f.greatest = 0.0
    f.correlation, f.least, f.held, f.block_age = 0, math.inf, 0, f.age


@outlined
def copy_row(rows: Any, source: int, target: int) -> None:
    for k in range(0, rows.shape[1], lanes(rows)):
        count = rows.shape[1] - k
        values = load_partial(rows[source], k, count)
        keep_rolled(values)
        store_partial(rows[target], k, count, values)


@outlined
def copy_filter(memory: Memory, source: int, target: int) -> None:
    memory.filters[target] = memory.filters[source]
    copy_row(memory.records, source, target)
    copy_row(memory.lines, source, target)


@borrowing
def undo(memory: Memory) -> None:
    """Take back what the block taught the weights."""
    copy_row(memory.records, CHECKPOINT, FRONT)


@borrowing
def widen_range(status: Any, f: Any) -> None:
    """Take the block into a filter's range."""
    energy = f.energy / status.count
    if f.high == math.inf:
        f.low, f.high, f.mean = f.least, f.greatest, energy
        return
    f.low = min(f.low / RANGE_DECAY, max(f.least, f.low / 2))
    # Windows outside it stretch it too slowly to let an impulse in while that passes.
    growth = 1 + status.count / (4 * span(status) + BLOCK) if f.held else 2.0
    f.high = max(f.high * RANGE_DECAY, min(f.greatest, f.high * growth))
    f.mean += (min(energy, f.high) - f.mean) * (status.count / (4 * BLOCK))


@borrowing
def input_level(energy: float, f: Any) -> float:
    """Take a filter's gain out of an energy."""
    return float(energy / (f.gain.real * f.gain.real + f.gain.imag * f.gain.imag))


@borrowing
def span(status: Any) -> int:
    """Return for how many symbols a sample stays in the window."""
    return int(status.taps // status.hop + 1)
