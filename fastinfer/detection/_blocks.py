"""Cut samples into blocks that fit the cache, and share the blocks among threads.

Work is counted in metrics: one is the distance from one sample to one signal.
"""

from collections.abc import Callable

from fastinfer import _parallel
from fastinfer._kernels.detection.statistics import LANES

EXP_WORK = 8  # an exponential
MULTIPLY_ADDS_PER_METRIC = 4  # in BLAS
_SAMPLE_WORK = 3  # reading a sample and writing its result
_BLOCK_WORK = 1 << 23  # half a millisecond: long beside Python's overhead
_TASK_WORK = 3 * _BLOCK_WORK  # the least that repays starting a thread
_BLOCK_NUMBERS = 1 << 17  # 1 MiB of temporaries, which stay in the second-level cache
_MIN_BLAS_ROWS = 256  # BLAS needs so many to repay its packing, even if they overflow the cache


def in_blocks(
    process: Callable[[slice], object], count: int, workers: int | None, *, work: int, memory: int
) -> None:
    """Call `process` on blocks of `count` samples, each taking `work` metrics and `memory` numbers.

    The blocks do not depend on `workers`, so neither does any result.
    """
    work += _SAMPLE_WORK
    rows_by_work = _BLOCK_WORK // work
    rows_by_memory = _BLOCK_NUMBERS // memory if memory else rows_by_work
    min_rows = min(_MIN_BLAS_ROWS, 8 * rows_by_work, 16 * rows_by_memory)
    rows = max(min(rows_by_memory, rows_by_work), min_rows, 1)
    rows = padded(rows) if rows_by_memory else 1  # one sample alone may fill the cache
    if count <= rows:  # a stream of short blocks should not ask the system for its cores each time
        if workers is not None:
            _parallel.worker_count(workers)
        if count:
            process(slice(0, count))
        return
    blocks = _parallel.spans(count, rows)
    blocks_per_task = round(_TASK_WORK / work / rows)
    list(_parallel.in_tasks(process, blocks, blocks_per_task, _parallel.worker_count(workers)))


def padded(count: int) -> int:
    """Round `count` up to whole vectors."""
    return count + -count % LANES
