"""The kernel behind `Equalizer.process`: it cuts the symbols into runs, and those into blocks."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fastinfer._kernels.core import jit
from fastinfer._kernels.core.complex_lanes import power
from fastinfer._kernels.core.machine import flush_subnormals, reals, set_float_mode
from fastinfer._kernels.equalizer.decisions import BACKGROUND, POINTS, Tables
from fastinfer._kernels.equalizer.layout import BLOCK, FILTER, FRONT, PROBE, STATUS, UNSENT, Memory
from fastinfer._kernels.equalizer.recovery import judge_block
from fastinfer._kernels.equalizer.recursion import runner

TRAINING_WEIGHT = 4  # a known symbol tells as much as so many decisions, so 16 make a block
DOUBT_MEMORY = 4  # training symbols


@functools.cache
def equalizer(dtype: np.dtype[Any], recursive: bool) -> Callable[..., int]:
    """Return the kernel. It returns the number of symbols done, which stops short of a blow-up.

    The first window starts `samples`, which has a vector to spare at its end.
    """
    real, item = np.finfo(dtype).dtype, 2 if dtype.kind == "c" else 1
    run, writable = runner(dtype, recursive), functools.partial(jit.array, writable=True)
    vector, matrix = np.empty(0, real), np.empty((0, 0), real)
    memory = jit.type_of(Memory(np.empty(0, FILTER), matrix, matrix, vector))
    tables = jit.type_of(Tables(np.empty(0, dtype), matrix, vector, np.empty(0, np.int64)))
    inputs = jit.array(dtype), jit.array(np.int64), jit.scalar(np.bool_)
    outputs = writable(dtype), writable(np.int64)

    @jit.kernel(writable(STATUS), memory, tables, *inputs, *outputs, borrows=True)
    def equalize(
        statuses: Any,
        memory: Memory,
        tables: Tables,
        samples: Any,
        known: Any,
        adapting: bool,
        soft: Any,
        indices: Any,
    ) -> int:
        status, filters = statuses[0], memory.filters
        n = 0
        while n < min(len(soft), len(known)) and known[n] == UNSENT:
            soft[n], indices[n] = 0, status.nearest_to_zero
            n += 1
        mode = flush_subnormals()
        while n < len(soft):
            training = n < len(known) and known[n] >= 0
            # Half a block is enough for a verdict before the other kind of symbol begins.
            if training == status.training or 2 * status.progress < BLOCK:
                status.training, weight = training, TRAINING_WEIGHT if training else 1
                status.recovers |= recursive and not training  # else a number makes it `RLS`
                room = (BLOCK - status.progress + weight - 1) // weight
                count = _run_length(known, n, min(n + room, len(soft)), training)
                x, symbols = reals(samples, n * status.hop * item), known[n : n + count * training]
                results = soft[n : n + count], indices[n : n + count]
                for role in range(PROBE, FRONT - 1, -1):  # the front's outputs are the last
                    f = filters[role]
                    f.active = f.active and (adapting or role == FRONT)
                    if f.active:
                        ok = run(status, memory, role, tables, x, symbols, *results, adapting)
                        _compare(status, f, tables, symbols, results[0])
                if not ok:
                    break
                _remember(status.symbols, results[1])
                n += count
                status.count += count
                status.progress += count * weight
                if status.progress < BLOCK:
                    continue
            status.progress = 0
            # The background shows nothing, so a block waits for another signal.
            if filters[FRONT].power > 0 or status.count > status.max_silence:
                judge_block(status, memory, adapting)
        set_float_mode(mode)
        return n

    return jit.unchecked(equalize)


@jit.borrowing
def _run_length(known: Any, start: int, stop: int, training: bool) -> int:
    """Count the symbols from `start`, and before `stop`, that are of one kind."""
    for n in range(start, min(stop, len(known))):
        if (known[n] >= 0) != training:
            return n - start
    return (min(stop, len(known)) if training else stop) - start


@jit.borrowing
def _compare(status: Any, f: Any, tables: Tables, known: Any, soft: Any) -> None:
    """Add up the power of the training symbols, and follow the share that a filter's outputs miss.

    Where a moment shows the phase, a false lock is a quarter turn away or more. There a near miss
    does not count, since decisions take an unfinished filter the rest of the way.
    """
    for k in range(len(known)):
        signal = tables.constants[POINTS + known[k]]
        f.power += power(signal - tables.constants[BACKGROUND])
        reach = max(tables.clearances[known[k]], power(signal) / 4 if status.order else 0)
        if not f.idle:
            f.doubt += ((power(soft[k] - signal) > reach) - f.doubt) / DOUBT_MEMORY


@jit.borrowing
def _remember(history: Any, symbols: Any) -> None:
    """Shift up to `BLOCK` symbols into the end of `history`."""
    kept = BLOCK - len(symbols)
    for k in range(kept):
        history[k] = history[k + len(symbols)]
    newest = history[kept:]
    for k in range(len(symbols)):
        newest[k] = symbols[k]
