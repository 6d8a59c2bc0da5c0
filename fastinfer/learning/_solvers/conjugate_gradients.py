"""Newton's step without an L1 penalty, by preconditioned conjugate gradients."""

from collections.abc import Iterator

import numpy as np

from fastinfer._checks import Array
from fastinfer._numerics.covariance import EPS
from fastinfer.learning._solvers.hessian import Hessian
from fastinfer.learning._solvers.objective import Goal, Point

# Less of the diagonal than all is quicker on sparse data, whose rare columns the penalty rules
# (Hsia, Chiang and Lin, 2018). Tuned on hashed and on tf-idf columns.
_DIAGONAL_SHARE = 0.4
_ROUGH = 0.01  # a forcing from which float32 products are good enough


def conjugate_gradients(
    hessian: Hessian, point: Point, step: Array, goal: Goal, forcing: float
) -> Iterator[float]:
    """Improve `step` from zero, in place, and yield the passes spent on each iteration.

    It ends when what the residual leaves to gain meets the `goal`; or sooner, while there is more
    than that to gain, when the residual has fallen by the factor `forcing`.
    """
    l2, value = hessian.objective.penalty.l2, point.value  # which the step is expected to leave
    residual = -hessian.objective.gradient(point)
    direction, size, first, gain = np.zeros_like(step), np.inf, 0.0, 0.0
    while (squares := np.vdot(residual, residual)) > l2 * (enough := goal.estimated * value):
        # Precondition by the diagonal that the Hessian would have if the columns were centred.
        if not first:
            means, variances = hessian.moments
            diagonal = variances * (_DIAGONAL_SHARE * hessian.curvatures.sum(axis=1, keepdims=True))
            diagonal[:, :-1] += l2
            inverse = np.divide(1, diagonal, np.zeros_like(diagonal), where=diagonal > 1e-300)
        scaled = means * -residual[:, -1:]
        scaled += residual
        scaled *= inverse
        scaled[:, -1] -= np.vecdot(means, scaled)
        if len(step) > 1:  # a softmax sees only differences between the classes
            scaled -= scaled.mean(axis=0)
        last, size = size, float(np.vdot(residual, scaled))
        first = first or size
        if size <= 2 * enough and squares <= l2 * goal.proved * value:
            return
        if size <= EPS**2 * point.value or (size <= forcing**2 * first and gain > enough):
            return
        direction *= size / last
        direction += scaled
        change = hessian.times(direction, roughly=forcing >= _ROUGH)
        change[:, :-1] += l2 * direction[:, :-1]
        if not (curvature := np.vdot(direction, change)) > 0:
            return
        step += size / curvature * direction
        residual -= size / curvature * change
        gain += size * size / curvature / 2
        value = max(point.value - gain, 0)
        yield 1
