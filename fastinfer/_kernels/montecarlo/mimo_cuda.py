"""The link between several antennas on a GPU: a thread is a lane. Imported only when asked for."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba import cuda

from fastinfer._kernels.core import jit
from fastinfer._kernels.montecarlo.cuda import on_device
from fastinfer._kernels.montecarlo.mimo import Variant, count_errors

# Each thread has a workspace of up to 30 kB, which limits their number.
BLOCKS, THREADS_PER_BLOCK = 128, 256


def kernel_source(variant: Variant) -> Callable[..., None]:
    """Return the uncompiled twin of `mimo.compiled`, with a row of `sums` for each thread."""
    (prepare, decide), source, _ = variant

    def simulate(
        link: Any, mimo: Any, alphabet: Any, trials: Any, stop: Any, memory: Any, sums: Any
    ) -> None:
        thread = cuda.grid(1)
        found = count_errors(
            (link, mimo, alphabet),
            (prepare, decide, source),
            (trials[0], trials[1], trials[2], False),
            np.uint32(thread),
            (memory, thread, cuda.gridsize(1)),
            stop,
        )
        for k in range(4):
            sums[thread, k] = found[k]

    return jit.specialised(simulate)


@functools.cache
def _compiled(variant: Variant) -> Any:
    return cuda.jit(kernel_source(variant))


def run(variant: Variant, parameters: Any, bounds: Sequence[int], length: int, size: int) -> Any:
    """Return the sums that `mimo.compiled` would give, with workspaces of `size` numbers."""
    threads = BLOCKS * THREADS_PER_BLOCK
    parameters = tuple(map(on_device, parameters))
    stop = cuda.to_device(np.zeros(1, np.uint8))
    memory = cuda.device_array(threads * size, variant.dtype)
    sums = cuda.device_array((threads, 4), np.uint64)
    rows = []
    for first, end in itertools.pairwise(bounds):
        trials = first, end - first, length
        _compiled(variant)[BLOCKS, THREADS_PER_BLOCK](*parameters, trials, stop, memory, sums)
        rows.append(sums.copy_to_host().sum(axis=0))
    return np.array(rows)
