"""The direct Monte Carlo loop on a GPU: one thread is one lane. Imported only when asked for."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import cuda

from fastinfer._kernels.core import jit
from fastinfer._kernels.montecarlo.direct import Variant, count_errors
from fastinfer._kernels.montecarlo.parameters import LinkParameters

THREADS_PER_BLOCK = 256
_MIN_BLOCKS = 128  # numba-cuda warns of fewer
_MAX_BLOCKS = 4096  # past this, threads loop instead, which saves atomic additions
_MAX_LAUNCH_TRIALS = 1 << 31  # a lane numbers its trials in 32 bits
_MAX_SCRATCH_ITEMS = 1 << 26  # limits the threads where signals have many dimensions
_SUM_ROWS = 256  # threads add to this many rows of sums, so that their atomics seldom collide


def is_available() -> bool:
    return bool(cuda.is_available())


def kernel_source(variant: Variant) -> Callable[..., None]:
    """Return the uncompiled twin of `direct.compiled`."""
    slicer, source, labelled, fading, blocks, draw_gains, _ = variant
    sum_dtype = variant.sum_dtype

    def simulate(
        link: LinkParameters, first: int, count: int, length: int, scratch: Any, sums: Any
    ) -> None:
        thread = cuda.grid(1)
        trials = first, count, length if blocks else 1
        own_scratch = scratch, thread, cuda.gridsize(1)
        constants = slicer, source, labelled, fading, draw_gains, False, False  # never tilted
        found = count_errors(link, constants, sum_dtype, trials, np.uint32(thread), own_scratch)
        for column in range(4):
            cuda.atomic.add(sums, (thread % _SUM_ROWS, column), np.uint64(found[column]))

    return jit.specialised(simulate)


@functools.cache
def _compiled(variant: Variant) -> Any:
    return cuda.jit(kernel_source(variant))


def on_device(parameters: Any) -> Any:
    """Return a named tuple with its arrays copied to the GPU."""
    arrays = {name: x for name, x in parameters._asdict().items() if isinstance(x, np.ndarray)}
    return parameters._replace(**{name: cuda.to_device(x) for name, x in arrays.items()})


def run(
    variant: Variant, link: LinkParameters, bounds: Any, length: int, scratch_per_lane: int
) -> Any:
    """Return the sums that `direct.compiled` would give: (len(bounds) - 1, 4)."""
    link = on_device(link)
    counts = np.diff(bounds)
    block_scratch = max(scratch_per_lane, 1) * THREADS_PER_BLOCK
    # A thread takes two trials at a time.
    wanted = np.minimum(counts // (2 * THREADS_PER_BLOCK) + 1, _MAX_SCRATCH_ITEMS // block_scratch)
    grids = np.clip(wanted, _MIN_BLOCKS, _MAX_BLOCKS).tolist()
    scratch_items = max(grids) * block_scratch if scratch_per_lane else 1
    scratch = cuda.device_array(scratch_items, variant.scratch_dtype)
    totals = cuda.to_device(np.zeros((len(counts), _SUM_ROWS, 4), np.uint64))
    for row, grid in enumerate(grids):
        launch = _compiled(variant)[grid, THREADS_PER_BLOCK]
        for first in range(bounds[row], bounds[row + 1], _MAX_LAUNCH_TRIALS):
            count = int(min(bounds[row + 1] - first, _MAX_LAUNCH_TRIALS))
            launch(link, first, count, length, scratch, totals[row])
    return totals.copy_to_host().sum(axis=1)
