"""The kernel behind `Equalizer.process`: it cuts the symbols into runs, and those into blocks."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fastinfer._kernels.core import jit
from fastinfer._kernels.core.machine import flush_subnormals, reals, set_float_mode
from fastinfer._kernels.equalizer.decisions import Tables
from fastinfer._kernels.equalizer.filters import start_afresh
from fastinfer._kernels.equalizer.layout import (
    BLOCK,
    CHALLENGER,
    FILTER,
    FRONT,
    NO_CONTEST,
    ON_STEP,
    ON_TRAINING,
    PROBE,
    RLS,
    STATUS,
    Memory,
)
from fastinfer._kernels.equalizer.recovery import (
    TRAINING_WEIGHT,
    judge_block,
    judge_probe,
    start_block,
)
from fastinfer._kernels.equalizer.recursion import runner


@functools.cache
def equalizer(dtype: np.dtype[Any], recursive: bool) -> Callable[..., int]:
    """Return the kernel. It returns the number of symbols done, which stops short of a blow-up.

    The first window starts `BLOCK` symbols into `samples`, which has a vector to spare at its end.
    """
    real = np.finfo(dtype).dtype
    run = runner(dtype, recursive)
    results = jit.array(dtype, writable=True), jit.array(np.int64, writable=True)

    @jit.kernel(
        *(jit.array(STATUS, writable=True), jit.array(FILTER, writable=True)),
        *(jit.array(real, 2, writable=True), jit.array(real, 2, writable=True)),
        jit.array(real, writable=True),
        *(jit.array(real), jit.array(real, 2), jit.array(real), jit.array(np.int64)),
        *results,
        *(jit.array(dtype), jit.array(np.int64, writable=True), jit.scalar(np.bool_)),
        *results,
        borrows=True,
    )
    def equalize(
        statuses: Any,
        filters: Any,
        records: Any,
        lines: Any,
        window: Any,
        constants: Any,
        plane: Any,
        clearances: Any,
        labels: Any,
        spare_soft: Any,  # this and the next take a block of outputs that nobody sees
        spare_indices: Any,
        samples: Any,
        known: Any,
        adapting: bool,
        soft: Any,
        indices: Any,
    ) -> int:
        status, hop = statuses[0], 2 * statuses[0].hop
        memory = Memory(filters, records, lines, window)
        tables = Tables(constants, plane, clearances, labels)
        mode = flush_subnormals()
        n = 0
        while n < len(soft):
            training = n < len(known) and known[n] >= 0
            # A contest on training is settled before the decisions come to depend on it.
            settling = status.training and not training and status.contest == ON_TRAINING
            if not (settling and status.count):
                _prepare(status, memory, training, adapting)
                count = _run_length(status, known, n, len(soft), training)
                x, symbols = reals(samples, (BLOCK + n) * hop), known[n : n + count * training]
                outputs = soft[n : n + count], indices[n : n + count]
                if not run(status, memory, FRONT, tables, x, symbols, *outputs, adapting):
                    break
                if status.contest:
                    unseen = spare_soft[:count], spare_indices[:count]
                    run(status, memory, CHALLENGER, tables, x, symbols, *unseen, adapting)
                _remember(status.decisions, symbols if training else outputs[1])
                n += count
                status.count += count
                status.progress += count * (TRAINING_WEIGHT if training else 1)
                status.training = training
                status.untrained = 0 if training else status.untrained + count
                if status.progress < BLOCK:
                    continue
            x = reals(samples, (BLOCK + n - status.count) * hop)
            unseen = spare_soft[: status.count], spare_indices[: status.count]
            probing, passes = judge_block(status, memory, adapting), 0
            while probing:
                run(status, memory, PROBE, tables, x, known[:0], *unseen, False)
                passes += 1
                probing = judge_probe(status, memory, passes)
            start_block(status, memory)
        set_float_mode(mode)
        return n

    return equalize


@jit.borrowing
def _prepare(status: Any, memory: Memory, training: bool, adapting: bool) -> None:
    """Act on a change between training and decisions."""
    if not training and status.algorithm == RLS:
        status.recovers = True  # with a number for `step`, it is `RLS` until its first decision
    if not training and status.contest == ON_STEP:
        status.contest = NO_CONTEST
    is_guess = not (memory.filters[FRONT].trained or status.trusted_age)
    if training and adapting and status.recovers and is_guess:
        start_afresh(status, memory, FRONT)
        start_block(status, memory)
    elif training and status.untrained >= BLOCK:  # a new frame is judged on its training alone
        start_block(status, memory)


@jit.borrowing
def _remember(history: Any, symbols: Any) -> None:
    """Shift up to `BLOCK` symbols into the end of `history`."""
    kept = BLOCK - len(symbols)
    for k in range(kept):
        history[k] = history[k + len(symbols)]
    newest = history[kept:]
    for k in range(len(symbols)):
        newest[k] = symbols[k]


@jit.borrowing
def _run_length(status: Any, known: Any, start: int, stop: int, training: bool) -> int:
    """Count the symbols from `start` that are of one kind and in one block."""
    weight = TRAINING_WEIGHT if training else 1
    stop = min(stop, start + (BLOCK - status.progress + weight - 1) // weight)
    for n in range(start, min(stop, len(known))):
        if (known[n] >= 0) != training:
            return n - start
    return (min(stop, len(known)) if training else stop) - start
