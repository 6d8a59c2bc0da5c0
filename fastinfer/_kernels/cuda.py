"""The direct Monte Carlo loop on a GPU: one thread is one lane. Imported only when asked for."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import cuda

from fastinfer._kernels import jit
from fastinfer._kernels.direct import Link, count_errors

THREADS_A_BLOCK = 256
_MAX_BLOCKS = 4096
_SCRATCH_ITEMS = 1 << 25
_TOTALS = 1024  # threads add to this many rows of sums, so that their atomics seldom collide


def is_available() -> bool:
    return bool(cuda.is_available())


@functools.cache
def kernel_source(rule: Callable[..., Any], fading: bool, tabled: bool, blocks: bool) -> Any:
    """Return the uncompiled twin of `direct.compiled`."""
    wide = np.uint64 if blocks else np.uint32

    def simulate(link: Link, first: int, count: int, length: int, scratch: Any, sums: Any) -> None:
        thread = cuda.grid(1)
        trials = first, count, length if blocks else 1
        place = scratch, thread, cuda.gridsize(1)
        found = count_errors(link, rule, (fading, tabled), wide, trials, np.uint32(thread), place)
        for column in range(4):
            cuda.atomic.add(sums, (thread % _TOTALS, column), np.uint64(found[column]))

    return jit.specialised(simulate)


@functools.cache
def compiled(rule: Callable[..., Any], fading: bool, tabled: bool, blocks: bool) -> Any:
    """Return a function with the arguments and the effect of `direct.compiled`'s kernel."""
    kernel = cuda.jit(kernel_source(rule, fading, tabled, blocks))

    def simulate(link: Link, bounds: Any, length: int, lane_scratch: int, sums: Any) -> None:
        arrays = {k: v for k, v in link._asdict().items() if isinstance(v, np.ndarray)}
        link = link._replace(**{name: cuda.to_device(value) for name, value in arrays.items()})
        counts = np.diff(bounds)
        most = min(_MAX_BLOCKS, _SCRATCH_ITEMS // (max(lane_scratch, 1) * THREADS_A_BLOCK))
        grids = np.clip((counts // 2) // THREADS_A_BLOCK + 1, 1, max(most, 1))
        scratch = cuda.device_array(max(1, int(grids.max()) * THREADS_A_BLOCK * lane_scratch))
        totals = cuda.to_device(np.zeros((len(sums), _TOTALS, 4), np.uint64))
        for row, grid in enumerate(grids.tolist()):
            trials = int(bounds[row]), int(counts[row]), length
            kernel[grid, THREADS_A_BLOCK](link, *trials, scratch, totals[row])
        sums[:] = totals.copy_to_host().sum(axis=1)

    return simulate
