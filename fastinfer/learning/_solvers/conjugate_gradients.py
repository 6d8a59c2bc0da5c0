"""Newton's step without an L1 penalty, by preconditioned conjugate gradients."""

from collections.abc import Iterator

import numpy as np

from fastinfer._checks import Array
from fastinfer._numerics.covariance import EPS
from fastinfer.learning._solvers.hessian import Hessian
from fastinfer.learning._solvers.objective import Goal, Point

# Less of the diagonal than all is quicker on sparse data, whose rare columns the penalty rules
# (Hsia, Chiang and Lin, 2018). Tuned on hashed and on tf-idf columns.
_DIAGONAL_SHARE = 0.2


def conjugate_gradients(
    hessian: Hessian, point: Point, step: Array, goal: Goal, forcing: float
) -> Iterator[float]:
    """Improve `step` from zero, in place, and yield the passes spent on each iteration.

    It ends when what the residual leaves to gain meets the `goal`; or sooner, while there is more
    than that to gain, when the residual has fallen by the factor `forcing`.
    """
    l2, enough = hessian.objective.penalty.l2, goal.estimated * point.value
    residual = -hessian.objective.gradient(point)
    direction, size, first, gain = np.zeros_like(step), np.inf, 0.0, 0.0
    while (squares := np.vdot(residual, residual)) > l2 * enough:
        # Precondition by the diagonal that the Hessian would have if the columns were centred.
        if not first:
            total, means, scatter = hessian.moments
            diagonal = _DIAGONAL_SHARE * scatter + l2
            diagonal[:, -1:] = _DIAGONAL_SHARE * total
            inverse = np.divide(1, diagonal, np.zeros_like(diagonal), where=diagonal > 1e-300)
        scaled = means * -residual[:, -1:]
        scaled += residual
        scaled *= inverse
        scaled[:, -1] = residual[:, -1] * inverse[:, -1] - np.vecdot(means, scaled)
        if len(step) > 1:  # a softmax sees only differences between the classes
            scaled -= scaled.mean(axis=0)
        last, size = size, float(np.vdot(residual, scaled))
        first = first or size
        if size <= 2 * enough and squares <= l2 * goal.proved * point.value:
            return
        if size <= EPS**2 * point.value or (size <= forcing**2 * first and gain > enough):
            return
        direction *= size / last
        direction += scaled
        change = hessian.times(direction)
        change[:, :-1] += l2 * direction[:, :-1]
        if not (curvature := np.vdot(direction, change)) > 0:
            return
        step += size / curvature * direction
        residual -= size / curvature * change
        gain += size * size / curvature / 2
        yield 1
