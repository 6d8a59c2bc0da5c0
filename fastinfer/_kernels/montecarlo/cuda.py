"""The direct Monte Carlo loop on a GPU: one thread is one lane. Imported only when asked for."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import cuda

from fastinfer._kernels.core import jit
from fastinfer._kernels.montecarlo.direct import Variant, count_errors
from fastinfer._kernels.montecarlo.link import Link

THREADS_A_BLOCK = 256
_BLOCKS = 128, 4096  # numba-cuda warns of fewer
_TRIALS_A_LAUNCH = 1 << 31  # a lane numbers its trials in 32 bits
_SCRATCH_ITEMS = 1 << 26
_TOTALS = 256  # threads add to this many rows of sums, so that their atomics seldom collide


def is_available() -> bool:
    return bool(cuda.is_available())


def kernel_source(variant: Variant) -> Callable[..., None]:
    """Return the uncompiled twin of `direct.compiled`."""
    rule, source, labelled, fading, blocks = variant
    wide = variant.wide

    def simulate(link: Link, first: int, count: int, length: int, scratch: Any, sums: Any) -> None:
        thread = cuda.grid(1)
        trials = first, count, length if blocks else 1
        place = scratch, thread, cuda.gridsize(1)
        constants = rule, source, labelled, fading
        found = count_errors(link, constants, wide, trials, np.uint32(thread), place)
        for column in range(4):
            cuda.atomic.add(sums, (thread % _TOTALS, column), np.uint64(found[column]))

    return jit.specialised(simulate)


@functools.cache
def _compiled(variant: Variant) -> Any:
    return cuda.jit(kernel_source(variant))


def run(variant: Variant, link: Link, bounds: Any, length: int, lane_scratch: int) -> Any:
    """Return the sums that `direct.compiled` would give."""
    arrays = {name: x for name, x in link._asdict().items() if isinstance(x, np.ndarray)}
    link = link._replace(**{name: cuda.to_device(x) for name, x in arrays.items()})
    counts, block_scratch = np.diff(bounds), max(lane_scratch, 1) * THREADS_A_BLOCK
    wanted = np.minimum(counts // (2 * THREADS_A_BLOCK) + 1, _SCRATCH_ITEMS // block_scratch)
    grids = np.clip(wanted, *_BLOCKS).tolist()
    scratch = cuda.device_array(max(grids) * block_scratch if lane_scratch else 1, variant.scratch)
    totals = cuda.to_device(np.zeros((len(counts), _TOTALS, 4), np.uint64))
    for row, grid in enumerate(grids):
        launch = _compiled(variant)[grid, THREADS_A_BLOCK]
        for first in range(bounds[row], bounds[row + 1], _TRIALS_A_LAUNCH):
            count = int(min(bounds[row + 1] - first, _TRIALS_A_LAUNCH))
            launch(link, first, count, length, scratch, totals[row])
    return totals.copy_to_host().sum(axis=1)
