"""The engine's front door: the options that `simulate` and `sweep` share."""

import contextlib
from collections.abc import Callable
from typing import Any

from fastinfer import _checks
from fastinfer._checks import Rng
from fastinfer._files import PathLike
from fastinfer._progress import Progress
from fastinfer.montecarlo._engine import schedule
from fastinfer.montecarlo._engine.checkpoint import Job, open_checkpoint
from fastinfer.montecarlo._engine.point import Outcome, Point
from fastinfer.montecarlo._engine.pool import open_pool


def run_job(
    make_points: Callable[[int], list[Point]],
    describe: Callable[[], Job],
    *,
    rng: Rng,
    workers: int | None,
    executor: Any,
    checkpoint: PathLike | None,
    progress: bool | None,
) -> tuple[int, list[Outcome]]:
    """Finish the points that `make_points` makes from a seed; return that and their outcomes.

    `describe` is called only if there is a checkpoint.
    """
    given_seed = None if rng is None else _checks.seed(rng)
    with contextlib.ExitStack() as stack:
        bar = stack.enter_context(Progress(progress, "simulating"))
        pool = stack.enter_context(open_pool(executor, workers))
        file = None
        if checkpoint is not None:
            file = stack.enter_context(open_checkpoint(checkpoint, describe(), given_seed))
        seed = file.seed if file else _checks.seed(given_seed)
        points = make_points(seed)
        if file:
            file.restore(points)
        return seed, schedule.run(points, pool, bar, file)
